//! The harness: contenders take turns, and only the ratio within one run counts.

#[path = "../../examples/common/key_file.rs"]
pub mod key_file;

use std::hint::black_box;
use std::pin::pin;
use std::sync::{Barrier, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use tokio::runtime::Handle;

const ROUNDS: usize = 9;

/// One job, done by several contenders.
pub struct Race<'a> {
    job: String,
    unit: &'static str,
    rounds: usize,
    contenders: Vec<Contender<'a>>,
}

struct Contender<'a> {
    name: String,
    is_peer: bool,
    run: Box<dyn FnMut() -> f64 + 'a>,
}

impl<'a> Race<'a> {
    /// Each contender does one round when called, and gives its cost in `unit`: lower is better.
    pub fn new(job: impl Into<String>, unit: &'static str) -> Self {
        Self { job: job.into(), unit, rounds: ROUNDS, contenders: Vec::new() }
    }

    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// A contender that is compared with the best peer.
    pub fn ours(self, name: impl Into<String>, run: impl FnMut() -> f64 + 'a) -> Self {
        self.enter(name.into(), false, run)
    }

    pub fn peer(self, name: impl Into<String>, run: impl FnMut() -> f64 + 'a) -> Self {
        self.enter(name.into(), true, run)
    }

    fn enter(mut self, name: String, is_peer: bool, run: impl FnMut() -> f64 + 'a) -> Self {
        self.contenders.push(Contender { name, is_peer, run: Box::new(run) });
        self
    }

    /// Prints each contender's median after one round of warm-up, and gives the medians in order of entry.
    /// A job is skipped unless its name contains every command-line argument.
    pub fn run(mut self) -> Vec<f64> {
        if !selected(&self.job) {
            return Vec::new();
        }
        let mut samples = vec![Vec::new(); self.contenders.len()];
        for _ in 0..=self.rounds {
            self.contenders
                .iter_mut()
                .zip(&mut samples)
                .for_each(|(contender, samples)| samples.push((contender.run)()));
        }
        let medians: Vec<f64> = samples.iter_mut().map(|samples| median(&mut samples[1..])).collect();
        let results = || self.contenders.iter().zip(&medians);
        let best_peer = results().filter(|(contender, _)| contender.is_peer).map(|(_, &cost)| cost).reduce(f64::min);
        println!("\n{} ({})", self.job, self.unit);
        for (contender, cost) in results() {
            let ratio =
                best_peer.filter(|_| !contender.is_peer).map(|best| format!("  {:.2}× the best peer", best / cost));
            println!("  {:<44}{cost:>12.1}{}", contender.name, ratio.unwrap_or_default());
        }
        medians
    }
}

/// Whether `job` contains every command-line argument.
pub fn selected(job: &str) -> bool {
    std::env::args().skip(1).all(|word| job.contains(&word))
}

fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The nanoseconds per operation that `run` takes for its `operations`.
pub fn nanos_each(operations: usize, run: impl FnOnce()) -> f64 {
    let started = Instant::now();
    run();
    started.elapsed().as_nanos() as f64 / operations as f64
}

/// `length` draws from `0..keys`, Zipf-distributed with exponent 0.99.
pub fn zipf(keys: usize, length: usize, seed: u64) -> Vec<u64> {
    let mut total = 0.0;
    let mut add = |rank: usize| {
        total += (rank as f64).powf(-0.99);
        total
    };
    let cumulative: Vec<f64> = (1..=keys).map(&mut add).collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let rank_of = |point: f64| cumulative.partition_point(|&sum| sum < point) as u64;
    (0..length).map(|_| rank_of(random.f64() * total)).collect()
}

/// A multi-thread runtime, as a server has.
pub fn runtime(workers: usize) -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build().expect("a runtime")
}

/// The output of a future that needs no waiting.
#[inline(always)]
pub fn now<F: Future>(future: F) -> F::Output {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the future had to wait"),
    }
}

/// The output of a future that may have to wait for the other thread, for a moment.
#[inline(always)]
pub fn wait<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

/// Reads one list of keys on this thread and any second on another, and gives the mean nanoseconds per read.
pub fn on_threads<K: Sync, T>(reads: &[Vec<K>], read: impl FnMut(&K) -> T + Clone + Send) -> impl FnMut() -> f64 {
    // It lives on between rounds, as a server's workers do.
    static OTHER: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    move || {
        let start = Barrier::new(reads.len());
        let timed = |keys: &[K], mut read| {
            start.wait();
            nanos_each(keys.len(), || read_all(keys, &mut read))
        };
        let mut nanos = [0.0; 2];
        let [here, there] = &mut nanos;
        OTHER.in_place_scope(|scope| {
            if let Some(keys) = reads.get(1) {
                let (read, timed, runtime) = (read.clone(), &timed, Handle::try_current().ok());
                scope.spawn(move |_| {
                    let _runtime = runtime.as_ref().map(Handle::enter);
                    *there = timed(keys, read);
                });
            }
            *here = timed(&reads[0], read.clone());
        });
        nanos.iter().sum::<f64>() / reads.len() as f64
    }
}

fn read_all<K, T>(keys: &[K], read: &mut impl FnMut(&K) -> T) {
    keys.iter().for_each(|key| drop(black_box(read(key))));
}
