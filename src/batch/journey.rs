//! The task of one batch: gather, wait for the limiter, query, answer.

use std::collections::HashMap;
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::task::yield_now;
use tokio::time::timeout_at;
use tower::{BoxError, Service};
use tracing::Instrument;

use super::batcher::{Batcher, Group};
use crate::call::{Call, caught};
use crate::clock::Time;
use crate::context::LoadContext;
use crate::context::crowd::Crowd;
use crate::context::queueing::{self, Place};
use crate::{Error, Key};

/// However it ends, even with its runtime, it leaves no group open and no caller waiting.
pub(super) struct Journey<S, K, V> {
    service: S,
    batcher: Arc<Batcher<K, V>>,
    group: Arc<Group<K, V>>,
    departed: bool,
}

/// Why a batch has no answer yet.
enum Halt {
    Deserted,
    /// Members came or went while it was queued, so a new call is to take its place.
    Outdated(Place),
}

impl<S, K, V, H> Journey<S, K, V>
where
    S: Service<Vec<K>, Response = HashMap<K, V, H>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    K: Key,
    V: Send + 'static,
    H: BuildHasher + Send + 'static,
{
    pub(super) fn spawn(service: S, batcher: Arc<Batcher<K, V>>, group: Arc<Group<K, V>>) {
        let journey = Self { service, batcher, group, departed: false };
        tokio::spawn(journey.run(Crowd::current()).instrument(tracing::info_span!("levee_batch").or_current()));
    }

    async fn run(mut self, crowd: Option<Crowd>) {
        gather(&self.batcher, &self.group, crowd).await;
        self.batcher.depart();
        self.departed = true;
        let mut place = None;
        let result = loop {
            match attempt(self.service.clone(), &self.batcher, &self.group, place).await {
                Ok(result) => break result,
                Err(Halt::Outdated(kept)) => place = Some(kept),
                Err(Halt::Deserted) => return,
            }
        };
        self.batcher.seal(&self.group);
        let members = mem::take(&mut *self.group.members.lock());
        let (service, batcher) = (self.service.clone(), self.batcher.clone());
        // Before anyone is answered, so that their next call finds the origin idle.
        drop(self);
        match result {
            Ok(rows) => {
                for again in members.answer(rows, batcher.copy) {
                    Self::spawn(service.clone(), batcher.clone(), Group::new(again));
                }
            }
            Err(error) => members.fail(&error),
        }
    }
}

impl<S, K, V> Drop for Journey<S, K, V> {
    fn drop(&mut self) {
        self.batcher.seal(&self.group);
        if self.departed {
            self.batcher.arrive();
        }
    }
}

/// Waits for the rest of `crowd`, for more keys while the origin is busy, and then for those arriving right now.
async fn gather<K: Key, V>(batcher: &Batcher<K, V>, group: &Group<K, V>, crowd: Option<Crowd>) {
    let deadline = Time::now() + batcher.settings.max_wait;
    if let Some(mut crowd) = crowd {
        while batcher.is_open(group) {
            tokio::select! {
                () = crowd.started() => break,
                () = group.due.notified() => {}
            }
        }
    }
    let mut size = 1;
    while batcher.is_open(group) {
        let until = batcher.busy_until().min(deadline);
        if Time::now() < until {
            let _ = timeout_at(until.instant(), group.due.notified()).await;
            continue;
        }
        yield_now().await;
        let before = mem::replace(&mut size, group.members.lock().len());
        if size == before || Time::now() >= deadline {
            return;
        }
    }
}

/// Makes one call with the keys that the group has once `service` is ready.
async fn attempt<S, K: Key, V>(
    mut service: S,
    batcher: &Batcher<K, V>,
    group: &Arc<Group<K, V>>,
    place: Option<Place>,
) -> Result<Result<S::Response, Error>, Halt>
where
    S: Service<Vec<K>> + Clone,
    S::Error: Into<BoxError> + 'static,
{
    let readied = poll_fn(|cx| match caught(|| service.poll_ready(cx).map_err(Error::new)) {
        Ok(Poll::Pending) => poll_deserted(batcher, group, cx).map(Err),
        Ok(Poll::Ready(readied)) => Poll::Ready(Ok(readied)),
        Err(panic) => Poll::Ready(Ok(Err(panic))),
    });
    if let Err(error) = readied.await? {
        return Ok(Err(error));
    }

    batcher.seal(group);
    let (keys, callers, deadline) = {
        let mut members = group.members.lock();
        members.prune();
        (members.query(), members.len(), members.deadline())
    };
    if keys.is_empty() {
        return Err(Halt::Deserted);
    }
    let size = keys.len() as u64;
    let query = async move {
        let mut call = pin!(Call::now(&mut service, keys));
        let mut queued_at = None;
        poll_fn(|cx| {
            // The limiter may let the call through in any poll, so the members are settled first.
            if let Some(place) = queued_at.take() {
                batcher.seal(group);
                let mut members = group.members.lock();
                let grown = members.len() > callers;
                members.prune();
                if grown || members.len() < callers {
                    return Poll::Ready(Err(Halt::Outdated(place)));
                }
            }
            let (polled, queued) = queueing::watch(|| call.as_mut().poll(cx));
            if let Poll::Ready(result) = polled {
                return Poll::Ready(Ok(result));
            }
            queued_at = queued.and_then(|queued| queued.place());
            if queued_at.is_some() {
                batcher.reopen(group);
            }
            poll_deserted(batcher, group, cx).map(Err)
        })
        .await
    };
    let context = LoadContext { deadline, key_hash: None, urgency: group.urgency.clone() };
    let result = context.scope(queueing::bequeath(place, query)).await?;
    batcher.counts.batches.increment();
    batcher.counts.keys.add(size);
    Ok(result)
}

/// Ready once the group is sealed and every caller has left.
fn poll_deserted<K: Key, V>(batcher: &Batcher<K, V>, group: &Arc<Group<K, V>>, cx: &mut Context<'_>) -> Poll<Halt> {
    if group.members.lock().poll_deserted(cx).is_pending() {
        return Poll::Pending;
    }
    // Someone may join in this very moment.
    batcher.seal(group);
    group.members.lock().poll_deserted(cx).map(|()| Halt::Deserted)
}
