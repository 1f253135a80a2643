//! The invalidations that Redis has not confirmed, and the recent ones that it may yet lose.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;
use std::{iter, mem};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::event::{Event, Notice};
use crate::clock::Time;
use crate::redis::StoreError;

/// Half a million short keys or more. Past it, they become one clear.
const MAX_WEIGHT: usize = 256 << 20;
const MAX_RECENT_WEIGHT: usize = 32 << 20;
/// Longer than a failover takes, during which the old primary acknowledges writes that it will lose.
const RECENT: Duration = Duration::from_secs(60);
const CHUNK: usize = 1_024;

/// Takes the result of the first attempt.
pub(super) type Report = oneshot::Sender<Result<(), StoreError>>;

/// Why Redis may hold an invalidated value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    None,
    /// The first deletion is under way.
    Fresh,
    Lasting,
}

#[derive(Default)]
pub(super) struct Ledger {
    sequence: u64,
    keys: HashMap<Bytes, Unconfirmed>,
    /// The sequence number of the latest clear, until it is confirmed.
    clear: Option<u64>,
    /// Whether that clear is more than a resend.
    clear_is_new: bool,
    clear_reports: Vec<Report>,
    first_attempts: VecDeque<(Notice, Report)>,
    retries: VecDeque<Bytes>,
    /// Second invalidations, and when each is due.
    echoes: VecDeque<(Time, Event)>,
    /// Of `keys`, `first_attempts` and `echoes`.
    weight: usize,
    recent: VecDeque<(Time, Event)>,
    recent_weight: usize,
    /// The keyspace is gone.
    pub(super) closed: bool,
}

struct Unconfirmed {
    notice: Notice,
    /// An acknowledgement counts only for the invalidation that it was sent for.
    sequence: u64,
    mark: Mark,
    in_retries: bool,
    is_resend: bool,
}

/// One try at one key.
pub(super) struct Attempt {
    pub(super) notice: Notice,
    sequence: u64,
    pub(super) report: Option<Report>,
}

impl Ledger {
    pub(super) fn unconfirmed(&self) -> usize {
        self.keys.len() + usize::from(self.clear.is_some())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unconfirmed() == 0 && self.echoes.is_empty() && self.first_attempts.is_empty()
    }

    pub(super) fn mark(&self, key: &[u8]) -> Mark {
        if self.clear.is_some() { Mark::Lasting } else { self.keys.get(key).map_or(Mark::None, |entry| entry.mark) }
    }

    pub(super) fn push(&mut self, event: Event, report: Report) {
        match event {
            Event::Key(notice) => {
                self.insert(&notice, Mark::Fresh).is_resend = false;
                self.weight += notice.weight();
                self.first_attempts.push_back((notice, report));
            }
            Event::Clear => {
                self.clear_reports.retain(|report| !report.is_closed());
                self.clear_reports.push(report);
                self.want_clear();
            }
        }
        if self.weight > MAX_WEIGHT {
            tracing::warn!("too many invalidations are unconfirmed; they become a clear of the keyspace");
            (self.keys, self.first_attempts, self.retries, self.weight) = Default::default();
            if let Some((due, _)) = mem::take(&mut self.echoes).pop_back() {
                self.schedule_echo(Event::Clear, due);
            }
            self.want_clear();
        }
    }

    pub(super) fn want_clear(&mut self) {
        self.clear_is_new = true;
        self.retry_clear();
    }

    pub(super) fn schedule_echo(&mut self, event: Event, due: Time) {
        self.weight += event.weight();
        self.echoes.push_back((due, event));
    }

    pub(super) fn next_echo(&mut self) -> Option<Time> {
        Some(self.echoes.front()?.0)
    }

    /// Sends the second invalidations that are due, and gives them to be applied here.
    pub(super) fn push_echoes(&mut self, now: Time) -> Vec<Event> {
        let due = self.echoes.partition_point(|(due, _)| *due <= now);
        let events: Vec<_> = self.echoes.drain(..due).map(|(_, event)| event).collect();
        self.weight -= events.iter().map(Event::weight).sum::<usize>();
        events.iter().for_each(|event| self.push(event.clone(), oneshot::channel().0));
        events
    }

    pub(super) fn resend_recent(&mut self, now: Time) {
        self.prune_recent(now);
        for (_, event) in self.recent.clone() {
            match event {
                Event::Key(notice) => self.retry(&notice),
                Event::Clear => self.retry_clear(),
            }
        }
    }

    /// Takes back the attempts that were dropped with an earlier sender.
    pub(super) fn reclaim(&mut self) {
        let queued: HashSet<_> = self.first_attempts.iter().map(|(notice, _)| &notice.key).collect();
        let lost = self.keys.values().filter(|entry| !queued.contains(&entry.notice.key));
        let lost: Vec<_> = lost.map(|entry| entry.notice.clone()).collect();
        lost.iter().for_each(|notice| self.retry(notice));
    }

    pub(super) fn take_first_attempts(&mut self) -> Option<Vec<Attempt>> {
        let attempt = |(notice, report): (Notice, _)| {
            self.weight -= notice.weight();
            let sequence = self.keys.get(&notice.key).map_or(0, |entry| entry.sequence);
            Attempt { notice, sequence, report: Some(report) }
        };
        chunk(iter::from_fn(|| self.first_attempts.pop_front()).map(attempt))
    }

