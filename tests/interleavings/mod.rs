//! Runs small races on the real layers under shuttle, in many orders of their threads.
//!
//! It is compiled as part of the crate, by `scripts/explore`, so that the crate's own locks,
//! atomics and load tasks are shuttle's. Time stands still unless a test moves it.

mod breaker;
mod fence;
pub(crate) mod primitives;

use std::env;
use std::time::Duration;

use futures::FutureExt;
use shuttle::thread::{self, JoinHandle};
use tokio::runtime::Builder;

use crate::context::LoadContext;

/// How many priority changes a PCT schedule has, at most.
const DEPTH: usize = 4;

/// Runs `race` in random schedules, and in as many that are biased to find bugs of few steps (PCT).
fn explore(race: impl Fn() + Copy + Send + Sync + 'static) {
    let schedules = env::var("LEVEE_SCHEDULES").map_or(1_000, |n| n.parse().expect("LEVEE_SCHEDULES must be a number"));
    // shuttle's threads are coroutines on this one, so they all see this runtime's clock.
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _clock = runtime.enter();
    // They share tokio's task-locals too. This scope keeps what a race leaves there from the next.
    let race = move || LoadContext::default().scope(async { race() }).now_or_never().unwrap();
    shuttle::check_random(race, schedules / 2);
    shuttle::check_pct(race, schedules / 2, DEPTH);
}

fn advance(duration: Duration) {
    // The clock moves in the first poll.
    tokio::time::advance(duration).now_or_never();
}

/// Starts `count` threads that each run `work`.
fn crowd<T: Send + 'static>(count: usize, work: impl Fn() -> T + Clone + Send + 'static) -> Vec<JoinHandle<T>> {
    (0..count).map(|_| thread::spawn(work.clone())).collect()
}

fn join<T>(threads: Vec<JoinHandle<T>>) -> Vec<T> {
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}
