//! The promises, as checks on a finished history.

use std::time::Duration;

use tower_levee::ErrorKind;
use tower_levee::circuit_breaker::CircuitState;

use crate::database::KEYS;
use crate::history::{Answer, History, Invalidation, Key, Load, Moment, Passage, Read};
use crate::stack::{Cache, Limiter, Part, Plan, part};

pub type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($report:tt)*) => {
        if let false = $holds {
            return Err(format!($($report)*));
        }
    };
}
pub(crate) use ensure;

/// tokio's timers round up to this.
const TICK: Duration = Duration::from_millis(1);

pub fn check(plan: &Plan, history: &History) -> Verdict {
    ensure!(!history.called_unready, "the tower contract: the origin was called without being ready");
    for read in &history.reads {
        answer_is_justified(plan, history, read)?;
    }
    one_load(plan, history)?;
    no_needless_load(plan, history)?;
    if let Some(limiter) = part!(plan, Limiter) {
        ceiling(&limiter, &history.loads.iter().collect::<Vec<_>>())?;
    }
    deadlines(plan, history)?;
    no_lost_probe(plan, history)
}

/// Two loads of a key overlap only if an invalidation came between their starts.
fn one_load(plan: &Plan, history: &History) -> Verdict {
    for (place, first) in history.fetches.iter().enumerate() {
        for second in history.fetches[place + 1..].iter().filter(|second| second.key == first.key) {
            let (first, second) = if first.began < second.began { (first, second) } else { (second, first) };
            let overlap = first.ended.is_none_or(|(ended, _)| second.began < ended);
            ensure!(!overlap || is_fenced(history, first, second), "one load: {second:?} overlaps {first:?}");
        }
    }
    for key in (0..KEYS).filter(|_| plan.merges()) {
        let loads = history.loads.iter().filter(|load| load.keys.contains(&key)).count();
        let fetches = history.fetches.iter().filter(|fetch| fetch.key == Some(key)).count();
        ensure!(loads <= fetches, "one load: {fetches} misses of key {key} made {loads} origin calls");
    }
    Ok(())
}

/// A refresh holds its key from a little before it is seen, in the same turn.
fn is_fenced(history: &History, first: &Passage, second: &Passage) -> bool {
    history.invalidations.iter().any(|it| {
        first.key.is_some_and(|key| it.covers(key)) && first.began.turn <= it.called.turn && it.called < second.began
    })
}

/// A cache with room does not load a key again before its refresh is due.
fn no_needless_load(plan: &Plan, history: &History) -> Verdict {
    let Some(Part::Cache(cache)) = plan.parts.iter().rfind(|part| part.merges()) else { return Ok(()) };
    let lowest = plan.parts.iter().rposition(Part::merges).unwrap_or_default();
    if cache.capacity < KEYS || plan.parts[lowest..].iter().any(|part| matches!(part, Part::ColdKeys { .. })) {
        return Ok(());
    }
    for first in &history.fetches {
        let (ended, quiet) = match first.ended {
            Some((ended, Answer::Value { load, .. })) if history.loads[load].ttl.is_none() => {
                (ended, cache.ttl.mul_f64((1.0 - cache.jitter) * (1.0 - cache.refresh_ahead)))
            }
            Some((ended, Answer::Absent)) => (ended, cache.not_found_ttl.mul_f64(1.0 - cache.jitter)),
            _ => continue,
        };
        for second in history.fetches.iter().filter(|second| second.key == first.key && ended < second.began) {
            let is_due = ended.at + quiet <= second.began.at + TICK;
            ensure!(is_due || is_fenced(history, first, second), "one load: {second:?} repeats {first:?}");
        }
    }
    Ok(())
}

/// No span of time holds more of one process's `loads` than its budget, and no moment more than its cap.
pub fn ceiling(limiter: &Limiter, loads: &[&Load]) -> Verdict {
    for (place, first) in loads.iter().enumerate() {
        for (calls, last) in (1..).zip(&loads[place..]) {
            let earned = (last.began.at - first.began.at).as_nanos() * u128::from(limiter.per_second) / 1_000_000_000;
            ensure!(calls <= u128::from(limiter.burst) + earned, "a ceiling: {calls} calls from {first:?} to {last:?}");
        }
        let running = loads[..=place].iter().filter(|load| load.ended.is_none_or(|end| first.began < end)).count();
        ensure!(limiter.max_in_flight.is_none_or(|cap| running <= cap), "a ceiling: {running} at once with {first:?}");
    }
    Ok(())
}