    pub(super) fn take_retries(&mut self) -> Option<Vec<Attempt>> {
        let attempt = |key| {
            let entry = self.keys.get_mut(&key).filter(|entry| entry.in_retries)?;
            entry.in_retries = false;
            Some(Attempt { notice: entry.notice.clone(), sequence: entry.sequence, report: None })
        };
        chunk(iter::from_fn(|| self.retries.pop_front()).filter_map(attempt))
    }

    pub(super) fn take_clear(&mut self) -> Option<(u64, Vec<Report>)> {
        Some((self.clear?, mem::take(&mut self.clear_reports)))
    }

    pub(super) fn cleared(&mut self, sequence: u64) {
        if self.clear.take_if(|latest| *latest == sequence).is_some() && mem::take(&mut self.clear_is_new) {
            self.remember(Event::Clear, Time::now());
        }
    }

    /// Redis may be read for the key again, though the others have not been told yet.
    pub(super) fn deleted(&mut self, attempt: &Attempt) {
        if let Some(entry) = self.entry(attempt) {
            entry.mark = Mark::None;
        }
    }

    pub(super) fn settle(&mut self, attempt: &Attempt, confirmed: bool, now: Time) {
        let Some(entry) = self.entry(attempt) else { return };
        if !confirmed {
            return self.retry(&attempt.notice);
        }
        let (weight, is_resend) = (entry.notice.weight(), entry.is_resend);
        self.keys.remove(&attempt.notice.key);
        self.weight -= weight;
        if !is_resend {
            self.remember(Event::Key(attempt.notice.clone()), now);
        }
        if self.keys.is_empty() {
            self.keys.shrink_to(CHUNK);
            self.first_attempts.shrink_to(CHUNK);
            self.retries = VecDeque::new();
        }
    }

    fn insert(&mut self, notice: &Notice, mark: Mark) -> &mut Unconfirmed {
        self.sequence += 1;
        let entry = self.keys.entry(notice.key.clone()).or_insert_with(|| {
            self.weight += notice.weight();
            Unconfirmed { notice: notice.clone(), sequence: 0, mark, in_retries: false, is_resend: true }
        });
        (entry.sequence, entry.mark) = (self.sequence, mark);
        entry
    }

    fn retry(&mut self, notice: &Notice) {
        if !mem::replace(&mut self.insert(notice, Mark::Lasting).in_retries, true) {
            self.retries.push_back(notice.key.clone());
        }
    }

    fn retry_clear(&mut self) {
        self.sequence += 1;
        self.clear = Some(self.sequence);
    }

    /// `None` if the key has been invalidated again since, or is confirmed.
    fn entry(&mut self, attempt: &Attempt) -> Option<&mut Unconfirmed> {
        self.keys.get_mut(&attempt.notice.key).filter(|entry| entry.sequence == attempt.sequence)
    }

    fn remember(&mut self, event: Event, now: Time) {
        self.recent_weight += event.weight();
        self.recent.push_back((now, event));
        self.prune_recent(now);
    }

    fn prune_recent(&mut self, now: Time) {
        while let Some((at, event)) = self.recent.front()
            && (*at + RECENT < now || self.recent_weight > MAX_RECENT_WEIGHT)
        {
            self.recent_weight -= event.weight();
            self.recent.pop_front();
        }
    }
}

fn chunk(attempts: impl Iterator<Item = Attempt>) -> Option<Vec<Attempt>> {
    Some(attempts.take(CHUNK).collect::<Vec<_>>()).filter(|attempts| !attempts.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invalidate(ledger: &mut Ledger, key: impl Into<Bytes>) {
        ledger.push(Event::Key(Notice { key: key.into(), packed: Bytes::new() }), oneshot::channel().0);
    }

    #[test]
    fn an_acknowledgement_does_not_confirm_a_later_invalidation() {
        let mut ledger = Ledger::default();
        invalidate(&mut ledger, "a");
        let first = ledger.take_first_attempts().unwrap().remove(0);
        invalidate(&mut ledger, "a");
        ledger.deleted(&first);
        ledger.settle(&first, true, Time::now());
        assert_eq!(ledger.mark(b"a"), Mark::Fresh);

        let second = ledger.take_first_attempts().unwrap().remove(0);
        ledger.settle(&second, true, Time::now());
        assert!(ledger.is_empty());
        assert_eq!(ledger.weight, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_clear_is_resent_for_a_minute_after_it_was_confirmed() {
        let mut ledger = Ledger::default();
        ledger.push(Event::Clear, oneshot::channel().0);
        for (wait, is_resent) in [(RECENT * 2, true), (RECENT / 2, true), (RECENT * 3 / 4, false)] {
            tokio::time::advance(wait).await;
            let (sequence, _) = ledger.take_clear().unwrap();
            ledger.cleared(sequence);
            ledger.resend_recent(Time::now());
            assert_eq!(!ledger.is_empty(), is_resent);
        }
    }

    #[test]
    fn an_overflow_becomes_a_clear() {
        let mut ledger = Ledger::default();
        let text = Bytes::from(vec![b'k'; 1 << 20]);
        (0..200).for_each(|cut| invalidate(&mut ledger, text.slice(cut..)));
        assert!(ledger.weight <= MAX_WEIGHT && ledger.keys.len() < 200);
        assert_eq!(ledger.mark(b"any key"), Mark::Lasting);
        assert!(ledger.take_clear().is_some());
    }
}
