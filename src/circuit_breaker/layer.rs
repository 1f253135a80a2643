use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tower_layer::Layer;

use super::{CircuitBreaker, CircuitState, Errors};
use crate::breaker::{Breaker, FailureRate, Listener, Settings};

/// Stops calling an origin that keeps failing. See the [module](super) for an example.
///
/// Its clones, and all services made from them, share one circuit. Changing a setting starts another.
#[derive(Clone)]
pub struct CircuitBreakerLayer<C = Errors> {
    name: Arc<str>,
    /// With no rule for opening until the user sets one.
    settings: Settings,
    listener: Option<Listener>,
    classifier: C,
    breaker: Arc<OnceLock<Arc<Breaker>>>,
}

/// Where a [`CircuitBreakerLayer`] stands, and what it has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CircuitBreakerStats {
    /// The state now.
    pub state: CircuitState,
    /// Calls that counted as successes.
    pub successes: u64,
    /// Calls that failed, timeouts included.
    pub failures: u64,
    /// Calls that were kept from the origin.
    pub refusals: u64,
    /// How often the circuit has opened, also after a failed probe.
    pub trips: u64,
}

impl CircuitBreakerLayer {
    /// Makes a closed breaker with the [default settings](super#defaults).
    pub fn new() -> Self {
        let settings = Settings { consecutive_failures: None, failure_rate: None, ..Settings::default() };
        Self { name: "origin".into(), settings, listener: None, classifier: Errors, breaker: Arc::default() }
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> CircuitBreakerLayer<C> {
    /// Names the breaker in logs and in the metrics' `layer` label. Default `origin`.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|layer| layer.name = name.into().into())
    }

    /// Opens after this many failures with no success between them. Default 5, or off if you set
    /// only [`failure_rate`](Self::failure_rate).
    ///
    /// # Panics
    /// If `failures` is zero.
    #[must_use]
    #[track_caller]
    pub fn consecutive_failures(self, failures: u32) -> Self {
        assert!(failures > 0, "consecutive_failures must be at least 1");
        self.with(|layer| layer.settings.consecutive_failures = Some(failures))
    }

    /// Opens as soon as `share × calls` of the last `calls` have failed. Default 0.5 of 100, or off
    /// if you set only [`consecutive_failures`](Self::consecutive_failures).
    ///
    /// # Panics
    /// Unless `share` is above 0.0 and at most 1.0, and `calls` is from 1 to 1,000,000.
    #[must_use]
    #[track_caller]
    pub fn failure_rate(self, share: f64, calls: u32) -> Self {
        assert!(share > 0.0 && share <= 1.0, "failure_rate takes a share above 0.0 and at most 1.0, not {share}");
        assert!((1..=1_000_000).contains(&calls), "failure_rate takes from 1 to 1,000,000 calls, not {calls}");
        self.with(|layer| layer.settings.failure_rate = Some(FailureRate::new(share, calls)))
    }

    /// Refuses every call for this long before it probes. Default 5 s.
    #[must_use]
    pub fn open_for(self, duration: Duration) -> Self {
        self.with(|layer| layer.settings.open_for = duration)
    }

    /// Admits this many calls when half-open, and closes once all have succeeded. Default 1.
    ///
    /// # Panics
    /// If `probes` is zero.
    #[must_use]
    #[track_caller]
    pub fn probes(self, probes: u32) -> Self {
        assert!(probes > 0, "probes must be at least 1");
        self.with(|layer| layer.settings.probes = probes)
    }

    /// Drops a call that takes longer, answers [`Timeout`](crate::ErrorKind::Timeout) and counts a
    /// failure. Default 5 s; `Duration::MAX` is never.
    ///
    /// Time in the queue of an [`OriginRateLimitLayer`](crate::rate_limit::OriginRateLimitLayer)
    /// beneath is not counted. Inside a load, the call times out just before the keyspace's
    /// [`load_timeout`](crate::Keyspace::load_timeout) if that comes first. When it was queueing
    /// that left it short of time, it is a failure only if the origin had half of the load's time
    /// and answered nobody meanwhile.
    ///
    /// # Panics
    /// If `timeout` is zero.
    #[must_use]
    #[track_caller]
    pub fn call_timeout(self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "call_timeout must be longer than zero");
        self.with(|layer| layer.settings.call_timeout = timeout)
    }

    /// After the probes pass, admits a tenth of the calls and then more, up to all of them after
    /// this long. Failures meanwhile count as they do when closed. Off by default.
    #[must_use]
    pub fn ramp(self, duration: Duration) -> Self {
        self.with(|layer| layer.settings.ramp = duration)
    }

    /// Calls `listener` with the old and the new state after each change, in order. It runs inside
    /// the call that noticed the change, so keep it quick.
    #[must_use]
    pub fn on_state_change(self, listener: impl Fn(CircuitState, CircuitState) + Send + Sync + 'static) -> Self {
        self.with(|layer| layer.listener = Some(Arc::new(listener)))
    }

    /// Decides which responses and errors are failures, with a closure or another
    /// [`Classify`](super::Classify).
    ///
    /// ```
    /// use std::num::ParseIntError;
    /// use tower_levee::Error;
    /// use tower_levee::circuit_breaker::{CircuitBreakerLayer, Verdict};
    ///
    /// let breaker = CircuitBreakerLayer::new().classify(|result: Result<&u16, &Error>| match result {
    ///     Ok(..500) => Verdict::Success,
    ///     Err(error) if error.downcast_ref::<ParseIntError>().is_some() => Verdict::Ignored,
    ///     _ => Verdict::Failure,
    /// });
    /// ```
    #[must_use]
    pub fn classify<D>(self, classifier: D) -> CircuitBreakerLayer<D> {
        let Self { name, settings, listener, .. } = self;
        CircuitBreakerLayer { name, settings, listener, classifier, breaker: Arc::default() }
    }

    /// The state now.
    pub fn state(&self) -> CircuitState {
        self.breaker().state()
    }

    /// A snapshot of the state and the counts.
    pub fn stats(&self) -> CircuitBreakerStats {
        let breaker = self.breaker();
        CircuitBreakerStats {
            state: breaker.state(),
            successes: breaker.successes.get(),
            failures: breaker.failures.get(),
            refusals: breaker.refusals.get(),
            trips: breaker.trips.get(),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.breaker = Arc::default();
        self
    }

    fn breaker(&self) -> &Arc<Breaker> {
        self.breaker.get_or_init(|| {
            let Settings { consecutive_failures, failure_rate, .. } = match self.settings {
                Settings { consecutive_failures: None, failure_rate: None, .. } => Settings::default(),
                chosen => chosen,
            };
            let settings = Settings { consecutive_failures, failure_rate, ..self.settings };
            Breaker::new(&self.name, settings, self.listener.clone())
        })
    }
}

impl<S, C: Clone> Layer<S> for CircuitBreakerLayer<C> {
    type Service = CircuitBreaker<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        CircuitBreaker { inner, breaker: self.breaker().clone(), classifier: self.classifier.clone() }
    }
}

impl<C> fmt::Debug for CircuitBreakerLayer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreakerLayer")
            .field("name", &self.name)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