/// Every value, absence and error must come from a load that the read was allowed to see.
fn answer_is_justified(plan: &Plan, history: &History, read: &Read) -> Verdict {
    let Some((ended, answer)) = read.ended else { return Ok(()) };
    let sees = |load: &Load, life: Duration| {
        ensure!(load.keys.contains(&read.key), "the wrong key: {read:?} got {load:?}");
        no_lost_invalidation(history, read, load, |it| Some(it.called))?;
        let age = age(history, read, ended, load);
        ensure!(age.is_zero() || age < life, "the TTL is an upper bound: {read:?} got {load:?} at an age of {age:?}");
        Ok(())
    };
    // The lowest cache that stores an answer sets its deadline, and none above may extend that.
    let lowest = |life: fn(&Cache) -> Duration| plan.caches().rev().map(life).find(|life| !life.is_zero());
    match answer {
        Answer::Value { key, load, stale, .. } => {
            ensure!(key == read.key, "the wrong key: {read:?}");
            let load = &history.loads[load];
            let ttl = lowest(|cache| cache.ttl).unwrap_or_default().min(load.ttl.unwrap_or(Duration::MAX));
            let windows = plan.caches().map(|cache| cache.stale_while_revalidate.max(cache.stale_if_error));
            let window = windows.max().filter(|_| stale).unwrap_or_default();
            ensure!(!stale || !window.is_zero(), "the TTL is an upper bound: {read:?} is stale, with no window set");
            sees(load, if ttl.is_zero() { ttl } else { ttl + window })
        }
        Answer::Failed(load) => sees(&history.loads[load], plan.caches().map(|cache| cache.failure_ttl).sum()),
        Answer::Absent if part!(plan, Bloom).is_some() && !read.known => Ok(()),
        Answer::Absent => {
            let life = lowest(|cache| cache.not_found_ttl).unwrap_or_default();
            let verdicts: Vec<_> = absences(history, read.key, ended).map(|load| sees(load, life)).collect();
            match verdicts.iter().find(|verdict| verdict.is_ok()).or(verdicts.last()) {
                Some(Ok(())) => Ok(()),
                Some(broken) if part!(plan, Bloom).is_none() => broken.clone(),
                other => Err(format!("the Bloom guard never hides a key: no load explains {read:?}; {other:?}")),
            }
        }
        Answer::Default | Answer::Error(_) | Answer::Dropped => Ok(()),
    }
}

/// `binds_from` says from when an invalidation holds for this read's process, if it does.
pub fn no_lost_invalidation(
    history: &History,
    read: &Read,
    load: &Load,
    binds_from: impl Fn(&Invalidation) -> Option<Moment>,
) -> Verdict {
    for it in history.invalidations.iter().filter(|it| it.covers(read.key) && load.began < it.called) {
        let is_lost = binds_from(it).is_some_and(|moment| moment < read.began);
        ensure!(!is_lost, "no lost invalidation: {read:?} got {load:?} after {it:?}");
    }
    Ok(())
}

/// The loads that had found no row for `key` by `moment`.
pub fn absences(history: &History, key: Key, moment: Moment) -> impl Iterator<Item = &Load> {
    let is_done = move |load: &&Load| load.succeeded && load.ended.is_some_and(|ended| ended < moment);
    history.loads.iter().filter(is_done).filter(move |load| load.absent.contains(&key))
}

/// How old the result of `load` was, at least, when `read` was answered with it.
fn age(history: &History, read: &Read, ended: Moment, load: &Load) -> Duration {
    let answered = if read.neglected { read.began.at } else { read.began.at.max(history.start_of_turn(ended)) };
    answered.saturating_sub(load.ended.map_or(Duration::MAX, |loaded| history.end_of_turn(loaded)))
}

/// With a cache or singleflight, the load timeout bounds every read and every call at the origin.
fn deadlines(plan: &Plan, history: &History) -> Verdict {
    if !plan.merges() {
        return Ok(());
    }
    let in_time = |began, ended: Moment| ended.awake_since(began) <= plan.load_timeout + TICK;
    for load in &history.loads {
        let in_time = load.ended.is_none_or(|ended| in_time(load.began, ended));
        ensure!(in_time, "nothing hangs or leaks: {load:?} outlives the load timeout");
    }
    for read in history.reads.iter().filter(|read| !read.neglected && !plan.callers_hold_capacity()) {
        let in_time = read.ended.is_none_or(|(ended, _)| in_time(read.began, ended));
        ensure!(in_time, "nothing hangs or leaks: {read:?} outlives the load timeout");
    }
    Ok(())
}

/// A half-open circuit refuses a call only while each probe's place is really taken.
fn no_lost_probe(plan: &Plan, history: &History) -> Verdict {
    let Some(breaker) = part!(plan, Breaker) else { return Ok(()) };
    for (place, refused) in history.attempts.iter().enumerate() {
        let Some((now, Answer::Error(ErrorKind::CircuitOpen))) = refused.ended else { continue };
        let state = history.circuit.iter().rfind(|(since, _)| *since < now);
        let Some(&(since, CircuitState::HalfOpen)) = state else { continue };
        let holds_a_place = |other: &Passage| {
            let ended = other.ended.filter(|(ended, _)| *ended < now);
            other.began < now && ended.is_none_or(|(ended, answer)| since < ended && answer == Answer::Absent)
        };
        let others = history.attempts.iter().enumerate().filter(|(other, _)| *other != place);
        let taken = others.filter(|(_, other)| holds_a_place(other)).count();
        ensure!(taken >= breaker.probes as usize, "nothing hangs or leaks: a probe is lost, and {refused:?} refused");
    }
    Ok(())
}
