//! Keeps a node connected.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{future, mem};

use redis::{ConnectionAddr, InfoDict, cmd};

use super::connection::Connection;
use super::node::{Locator, Shared};
use super::queue::Status;
use super::session::Session;
use super::{Reconnect, RedisClock};
use crate::breaker::Verdict;
use crate::redis::StoreError;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The node's task. However it ends, nobody is left waiting.
pub(super) struct Attendant(pub(super) Arc<Shared>);

impl Attendant {
    pub(super) async fn run(self) {
        let node = &*self.0;
        let (mut pause, mut logged, mut run_id) = (FIRST_PAUSE, None, None);
        loop {
            let cause = match self.connect(&mut run_id).await {
                Ok((connection, clock)) => {
                    if logged.take().is_some() {
                        tracing::info!(server = node.name, "Redis is connected again");
                    }
                    pause = FIRST_PAUSE;
                    Session::new(node, &connection, clock).serve(self.failover_from(&connection.address)).await
                }
                Err(cause) => {
                    node.context.commands.increment();
                    node.context.errors.increment();
                    cause
                }
            };
            node.close(Status::Down(cause.clone()));
            node.judge(Verdict::Failure);
            if logged.as_ref() != Some(&cause) {
                tracing::warn!(server = node.name, %cause, "Redis is unavailable; reads go on without it");
                logged = Some(cause);
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn connect(&self, run_id: &mut Option<String>) -> Result<(Connection, RedisClock), StoreError> {
        let node = &*self.0;
        let mut connecting = std::pin::pin!(async {
            let (connection, clock) = node.connect().await?;
            let restored = node.is_clustered() && was_restored(&connection, run_id).await?;
            Ok((connection, clock, restored))
        });
        let (connection, clock, restored) = tokio::select! {
            biased;
            connected = &mut connecting => connected?,
            () = node.context.sleep(node.context.settings.budget) => {
                if node.queue.lock().status == Status::Up {
                    node.close(Status::Stalled);
                }
                connecting.await?
            }
        };
        if node.has_history.swap(true, Relaxed) {
            node.context.reconnects.increment();
            (node.context.on_reconnect)(Reconnect { restored });
        }
        node.queue.lock().status = Status::Up;
        Ok((connection, clock))
    }

    async fn failover_from(&self, address: &ConnectionAddr) {
        match &self.0.locator {
            Locator::Sentinel(sentinels) => sentinels.moved_from(&self.0.context, address).await,
            _ => future::pending().await,
        }
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.0.close(Status::Down(StoreError::new("the task that talks to Redis has ended")));
    }
}

/// Whether the server has restarted since `run_id` and loaded keys. The invalidation stream shows
/// this for its own server, but in a Cluster not for the others. One that will not say may have.
async fn was_restored(connection: &Connection, run_id: &mut Option<String>) -> Result<bool, StoreError> {
    let info: InfoDict = match connection.ask(cmd("INFO").arg("server").arg("persistence")).await {
        Err(denied) if denied.is_refusal() => return Ok(true),
        info => info?,
    };
    if info.get("loading") == Some(1) {
        return Err(StoreError::new(format_args!("{} is loading its data", connection.address)));
    }
    let restarted = mem::replace(run_id, info.get("run_id")).is_some_and(|before| Some(before) != *run_id);
    Ok(restarted && info.get::<u64>("rdb_last_load_keys_loaded") != Some(0))
}
