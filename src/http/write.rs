//! Invalidates what an unsafe request changed (RFC 9111 §4.4).

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use http::StatusCode;
use http::header::{CONTENT_LOCATION, LOCATION};
use http::request::Parts;
use tokio::runtime::Handle;

use super::layer::Cache;
use super::location::redirected;
use super::origin::Reply;
use super::sharing::Label;
use crate::{Error, Key};

/// What a timeout or a proxy says in place of a handler that did not answer.
const UNANSWERED: [StatusCode; 3] = [StatusCode::REQUEST_TIMEOUT, StatusCode::BAD_GATEWAY, StatusCode::GATEWAY_TIMEOUT];
/// The waits before an unanswered write's key is invalidated again.
const ECHOES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(9)];
const MOST_ECHOING_WRITES: usize = 10_000;

/// Awaits the origin's `reply` to the unsafe `request`, and invalidates before the client hears of it.
pub(super) async fn write<K: Key>(cache: Arc<Cache<K>>, request: Parts, reply: BoxFuture<'static, Reply>) -> Reply {
    let mut unanswered = Unanswered { key: cache.key_of(&request), cache: &cache };
    let reply = reply.await;
    let is_settled = reply.as_ref().map_or_else(Error::is_refusal, |response| !UNANSWERED.contains(&response.status()));
    let own = unanswered.key.take_if(|_| is_settled);
    let response = reply?;
    if response.status().is_success() || response.status().is_redirection() {
        let named = [LOCATION, CONTENT_LOCATION].map(|name| {
            let request = redirected(&request, response.headers().get(name)?)?;
            cache.key_of(&request).filter(|key| Some(key) != own.as_ref())
        });
        let keys = named.into_iter().chain([own]).flatten();
        // The write has committed, so it succeeds even while Redis is still to be told.
        join_all(keys.map(|key| cache.responses.keyspace.invalidate(&key))).await;
    }
    cache.responses.pass(response, Label::Bypass)
}

/// Invalidates its key when dropped, and again later. A write that timed out, or whose client left,
/// may have committed, and a database that already has its statement may still commit it.
struct Unanswered<'a, K: Key> {
    key: Option<K>,
    cache: &'a Arc<Cache<K>>,
}

impl<K: Key> Drop for Unanswered<'_, K> {
    fn drop(&mut self) {
        let Some(key) = self.key.take() else { return };
        drop(self.cache.responses.keyspace.invalidate(&key));
        // Only these tasks hold weak references, so that is their number.
        if Arc::weak_count(self.cache) < MOST_ECHOING_WRITES
            && let Ok(runtime) = Handle::try_current()
        {
            let cache = Arc::downgrade(self.cache);
            runtime.spawn(async move {
                for wait in ECHOES {
                    tokio::time::sleep(wait).await;
                    let Some(cache) = cache.upgrade() else { return };
                    drop(cache.responses.keyspace.invalidate(&key));
                }
            });
        }
    }
}
