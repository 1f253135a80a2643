//! The report of an invalidation.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::{TryJoinAll, try_join_all};

use super::members::Confirmation;
use crate::Error;

/// Reports whether Redis has an invalidation, which has already acted in this process.
///
/// Without Redis it is `Ok` at once. With Redis unreachable it is
/// [`Unconfirmed`](crate::ErrorKind::Unconfirmed), and the invalidation is retried in the
/// background. Dropping it loses nothing but the report.
pub struct Invalidation(TryJoinAll<Confirmation>);

impl Invalidation {
    pub(super) fn new(confirmations: impl Iterator<Item = Confirmation>) -> Self {
        Self(try_join_all(confirmations))
    }
}

impl Future for Invalidation {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map_ok(drop)
    }
}

impl fmt::Debug for Invalidation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidation").finish_non_exhaustive()
    }
}
