//! The network between one instance and its server.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::Server;

pub struct Proxy {
    port: u16,
    faults: watch::Sender<Faults>,
    task: JoinHandle<()>,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    target: u16,
    delay: Duration,
    hold_requests: bool,
    hold_replies: bool,
    /// Spares the connection that follows the stream from the holds.
    spare_stream: bool,
    cut: bool,
}

impl Proxy {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (faults, watched) = watch::channel(Faults { target: server.port, ..Faults::default() });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, watched.clone()));
            }
        });
        Self { port, faults, task }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Adds this to each round trip.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Passes nothing, and closes nothing.
    pub fn silence(&self) {
        self.faults.send_modify(|faults| (faults.hold_requests, faults.hold_replies) = (true, true));
    }

    /// Holds commands back, and lets invalidations through.
    pub fn hold_requests(&self) {
        self.faults.send_modify(|faults| (faults.hold_requests, faults.spare_stream) = (true, true));
    }

    /// Holds replies back, and lets invalidations through.
    pub fn hold_replies(&self) {
        self.faults.send_modify(|faults| (faults.hold_replies, faults.spare_stream) = (true, true));
    }

    /// Closes every connection, new ones too.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| faults.cut = true);
    }

    pub fn heal(&self) {
        self.faults.send_modify(|faults| *faults = Faults { target: faults.target, ..Faults::default() });
    }

    /// Sends new connections elsewhere, as a changed DNS record does.
    pub fn retarget(&self, server: &Server) {
        self.faults.send_modify(|faults| faults.target = server.port);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(client: TcpStream, mut faults: watch::Receiver<Faults>) -> Option<()> {
    let target = faults.borrow().target;
    let server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    let is_stream = watch::Sender::new(false);
    let requests = pump(from_client, to_server, faults.clone(), &is_stream, true);
    let replies = pump(from_server, to_client, faults.clone(), &is_stream, false);
    tokio::select! {
        biased;
        _ = faults.wait_for(|faults| faults.cut) => None,
        ended = requests => ended,
        ended = replies => ended,
    }
}

/// What was sent before a close still arrives.
async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut faults: watch::Receiver<Faults>,
    is_stream: &watch::Sender<bool>,
    is_requests: bool,
) -> Option<()> {
    let (wire, mut on_wire) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if buffer[..length].windows(5).any(|word| word == b"XREAD") {
                is_stream.send_replace(true);
            }
            let _ = wire.send((Instant::now(), buffer[..length].to_vec()));
        }
    };
    let write = async {
        while let Some((sent, bytes)) = on_wire.recv().await {
            let passes = |faults: &Faults| {
                let held = if is_requests { faults.hold_requests } else { faults.hold_replies };
                !held || faults.spare_stream && *is_stream.borrow()
            };
            let delay = faults.wait_for(passes).await.ok()?.delay;
            if is_requests && !delay.is_zero() {
                sleep_until(sent + delay).await;
            }
            to.write_all(&bytes).await.ok()?;
        }
        None
    };
    tokio::join!(read, write).1
}
