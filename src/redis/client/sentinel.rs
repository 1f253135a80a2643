//! Asks Sentinels where the primary is.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use redis::{ConnectionAddr, ConnectionInfo, cmd};

use super::Context;
use super::address::{host_of, moved};
use super::connection::Connection;
use crate::redis::StoreError;

/// A demoted primary goes on taking writes for seconds, so only asking notices a failover in time.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(in crate::redis) struct Sentinels {
    sentinels: Vec<ConnectionInfo>,
    /// The primary's login, database and TLS mode.
    primary: ConnectionInfo,
    pub(super) service: String,
}

impl Sentinels {
    /// `primary` has the service's name for its host.
    pub(in crate::redis) fn new(sentinels: Vec<ConnectionInfo>, primary: ConnectionInfo) -> Self {
        Self { service: host_of(primary.addr()).to_owned(), sentinels, primary }
    }

    /// The primary by the first Sentinel to answer, and the connection to that Sentinel.
    pub(super) async fn locate(&self, context: &Arc<Context>) -> Result<(ConnectionInfo, Connection), StoreError> {
        let answers = self.sentinels.iter().map(|sentinel| {
            async move {
                let sentinel = Connection::open(context, sentinel).await?;
                Ok((self.ask(&sentinel).await?, sentinel))
            }
            .boxed()
        });
        select_ok(answers).await.map(|(first, _)| first)
    }

    /// Resolves once the primary is no longer at `address`.
    pub(super) async fn moved_from(&self, context: &Arc<Context>, address: &ConnectionAddr) {
        let mut connection = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let answer = match connection.take() {
                Some(sentinel) => self.ask(&sentinel).await.map(|primary| (primary, sentinel)),
                None => self.locate(context).await,
            };
            // With no Sentinel to ask, the primary is still good.
            if let Ok((primary, sentinel)) = answer {
                if primary.addr() != address {
                    return;
                }
                connection = Some(sentinel);
            }
        }
    }

    async fn ask(&self, sentinel: &Connection) -> Result<ConnectionInfo, StoreError> {
        let primary: Option<(String, u16)> =
            sentinel.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service)).await?;
        let unknown = || format!("the Sentinel at {} knows no primary named {:?}", sentinel.address, self.service);
        let (host, port) = primary.ok_or_else(|| StoreError::new(unknown()))?;
        Ok(moved(&self.primary, host, port))
    }
}
