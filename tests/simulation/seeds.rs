//! Chooses the seeds, and reports the one that fails.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Runs `quick`, or the seeds that `LEVEE_SEEDS` names as `FIRST..END`.
pub fn check(quick: Range<u64>, threads: usize, script: &str, run: fn(u64) -> Result<(), String>) {
    let seeds = env::var("LEVEE_SEEDS").map_or(quick, |seeds| {
        let range = seeds.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
        range.filter(|range| !range.is_empty()).expect("LEVEE_SEEDS must be a range, such as 0..1000")
    });
    let began = Instant::now();
    let (next, failure) = (AtomicU64::new(seeds.start), OnceLock::new());
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
            && failure.get().is_none()
        {
            let outcome = catch_unwind(|| run(seed)).unwrap_or_else(|_| Err("it panicked".into()));
            if let Err(report) = outcome {
                failure.get_or_init(|| (seed, report));
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    if let Some((seed, report)) = failure.get() {
        panic!("{report}\nseed {seed} failed; replay it with `{script} {seed}..{}`", seed + 1);
    }
    println!("seeds {seeds:?} kept the promises in {:.1?}", began.elapsed());
}

/// The choices of one history.
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, end: u64) -> u64 {
        self.0.u64(..end)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    pub fn millis(&mut self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }
}
