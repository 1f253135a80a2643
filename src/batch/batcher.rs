//! Which batch a key joins. It knows nothing of tower.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::members::{CopyRow, Member, Members};
use super::stream::Stream;
use crate::Key;
use crate::clock::Time;
use crate::context::Urgency;
use crate::sync::Mutex;
use crate::telemetry::{Counter, Labels};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) max_size: usize,
    pub(super) max_wait: Duration,
}

/// The counts of all the services of one layer.
pub(super) struct Counts {
    pub(super) batches: Counter,
    pub(super) keys: Counter,
}

impl Counts {
    pub(super) fn new(name: &str) -> Arc<Self> {
        let labels = Labels::layer(name);
        let counter = |name| Counter::new(name, &labels);
        Arc::new(Self { batches: counter("levee_batches_total"), keys: counter("levee_batched_keys_total") })
    }
}

/// The keys of one query, and those who wait for them.
pub(super) struct Group<K, V> {
    pub(super) members: Mutex<Members<K, V>>,
    pub(super) urgency: Urgency,
    /// Says that it is full, or that the origin has fallen idle.
    pub(super) due: Notify,
}

impl<K: Key, V> Group<K, V> {
    pub(super) fn new(members: impl IntoIterator<Item = Member<K, V>>) -> Arc<Self> {
        let group = Self { members: Mutex::default(), urgency: Urgency::background(), due: Notify::new() };
        members.into_iter().for_each(|member| group.add(member));
        Arc::new(group)
    }

    fn add(&self, member: Member<K, V>) {
        member.context.urgency.waits_for(&self.urgency);
        self.members.lock().add(member);
    }
}

/// The batches of one origin.
pub(super) struct Batcher<K, V> {
    pub(super) settings: Settings,
    pub(super) copy: Option<CopyRow<V>>,
    pub(super) counts: Arc<Counts>,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    /// The groups that take keys, the next to leave first. Seldom more than one.
    open: VecDeque<Arc<Group<K, V>>>,
    /// The groups that have stopped gathering and have no answer yet.
    under_way: usize,
    stream: Stream,
}

impl<K, V> Batcher<K, V> {
    /// From now on, no key joins `group`.
    pub(super) fn seal(&self, group: &Arc<Group<K, V>>) {
        self.state.lock().open.retain(|open| !Arc::ptr_eq(open, group));
    }

    pub(super) fn is_open(&self, group: &Group<K, V>) -> bool {
        self.state.lock().open.iter().any(|open| ptr::eq(&**open, group))
    }

    /// Until when it pays to gather more keys, as far as is known now.
    pub(super) fn busy_until(&self) -> Time {
        let state = self.state.lock();
        if state.under_way == 0 { state.stream.until() } else { Time::NEVER }
    }

    pub(super) fn depart(&self) {
        let mut state = self.state.lock();
        state.under_way += 1;
        state.stream.batch_left(Time::now());
    }

    pub(super) fn arrive(&self) {
        let mut state = self.state.lock();
        state.under_way -= 1;
        if state.under_way == 0 {
            state.open.iter().for_each(|group| group.due.notify_one());
        }
    }
}

impl<K: Key, V> Batcher<K, V> {
    pub(super) fn new(settings: Settings, copy: Option<CopyRow<V>>, counts: Arc<Counts>) -> Arc<Self> {
        let state = Mutex::new(State { open: VecDeque::new(), under_way: 0, stream: Stream::new() });
        Arc::new(Self { settings, copy, counts, state })
    }

    /// Adds `member` to an open group, or gives a new one, which the caller must send on its way.
    pub(super) fn join(&self, member: Member<K, V>) -> Option<Arc<Group<K, V>>> {
        let now = Time::now();
        let State { open, under_way, stream } = &mut *self.state.lock();
        stream.key_came(now, *under_way > 0);
        let opened = open.is_empty().then(|| Group::new([]));
        open.extend(opened.clone());
        let group = &open[0];
        group.add(member);
        if self.is_full(group) {
            group.due.notify_one();
            open.pop_front();
            stream.batch_filled(now);
        }
        opened
    }

    /// Lets keys join a sealed group again, because it is still waiting for the limiter.
    pub(super) fn reopen(&self, group: &Arc<Group<K, V>>) {
        if !self.is_full(group) {
            self.state.lock().open.push_front(group.clone());
        }
    }

    fn is_full(&self, group: &Group<K, V>) -> bool {
        group.members.lock().is_full(self.settings.max_size)
    }
}
