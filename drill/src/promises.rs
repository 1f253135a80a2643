//! What tower-levee, with batching, must show in each drill.

use std::ops::Range;
use std::time::Duration;

use crate::contenders::{BREAKER_THRESHOLD, Ceiling, Kind};
use crate::drills::Drill;
use crate::figures::{PROPAGATION, Run, SECOND};
use crate::plan::{APPS, CONNECTIONS, PAUSE};
use crate::record::{Moment, Record};
use crate::table::{count, percent};

pub struct Promise {
    pub text: String,
    pub kept: bool,
}

/// Checks the run of tower-levee among `runs`, if there is one.
pub fn check(runs: &[Run]) -> Vec<Promise> {
    let Some(run) = runs.iter().find(|run| run.plan.contender == Kind::Levee) else { return Vec::new() };
    let mut promises = Vec::new();
    let mut promise = |kept, text: &str| promises.push(Promise { text: text.into(), kept });
    let (drill, pace, ceiling) = (run.plan.drill, run.plan.pace, Ceiling::of(&run.plan));

    let sent = u64::from(pace.requests_per_second) * drill.length().as_secs();
    promise(run.all_reads().count() as u64 >= sent && run.wrong_answers() == 0, "every request ends, none wrongly");
    promise(run.records.iter().all(|app| stays_under(ceiling, app)), "no app goes over its ceiling");
    promise(run.answered_share() >= 0.999, "99.9% are answered");
    match drill {
        Drill::HotKey => {
            promise(run.hot_key_queries() == 1, "the fleet makes one query for the key");
            promise(run.hot_key_waiters() == 0, "no request waits for it");
        }
        Drill::Flood => {
            promise(run.absent_ids_stopped() >= 0.99, "99% of the absent ids reach neither Redis nor the database")
        }
        Drill::MassExpiry | Drill::FlushAll | Drill::ColdStart => {
            let peak = |run: &Run| run.peak_queries(run.whole());
            promise(peak(run) > 0, "the keys are loaded again");
            if let Some(best) = runs.iter().filter(|run| run.plan.contender.is_peer()).map(peak).min() {
                let share = percent(peak(run) as f64 / best as f64);
                promise(peak(run) * 10 <= best, &format!("peak queries are at most 10% of the best peer's ({share})"));
            }
        }
        Drill::RedisOutage => {
            let calm = |(outage, after): (&(_, Range<Moment>), Range<Moment>)| {
                let burst = (APPS * ceiling.burst) as usize;
                run.peak_queries(after) <= run.peak_queries(outage.1.clone()) + burst
            };
            if pace.checks_timings {
                promise(run.faults.iter().zip(run.aftermaths()).all(calm), "no second spike when Redis returns");
            }
        }
        Drill::DatabaseOutage => {
            promise(run.failed() == 0, "every key with a stale copy is answered");
            let most = run.faults.iter().map(|(_, outage)| most_queries_in(outage)).sum();
            promise(
                run.queries_in_faults() <= most,
                &format!("only probes reach the database (at most {})", count(most)),
            );
            let first_good_probe = |after: &Range<Moment>| {
                run.queries(after.clone()).filter(|query| query.rows.is_some()).map(|query| query.sent).min()
            };
            promise(run.aftermaths().iter().all(|after| first_good_probe(after).is_some()), "it is used again");
            if pace.checks_timings {
                let soon = |after| Some(run.recovered(after)? <= first_good_probe(after)? + 2 * SECOND);
                let back = run.aftermaths().iter().all(|after| soon(after) == Some(true));
                promise(back, "back within 2 s of the first good probe");
            }
        }
        Drill::Writes => {
            promise(run.old_on_writer() == 0, "no old value on the writer after `invalidate`");
            let grace = if pace.checks_timings { PROPAGATION } else { 2 * SECOND };
            promise(run.old_elsewhere(grace) == 0, &format!("none elsewhere {grace:?} later"));
        }
    }
    promises
}

/// At most `burst + rate × t` look-ups in any stretch of time. They are seen as they leave the pool,
/// so the calls that were waiting for it when the stretch began come on top.
fn stays_under(Ceiling { per_second, burst }: Ceiling, app: &Record) -> bool {
    let (mut level, mut last) = (0.0_f64, Duration::ZERO);
    app.queries.iter().filter(|query| !query.ids.is_empty()).all(|query| {
        level = (level - (query.sent - last).as_secs_f64() * f64::from(per_second)).max(0.0) + 1.0;
        last = query.sent;
        level <= f64::from(burst + CONNECTIONS)
    })
}

/// For each app: the failures that open its circuit, the calls under way then, and a probe after each pause.
fn most_queries_in(outage: &Range<Moment>) -> usize {
    let probes = (outage.end - outage.start).div_duration_f64(PAUSE).ceil() as u32;
    (APPS * (BREAKER_THRESHOLD + 2 * CONNECTIONS + probes)) as usize
}
