//! The figures of a run, worked out from the apps' records in the same way for every contender.

use std::ops::Range;
use std::time::Duration;

use crate::drills::{Fault, HOT_KEY, WRITTEN};
use crate::plan::{Plan, ROWS};
use crate::record::{Answer, Moment, Query, Read, Record};

pub const SECOND: Duration = Duration::from_secs(1);
/// How long an invalidation may take to reach the other apps.
pub const PROPAGATION: Duration = Duration::from_millis(100);
/// Traffic is troubled while over 1% of the requests in this time fail, are stale, or take longer than it.
const STEP: Duration = Duration::from_millis(100);

pub struct Run {
    pub plan: Plan,
    pub start: Moment,
    /// When each really began and ended.
    pub faults: Vec<(Fault, Range<Moment>)>,
    pub database_cpu: Duration,
    /// One for each app.
    pub records: Vec<Record>,
}

impl Run {
    pub fn whole(&self) -> Range<Moment> {
        self.start..self.start + self.plan.drill.length()
    }

    pub fn onset(&self) -> Moment {
        self.start + self.plan.drill.onset()
    }

    /// The requests from the onset on.
    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.all_reads().filter(|read| read.due >= self.onset())
    }

    pub fn all_reads(&self) -> impl Iterator<Item = &Read> {
        self.records.iter().flat_map(|record| &record.reads)
    }

    pub fn queries(&self, during: Range<Moment>) -> impl Iterator<Item = &Query> {
        self.records.iter().flat_map(|record| &record.queries).filter(move |query| during.contains(&query.sent))
    }

    pub fn peak_queries(&self, during: Range<Moment>) -> usize {
        peak(self.queries(during).map(|query| (query.sent, 1)))
    }

    pub fn peak_rows(&self) -> usize {
        peak(self.queries(self.whole()).map(|query| (query.sent, query.rows.unwrap_or(0))))
    }

    pub fn failed(&self) -> usize {
        self.reads().filter(|read| read.failed()).count()
    }

    pub fn answered_share(&self) -> f64 {
        1.0 - self.failed() as f64 / self.reads().count() as f64
    }

    pub fn stale_share(&self) -> f64 {
        self.reads().filter(|read| read.is_stale()).count() as f64 / self.reads().count() as f64
    }

    /// Of the answered requests.
    pub fn p99(&self) -> Option<Duration> {
        let mut latencies: Vec<_> = self.reads().filter(|read| !read.failed()).map(Read::latency).collect();
        latencies.sort_unstable();
        latencies.get(latencies.len() * 99 / 100).copied()
    }

    /// Another row's value, a value for an absent id, or "absent" for a row that exists.
    pub fn wrong_answers(&self) -> usize {
        let wrong = |read: &&Read| match read.answer {
            Answer::Found(stamp) => stamp.id != read.id,
            Answer::Absent => read.id < ROWS,
            Answer::Failed => false,
        };
        self.all_reads().filter(wrong).count()
    }

    /// From the end of each fault to the start of the next, or else from the onset to the end.
    pub fn aftermaths(&self) -> Vec<Range<Moment>> {
        if self.faults.is_empty() {
            return vec![Range { start: self.onset(), end: self.whole().end }];
        }
        let ends = self.faults.iter().skip(1).map(|(_, next)| next.start).chain([self.whole().end]);
        self.faults.iter().zip(ends).map(|((_, fault), end)| fault.end..end).collect()
    }

    /// When the traffic was last troubled in `aftermath`, or `None` if it still is at its end.
    pub fn recovered(&self, aftermath: &Range<Moment>) -> Option<Moment> {
        // The last requests before the next fault run into it.
        let count = aftermath.end.saturating_sub(aftermath.start + STEP).div_duration_f64(STEP) as usize;
        let mut steps = vec![(0, 0); count];
        for read in self.reads().filter(|read| read.due >= aftermath.start) {
            if let Some((all, bad)) = steps.get_mut((read.due - aftermath.start).div_duration_f64(STEP) as usize) {
                *all += 1;
                *bad += usize::from(read.failed() || read.is_stale() || read.latency() > STEP);
            }
        }
        let troubled = steps.iter().rposition(|(all, bad)| bad * 100 > *all).map_or(0, |last| last + 1);
        (troubled < count).then(|| aftermath.start + STEP * troubled as u32)
    }

    /// The longest of the times to recover.
    pub fn recovery(&self) -> Option<Duration> {
        let time = |aftermath: &Range<Moment>| Some(self.recovered(aftermath)? - aftermath.start);
        self.aftermaths().iter().try_fold(Duration::ZERO, |longest, aftermath| Some(longest.max(time(aftermath)?)))
    }

    pub fn hot_key_queries(&self) -> usize {
        self.queries(self.whole()).filter(|query| query.ids.contains(&HOT_KEY)).count()
    }

    /// Requests for the hot key that got a value whose query ended after they began.
    pub fn hot_key_waiters(&self) -> usize {
        let waited = |read: &Read| read.stamp().is_none_or(|stamp| stamp.loaded > read.ran.start);
        self.all_reads().filter(|read| read.id == HOT_KEY && waited(read)).count()
    }

    /// An absent id is new each time, so one that reaches Redis misses, and is then queried or refused.
    pub fn absent_ids_stopped(&self) -> f64 {
        let queried =
            self.queries(self.start..Moment::MAX).flat_map(|query| &query.ids).filter(|&&id| id >= ROWS).count();
        let absent = || self.reads().filter(|read| read.id >= ROWS);
        let passed = queried + absent().filter(|read| read.failed()).count();
        (1.0 - passed as f64 / absent().count() as f64).max(0.0)
    }

    pub fn queries_in_faults(&self) -> usize {
        self.faults.iter().map(|(_, fault)| self.queries(fault.clone()).count()).sum()
    }

    /// Reads of an older version than a write whose invalidation had returned in the same app.
    pub fn old_on_writer(&self) -> usize {
        self.old_reads(Duration::ZERO, |reader, writer| reader == writer)
    }

    /// The same for a write by another app, at least `grace` earlier.
    pub fn old_elsewhere(&self, grace: Duration) -> usize {
        self.old_reads(grace, |reader, writer| reader != writer)
    }

    fn old_reads(&self, grace: Duration, counts: fn(usize, usize) -> bool) -> usize {
        let apps = || self.records.iter().enumerate();
        let of_app = |(reader, record): (usize, &Record)| {
            let writers = apps().filter(|&(writer, _)| counts(reader, writer));
            let writes: Vec<_> = writers.flat_map(|(_, record)| &record.writes).collect();
            let old = |read: &Read| {
                let mut earlier =
                    writes.iter().filter(|write| write.id == read.id && write.done + grace < read.ran.start);
                read.stamp().is_some_and(|stamp| earlier.any(|write| stamp.version < write.version))
            };
            record.reads.iter().filter(|read| WRITTEN.contains(&read.id) && old(read)).count()
        };
        apps().map(of_app).sum()
    }
}

/// The largest sum of the weights in any one second.
fn peak(events: impl Iterator<Item = (Moment, usize)>) -> usize {
    let mut events: Vec<_> = events.collect();
    events.sort_unstable();
    let (mut oldest, mut sum, mut peak) = (0, 0, 0);
    for &(moment, weight) in &events {
        sum += weight;
        while events[oldest].0 + SECOND <= moment {
            sum -= events[oldest].1;
            oldest += 1;
        }
        peak = peak.max(sum);
    }
    peak
}
