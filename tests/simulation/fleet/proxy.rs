//! A loopback proxy that spoils the way to a test's own `redis-server`.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::sleep;

use super::server::Server;

/// Apart from the test's runtime, whose tasks are counted.
static PROXIES: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// What a proxy does with the bytes that it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Clear,
    /// A request is delivered even if its sender has left meanwhile.
    DelaysRequests(Duration),
    DelaysReplies(Duration),
    /// TCP has no gaps, so a connection that has lost bytes stays silent for good.
    DropsRequests,
    DropsReplies,
    /// Cuts every connection, new ones too.
    Cut,
}

pub struct Proxy {
    pub url: String,
    condition: watch::Sender<Condition>,
    cuts: watch::Sender<()>,
}

impl Proxy {
    pub fn start(server: &Server) -> Self {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (condition, cuts) = (watch::Sender::new(Condition::Clear), watch::Sender::new(()));
        PROXIES.spawn(accept(listener, server.socket(), condition.subscribe(), cuts.subscribe()));
        Self { url, condition, cuts }
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
        if condition == Condition::Cut {
            self.cuts.send_replace(());
        }
    }
}

/// Ends, with its connections, when the proxy is dropped.
async fn accept(
    listener: std::net::TcpListener,
    server: PathBuf,
    condition: watch::Receiver<Condition>,
    mut cuts: watch::Receiver<()>,
) {
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        let client = tokio::select! {
            biased;
            cut = cuts.changed() => if cut.is_ok() { continue } else { return },
            accepted = listener.accept() => accepted,
        };
        if let Ok((client, _)) = client
            && *condition.borrow() != Condition::Cut
        {
            let (connection, mut cuts) = (connect(client, server.clone(), condition.clone()), cuts.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = connection => {}
                    _ = cuts.changed() => {}
                }
            });
        }
    }
}

async fn connect(mut client: TcpStream, server: PathBuf, condition: watch::Receiver<Condition>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut server = UnixStream::connect(server).await?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests = carry(from_client, to_server, || match *condition.borrow() {
        Condition::DelaysRequests(delay) => Some(delay),
        other => (other != Condition::DropsRequests).then_some(Duration::ZERO),
    });
    let replies = carry(from_server, to_client, || match *condition.borrow() {
        Condition::DelaysReplies(delay) => Some(delay),
        other => (other != Condition::DropsReplies).then_some(Duration::ZERO),
    });
    let (requests, replies) = tokio::join!(requests, replies);
    requests.and(replies)
}

/// `delay` gives `None` to drop the bytes.
async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: impl Fn() -> Option<Duration>,
) -> io::Result<()> {
    let mut bytes = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = from.read(&mut bytes).await {
        match delay() {
            Some(Duration::ZERO) => {}
            Some(delay) => sleep(delay).await,
            None => {
                let _ = io::copy(&mut from, &mut io::sink()).await;
                break;
            }
        }
        to.write_all(&bytes[..length]).await?;
    }
    to.shutdown().await
}
