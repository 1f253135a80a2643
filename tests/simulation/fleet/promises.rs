//! The promises as they hold between processes, and in real time.

use std::time::Duration;

use tower_levee::Source;

use super::instance::{INSTANCES, Plan};
use crate::history::{Answer, History, Invalidation, Load, Moment, Read};
use crate::promises::{Verdict, absences, ceiling, ensure, no_lost_invalidation};
use crate::stack::Limiter;

/// The witness's instance number.
pub const WITNESS: usize = INSTANCES;

pub fn check(plan: &Plan, history: &History) -> Verdict {
    for read in &history.reads {
        // An invalidation binds its own instance at once, and a new process once Redis has confirmed it.
        answer_is_justified(plan, history, read, |it| match read.instance {
            WITNESS => it.confirmed,
            instance => (instance == it.instance).then_some(it.called),
        })?;
    }
    // The origin reads the clock later than the limiter does, though before the limiter's next call.
    let limiter = Limiter { burst: plan.limiter.burst + 1, ..plan.limiter };
    (0..INSTANCES).try_for_each(|instance| {
        ceiling(&limiter, &history.loads.iter().filter(|load| load.instance == instance).collect::<Vec<_>>())
    })
}

/// Whether `read` has followed every invalidation, whichever instance made it.
pub fn has_converged(plan: &Plan, history: &History, read: &Read, exists: bool) -> Verdict {
    let is_true = match read.ended {
        Some((_, Answer::Value { .. })) => exists,
        Some((_, Answer::Absent)) => !exists,
        _ => false,
    };
    answer_is_justified(plan, history, read, |it| Some(it.called))?;
    ensure!(is_true, "no lost invalidation: {read:?} is not what the database holds");
    Ok(())
}

fn answer_is_justified(
    plan: &Plan,
    history: &History,
    read: &Read,
    binds_from: impl Fn(&Invalidation) -> Option<Moment> + Copy,
) -> Verdict {
    match read.ended {
        Some((_, Answer::Value { key, load, stale, source })) => {
            ensure!(key == read.key, "the wrong key: {read:?}");
            let load = &history.loads[load];
            no_lost_invalidation(history, read, load, binds_from)?;
            // A read that shares a load gets its value, however long the fill then takes.
            if source == Source::Origin { Ok(()) } else { within_ttl(plan, history, read, load, stale) }
        }
        Some((ended, Answer::Absent)) if read.known || !plan.bloom => {
            let mut loads = absences(history, read.key, ended);
            let is_justified = loads.any(|load| no_lost_invalidation(history, read, load, binds_from).is_ok());
            ensure!(is_justified, "no lost invalidation, and no hidden key: no load explains {read:?}");
            Ok(())
        }
        _ => Ok(()),
    }
}

fn within_ttl(plan: &Plan, history: &History, read: &Read, load: &Load, stale: bool) -> Verdict {
    let local = plan.local.iter().flat_map(|cache| [cache.stale_while_revalidate, cache.stale_if_error]);
    let window = local.chain([plan.stale_while_revalidate, plan.stale_if_error]).max().filter(|_| stale);
    let life = plan.ttl.min(load.ttl.unwrap_or(Duration::MAX)) + window.unwrap_or_default();
    let loaded = load.ended.map_or(Duration::MAX, |ended| history.end_of_turn(ended));
    let age = history.start_of_turn(read.began).saturating_sub(loaded);
    ensure!(age <= life, "the TTL is an upper bound: {read:?} got {load:?} at an age of {age:?}");
    Ok(())
}
