//! A random stack: its plan, and the real layers built from it.

use std::time::Duration;

use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};
use tower_levee::fallback::FallbackLayer;
use tower_levee::hot_keys::HotKeysLayer;
use tower_levee::{
    BatchLayer, BloomGuardLayer, Cached, CircuitBreakerLayer, Error, Keyspace, LocalHotCacheLayer,
    OriginRateLimitLayer, SingleflightLayer,
};

use crate::database::Database;
use crate::history::{Key, Recorder, Row};
use crate::seeds::Dice;
use crate::tap::{Fetches, attempt};

#[derive(Clone, Copy, Debug)]
pub enum Part {
    Fallback,
    HotKeys,
    Bloom(Bloom),
    Cache(Cache),
    ColdKeys { ttl: Duration },
    Singleflight,
    Batch { max_size: usize, max_wait: Duration },
    Breaker(Breaker),
    Limiter(Limiter),
    Buffer { bound: usize },
    ConcurrencyLimit { calls: usize },
}

#[derive(Clone, Copy, Debug)]
pub struct Bloom {
    verify_per_second: u32,
    rescan_every: Duration,
    /// `None` lets scans read a replica that lags without limit.
    max_scan_lag: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cache {
    pub ttl: Duration,
    pub capacity: u64,
    pub jitter: f64,
    pub refresh_ahead: f64,
    pub refresh_backoff: Duration,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub not_found_ttl: Duration,
    pub failure_ttl: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    failures: u32,
    open_for: Duration,
    pub probes: u32,
    call_timeout: Duration,
    ramp: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Limiter {
    pub per_second: u32,
    pub burst: u32,
    pub max_wait: Duration,
    pub max_queue: usize,
    pub max_in_flight: Option<usize>,
}

impl Part {
    pub fn merges(&self) -> bool {
        matches!(self, Self::Cache(_) | Self::Singleflight)
    }

    /// Whether a call keeps a share of it until the call ends, whatever its caller does.
    fn lends_capacity(&self) -> bool {
        match self {
            Self::Limiter(limiter) => limiter.max_in_flight.is_some(),
            other => matches!(other, Self::Buffer { .. } | Self::ConcurrencyLimit { .. }),
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    /// From the top down.
    pub parts: Vec<Part>,
    pub load_timeout: Duration,
}

/// The settings of the plan's first part of this kind.
macro_rules! part {
    ($plan:expr, $kind:ident) => {
        $plan.parts.iter().find_map(|part| if let $crate::stack::Part::$kind(it) = part { Some(*it) } else { None })
    };
}
pub(crate) use part;

impl Plan {
    pub fn random(dice: &mut Dice) -> Self {
        let hot_keys = dice.percent(10);
        let candidates = [
            (15, Part::Fallback),
            (if hot_keys { 100 } else { 0 }, Part::HotKeys),
            (35, Part::Bloom(Bloom::random(dice))),
            (70, Part::Cache(Cache::random(dice))),
            (if hot_keys { 50 } else { 0 }, Part::ColdKeys { ttl: dice.millis(&[0, 10]) }),
            (40, Part::Singleflight),
            (20, Part::Cache(Cache::random(dice))),
            (15, Part::Fallback),
            (35, Part::Batch { max_size: dice.pick(&[1, 2, 100]), max_wait: dice.millis(&[0, 5, 20]) }),
            (50, Part::Breaker(Breaker::random(dice))),
            (50, Part::Limiter(Limiter::random(dice))),
        ];
        let mut parts = Vec::new();
        for (chance, part) in candidates {
            if dice.percent(chance) {
                // Never right above the origin, whose panic would end a buffer's worker for good.
                parts.extend(dice.percent(4).then(|| Part::Buffer { bound: dice.pick(&[1, 8]) }));
                parts.push(part);
                parts.extend(dice.percent(4).then(|| Part::ConcurrencyLimit { calls: dice.pick(&[1, 3]) }));
            }
        }
        parts.extend(parts.is_empty().then_some(Part::Singleflight));
        Self { parts, load_timeout: dice.millis(&[30, 100, 400]) }
    }

    pub fn merges(&self) -> bool {
        self.parts.iter().any(Part::merges)
    }

    /// From the top down.
    pub fn caches(&self) -> impl DoubleEndedIterator<Item = &Cache> {
        self.parts.iter().filter_map(|part| if let Part::Cache(cache) = part { Some(cache) } else { None })
    }

    /// Whether anything ends a call that the origin never answers.
    pub fn has_deadline(&self) -> bool {
        self.merges() || part!(self, Breaker).is_some()
    }

    /// Whether callers themselves hold capacity, so that one who stops polling may hold up others.
    pub fn callers_hold_capacity(&self) -> bool {
        let callers_run = |part: &&Part| !part.merges() && !matches!(part, Part::Batch { .. });
        self.parts.iter().take_while(callers_run).any(Part::lends_capacity)
    }
}

impl Bloom {
    fn random(dice: &mut Dice) -> Self {
        Self {
            verify_per_second: dice.pick(&[0, 0, 1, 10]),
            rescan_every: dice.millis(&[100, 400, 3_600_000]),
            max_scan_lag: dice.percent(40).then(|| dice.millis(&[1, 50])),
        }
    }
}

impl Cache {
    pub fn random(dice: &mut Dice) -> Self {
        Self {
            ttl: dice.millis(&[10, 40, 150, 1_000]),
            capacity: dice.pick(&[1, 2, 100, 100]),
            jitter: dice.pick(&[0.0, 0.1, 0.5]),
            refresh_ahead: dice.pick(&[0.0, 0.1, 0.7]),
            refresh_backoff: dice.millis(&[0, 10, 200]),
            stale_while_revalidate: dice.millis(&[0, 0, 20, 300]),
            stale_if_error: dice.millis(&[0, 0, 50, 500]),
            not_found_ttl: dice.millis(&[0, 10, 200]),
            failure_ttl: dice.millis(&[0, 0, 0, 30]),
        }
    }

    pub fn layer(&self, keyspace: &Keyspace<Key, Row>) -> LocalHotCacheLayer<Key, Row> {
        LocalHotCacheLayer::new(keyspace, self.ttl)
            .capacity(self.capacity)
            .jitter(self.jitter)
            .refresh_ahead(self.refresh_ahead)
            .refresh_backoff(self.refresh_backoff)
            .stale_while_revalidate(self.stale_while_revalidate)
            .stale_if_error(self.stale_if_error)
            .not_found_ttl(self.not_found_ttl)
            .failure_ttl(self.failure_ttl)
    }
}

impl Breaker {
    fn random(dice: &mut Dice) -> Self {
        Self {
            failures: dice.pick(&[1, 1, 3]),
            open_for: dice.millis(&[0, 5, 40]),
            probes: dice.pick(&[1, 1, 2]),
            call_timeout: dice.millis(&[20, 80, 500]),
            ramp: dice.millis(&[0, 0, 30]),
        }
    }

    fn layer(&self, recorder: Recorder) -> CircuitBreakerLayer {
        CircuitBreakerLayer::new()
            .consecutive_failures(self.failures)
            .open_for(self.open_for)
            .probes(self.probes)
            .call_timeout(self.call_timeout)
            .ramp(self.ramp)
            .on_state_change(move |_, state| {
                let mut history = recorder.lock();
                let now = history.now();
                history.circuit.push((now, state));
            })
    }
}

impl Limiter {
    pub fn random(dice: &mut Dice) -> Self {
        Self {
            per_second: dice.pick(&[20, 100, 1_000]),
            burst: dice.pick(&[1, 2, 5]),
            max_wait: dice.millis(&[0, 20, 200]),
            max_queue: dice.pick(&[1, 3, 100]),
            max_in_flight: dice.pick(&[None, None, Some(1), Some(3)]),
        }
    }

    pub fn layer(&self) -> OriginRateLimitLayer {
        let layer = OriginRateLimitLayer::per_second(self.per_second);
        let layer = layer.burst(self.burst).max_wait(self.max_wait).max_queue(self.max_queue);
        self.max_in_flight.into_iter().fold(layer, OriginRateLimitLayer::max_in_flight)
    }
}

pub type Erased<Req = Key, Res = Cached<Row>> = BoxCloneSyncService<Req, Res, Error>;

/// A stack, and the layers in it that have handles.
pub struct Stack {
    pub service: Erased,
    pub hot_keys: Option<HotKeysLayer<Key, Row>>,
    pub bloom: Option<BloomGuardLayer<Key, Row>>,
}

impl Stack {
    pub fn build(plan: &Plan, keyspace: &Keyspace<Key, Row>, database: &Database) -> Self {
        let recorder = &database.recorder;
        let mut parts = &plan.parts[..];
        let mut service = Erased::new(database.by_key(0));
        if let Some(place) = parts.iter().position(|part| matches!(part, Part::Batch { .. }))
            && let Part::Batch { max_size, max_wait } = parts[place]
        {
            let beneath = parts[place + 1..].iter().rev();
            let batched = beneath.fold(Erased::new(database.by_keys(0)), |inner, part| guard(part, inner, recorder));
            service = Erased::new(BatchLayer::new().max_size(max_size).max_wait(max_wait).layer(batched));
            parts = &parts[..place];
        }
        let has_hot_keys = parts.iter().any(|part| matches!(part, Part::HotKeys));
        let hot_keys = has_hot_keys.then(|| HotKeysLayer::per_second(keyspace, 3).window(Duration::from_secs(1)));
        let hot = || hot_keys.as_ref().expect("the plan has hot keys");
        let mut bloom = None;
        let lowest_merger = parts.iter().rposition(Part::merges);
        for (place, part) in parts.iter().enumerate().rev() {
            if Some(place) == lowest_merger {
                service = Erased::new(Fetches::new(service, recorder));
            }
            let database = database.clone();
            service = match *part {
                Part::Fallback => {
                    Erased::new(FallbackLayer::new(keyspace, move |&key, _| database.row(key, None)).layer(service))
                }
                Part::HotKeys => Erased::new(hot().layer(service)),
                Part::ColdKeys { ttl } => Erased::new(hot().cold_ttl(ttl).layer(service)),
                Part::Bloom(Bloom { verify_per_second, rescan_every, max_scan_lag }) => {
                    let layer = BloomGuardLayer::new(keyspace, 16, move || database.scan(0, max_scan_lag.is_some()))
                        .false_positive_rate(1e-6)
                        .verify_per_second(verify_per_second)
                        .rescan_every(rescan_every)
                        .max_scan_lag(max_scan_lag.unwrap_or(Duration::MAX));
                    Erased::new(bloom.insert(layer).layer(service))
                }
                Part::Cache(cache) => Erased::new(cache.layer(keyspace).layer(service)),
                Part::Singleflight => Erased::new(SingleflightLayer::new(keyspace).layer(service)),
                _ => guard(part, service, recorder),
            };
        }
        Self { service, hot_keys, bloom }
    }
}

/// Adds a part that takes any request.
fn guard<Req, Res>(part: &Part, inner: Erased<Req, Res>, recorder: &Recorder) -> Erased<Req, Res>
where
    Req: Send + 'static,
    Res: Send + 'static,
{
    match *part {
        Part::Breaker(breaker) => {
            let recorder = recorder.clone();
            let service = breaker.layer(recorder.clone()).layer(inner);
            Erased::new(ServiceExt::<Req>::map_future(service, move |call| attempt(recorder.clone(), call)))
        }
        Part::Limiter(limiter) => Erased::new(limiter.layer().layer(inner)),
        Part::Buffer { bound } => Erased::new(Buffer::new(inner, bound).map_err(Error::new)),
        Part::ConcurrencyLimit { calls } => Erased::new(ConcurrencyLimit::new(inner, calls)),
        _ => unreachable!("{part:?} takes keys only"),
    }
}
