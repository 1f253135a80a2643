use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tower_layer::Layer;

use super::OriginRateLimit;
use super::budget::Settings;
use super::limiter::Limiter;

/// Puts a ceiling on calls to the origin. See the [module](super) for an example.
///
/// Its clones, and all services made from them, share one budget, so one value can guard a
/// database for several keyspaces. Changing a setting starts another.
#[derive(Clone)]
pub struct OriginRateLimitLayer {
    name: Arc<str>,
    settings: Settings,
    limiter: Arc<OnceLock<Arc<Limiter>>>,
}

/// What an [`OriginRateLimitLayer`] has done so far, and who is waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginRateLimitStats {
    /// Calls to the service beneath.
    pub calls: u64,
    /// Calls that were refused, at once or after waiting.
    pub refusals: u64,
    /// Calls in the queue now, background work included.
    pub queued: u64,
}

impl OriginRateLimitLayer {
    /// Allows `calls` a second, with the [default settings](super#defaults).
    ///
    /// # Panics
    /// If `calls` is zero.
    #[track_caller]
    pub fn per_second(calls: u32) -> Self {
        assert!(calls > 0, "per_second must be at least 1");
        let settings = Settings {
            per_second: calls,
            burst: calls.div_ceil(10),
            max_wait: Duration::from_secs(1),
            max_queue: 50_000,
            max_in_flight: None,
        };
        Self { name: "origin".into(), settings, limiter: Arc::default() }
    }

    /// Names the limiter in the metrics' `layer` label. Default `origin`.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|layer| layer.name = name.into().into())
    }

    /// Lets this many calls go at once after a quiet spell. Default a tenth of the rate, rounded up.
    ///
    /// tokio's timers tick once a millisecond, so queued calls reach the full rate only with a
    /// burst of a few milliseconds' worth.
    ///
    /// # Panics
    /// If `calls` is zero.
    #[must_use]
    #[track_caller]
    pub fn burst(self, calls: u32) -> Self {
        assert!(calls > 0, "burst must be at least 1");
        self.with(|layer| layer.settings.burst = calls)
    }

    /// Lets a live call wait this long for budget, and never past its load's
    /// [`load_timeout`](crate::Keyspace::load_timeout). With zero none waits. Default 1 s.
    #[must_use]
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|layer| layer.settings.max_wait = wait)
    }

    /// Lets this many live calls wait, and as many background calls beside them. Default 50,000;
    /// [`max_wait`](Self::max_wait) usually keeps the queue far shorter.
    ///
    /// # Panics
    /// If `calls` is zero. To have no queue, set `max_wait` to zero.
    #[must_use]
    #[track_caller]
    pub fn max_queue(self, calls: usize) -> Self {
        assert!(calls > 0, "max_queue must be at least 1; for no queue, set max_wait to zero");
        self.with(|layer| layer.settings.max_queue = calls)
    }

    /// Lets at most this many calls be at the origin at once, such as the size of its connection
    /// pool. No cap by default.
    ///
    /// # Panics
    /// If `calls` is zero.
    #[must_use]
    #[track_caller]
    pub fn max_in_flight(self, calls: usize) -> Self {
        assert!(calls > 0, "max_in_flight must be at least 1");
        self.with(|layer| layer.settings.max_in_flight = Some(calls))
    }

    /// A snapshot of the counts.
    pub fn stats(&self) -> OriginRateLimitStats {
        let limiter = self.limiter();
        OriginRateLimitStats {
            calls: limiter.calls.get(),
            refusals: limiter.refusals.get(),
            queued: limiter.queued() as u64,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.limiter = Arc::default();
        self
    }

    fn limiter(&self) -> &Arc<Limiter> {
        self.limiter.get_or_init(|| Limiter::new(&self.name, self.settings))
    }
}

impl<S> Layer<S> for OriginRateLimitLayer {
    type Service = OriginRateLimit<S>;

    fn layer(&self, inner: S) -> Self::Service {
        OriginRateLimit { inner, limiter: self.limiter().clone() }
    }
}

impl fmt::Debug for OriginRateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OriginRateLimitLayer").field("name", &self.name).field("settings", &self.settings).finish()
    }
}
