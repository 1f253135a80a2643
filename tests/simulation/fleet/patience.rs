//! Waits for a fleet to recover, without blaming it for a starved machine.

use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::proxy::Proxy;
use super::server::Server;
use crate::promises::Verdict;

pub const PATIENCE: Duration = Duration::from_secs(40);
/// A store's budget. While a bare round trip takes longer, a store is right to find Redis unwell.
const SLOW: Duration = Duration::from_millis(50);

/// Has a way to Redis that is never spoilt.
pub struct Patience(Proxy);

impl Patience {
    pub fn new(server: &Server) -> Self {
        Self(Proxy::start(server))
    }

    /// Repeats `check` until it passes, for [`PATIENCE`]. Time in which the machine is starved counts a tenth.
    pub async fn eventually(&self, check: impl AsyncFn() -> Verdict) -> Verdict {
        let (mut waited, mut pause) = (Duration::ZERO, Duration::from_millis(10));
        loop {
            let began = Instant::now();
            match check().await {
                Err(_) if waited < PATIENCE => {}
                verdict => return verdict,
            }
            let due = Instant::now() + pause + SLOW;
            sleep(pause).await;
            self.ping().await.expect("the test's own Redis answers");
            waited += began.elapsed() / if Instant::now() < due { 1 } else { 10 };
            pause = Duration::from_secs(1).min(pause * 2);
        }
    }

    async fn ping(&self) -> io::Result<u8> {
        let mut socket = TcpStream::connect(self.0.url.trim_start_matches("redis://")).await?;
        socket.write_all(b"PING\r\n").await?;
        socket.read_u8().await
    }
}
