//! The callers of one batch, and the matching of rows to them.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::task::{Context, Poll, ready};

use foldhash::HashSet;
use tokio::sync::oneshot;

use crate::clock::Time;
use crate::context::LoadContext;
use crate::{Error, Key};

/// Bounds a batch whose callers all want the same few keys.
const MAX_CALLERS_PER_KEY: usize = 64;

/// `V::clone`, where there is one.
pub(super) type CopyRow<V> = fn(&V) -> V;

pub(super) struct Member<K, V> {
    pub(super) key: K,
    pub(super) context: LoadContext,
    pub(super) reply: oneshot::Sender<Result<V, Error>>,
}

pub(super) struct Members<K, V> {
    callers: Vec<Member<K, V>>,
    keys: HashSet<K>,
}

impl<K, V> Default for Members<K, V> {
    fn default() -> Self {
        Self { callers: Vec::new(), keys: HashSet::default() }
    }
}

impl<K: Key, V> Members<K, V> {
    pub(super) fn add(&mut self, member: Member<K, V>) {
        self.keys.insert(member.key.clone());
        self.callers.push(member);
    }

    pub(super) fn len(&self) -> usize {
        self.callers.len()
    }

    pub(super) fn is_full(&self, max_size: usize) -> bool {
        self.keys.len() >= max_size || self.callers.len() / MAX_CALLERS_PER_KEY >= max_size
    }

    /// Forgets the callers that have left.
    pub(super) fn prune(&mut self) {
        let before = self.callers.len();
        self.callers.retain(|member| !member.reply.is_closed());
        if self.callers.len() < before {
            self.keys = self.callers.iter().map(|member| member.key.clone()).collect();
        }
    }

    /// Each key once, in order of arrival.
    pub(super) fn query(&self) -> Vec<K> {
        let keys = self.callers.iter().map(|member| &member.key);
        if self.keys.len() == self.callers.len() {
            return keys.cloned().collect();
        }
        let mut seen = HashSet::default();
        keys.filter(|&key| seen.insert(key)).cloned().collect()
    }

    /// When the last of their loads is dropped.
    pub(super) fn deadline(&self) -> Option<Time> {
        let last = self.callers.iter().map(|member| member.context.deadline.unwrap_or(Time::NEVER)).max();
        last.filter(|&last| last != Time::NEVER)
    }

    /// Ready once every caller has left.
    pub(super) fn poll_deserted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // From the back, because the first to come are the first to time out.
        for member in self.callers.iter_mut().rev().filter(|member| !member.reply.is_closed()) {
            ready!(member.reply.poll_closed(cx));
        }
        Poll::Ready(())
    }

    pub(super) fn fail(self, error: &Error) {
        for member in self.callers {
            let _ = member.reply.send(Err(error.clone()));
        }
    }

    /// Without `copy`, a row goes to its first caller. The others come back, in groups that have no key twice.
    pub(super) fn answer(
        mut self,
        mut rows: HashMap<K, V, impl BuildHasher>,
        copy: Option<CopyRow<V>>,
    ) -> Vec<Vec<Member<K, V>>> {
        let copy = copy.filter(|_| self.keys.len() < self.callers.len());
        let mut groups: Vec<Vec<_>> = Vec::new();
        let mut repeats = foldhash::HashMap::<K, usize>::default();
        for member in self.callers.into_iter().filter(|member| !member.reply.is_closed()) {
            let row = match copy {
                Some(copy) => rows.get(&member.key).map(copy),
                None => rows.remove(&member.key),
            };
            if let Some(row) = row {
                self.keys.remove(&member.key);
                let _ = member.reply.send(Ok(row));
            } else if self.keys.contains(&member.key) {
                let _ = member.reply.send(Err(Error::not_found()));
            } else {
                let group = repeats.entry(member.key.clone()).or_default();
                groups.resize_with(groups.len().max(*group + 1), Vec::new);
                groups[*group].push(member);
                *group += 1;
            }
        }
        groups
    }
}
