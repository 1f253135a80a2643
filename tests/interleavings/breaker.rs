//! The breaker, and the limiter's lock-free budget.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use shuttle::thread;
use tower::{Layer, ServiceExt, service_fn};

use super::{advance, crowd, explore, join};
use crate::circuit_breaker::CircuitState::{self, Closed, HalfOpen, Open};
use crate::{CircuitBreakerLayer, Error, ErrorKind, OriginRateLimitLayer};

const OPEN_FOR: Duration = Duration::from_secs(1);

type Call = BoxFuture<'static, Result<(), Error>>;

#[derive(Clone)]
struct Circuit {
    layer: CircuitBreakerLayer,
    changes: Arc<Mutex<Vec<(CircuitState, CircuitState)>>>,
}

impl Circuit {
    fn new(failures: u32, probes: u32) -> Self {
        let changes = Arc::<Mutex<Vec<_>>>::default();
        let heard = changes.clone();
        let layer = CircuitBreakerLayer::new().consecutive_failures(failures).probes(probes).open_for(OPEN_FOR);
        let layer = layer.on_state_change(move |from, to| {
            thread::sleep(Duration::ZERO);
            heard.lock().push((from, to));
        });
        // Builds the breaker before any race.
        assert_eq!(layer.state(), Closed);
        Self { layer, changes }
    }

    fn due_for_probes(probes: u32) -> Self {
        let circuit = Self::new(1, probes);
        circuit.fail();
        advance(OPEN_FOR);
        circuit
    }

    fn call(&self, answer: impl Future<Output = Result<(), Error>> + Send + 'static) -> Call {
        self.layer.layer(service_fn(|answer: Call| answer)).oneshot(answer.boxed()).boxed()
    }

    fn fail(&self) {
        self.call(async { Err(Error::new("down")) }).now_or_never().unwrap().unwrap_err();
    }

    /// A call that stays at the origin, or `None` if it is refused.
    fn hang(&self) -> Option<Call> {
        let mut call = self.call(pending());
        (&mut call).now_or_never().is_none().then_some(call)
    }
}

#[test]
fn half_open_admits_exactly_its_probes() {
    for probes in [1, 2] {
        explore(move || {
            let circuit = Circuit::due_for_probes(probes);
            let calls = join(crowd(4, move || circuit.hang()));
            assert_eq!(calls.iter().flatten().count(), probes as usize, "the probes");
        });
    }
}

#[test]
fn a_dropped_probe_gives_its_place_back() {
    explore(|| {
        let circuit = Circuit::due_for_probes(1);
        let caller = circuit.clone();
        join(crowd(3, move || drop(caller.hang())));
        let (first, second) = (circuit.hang(), circuit.hang());
        assert!(first.is_some(), "nothing hangs or leaks: a probe is lost");
        assert!(second.is_none(), "a probe's place was given back twice");
    });
}

#[test]
fn concurrent_failures_open_the_circuit_once() {
    explore(|| {
        let circuit = Circuit::new(2, 1);
        let caller = circuit.clone();
        join(crowd(4, move || caller.fail()));
        assert_eq!(*circuit.changes.lock(), [(Closed, Open)]);
    });
}

#[test]
fn a_late_success_does_not_pass_for_a_probe() {
    explore(|| {
        let circuit = Circuit::new(1, 1);
        let (finish, finished) = tokio::sync::oneshot::channel();
        let mut late = circuit.call(finished.map(Result::unwrap));
        assert!((&mut late).now_or_never().is_none());
        finish.send(Ok(())).unwrap();
        let late = thread::spawn(move || late.now_or_never().unwrap().unwrap());
        circuit.fail();
        advance(OPEN_FOR);
        let probe = circuit.hang();
        late.join().unwrap();
        assert!(probe.is_some());
        assert_eq!(circuit.layer.state(), HalfOpen);
    });
}

#[test]
fn changes_are_heard_in_order() {
    explore(|| {
        let circuit = Circuit::due_for_probes(1);
        let (failing, passing) = (circuit.clone(), circuit.clone());
        let mut callers = crowd(2, move || failing.fail());
        callers.extend(crowd(2, move || drop(passing.call(async { Ok(()) }).now_or_never())));
        join(callers);
        let state = circuit.layer.state();
        let changes = circuit.changes.lock();
        assert!(changes.is_sorted_by(|earlier, later| earlier.1 == later.0), "{changes:?}");
        assert_eq!(changes.last().map(|change| change.1), Some(state));
    });
}

#[test]
fn racing_calls_spend_exactly_the_burst() {
    explore(|| {
        let limit = OriginRateLimitLayer::per_second(1).burst(2).max_wait(Duration::ZERO);
        let service = limit.layer(service_fn(async |()| Ok::<_, Error>(())));
        let results = join(crowd(4, move || service.clone().oneshot(()).now_or_never().unwrap()));
        assert_eq!(results.iter().flatten().count(), 2, "a ceiling");
        assert!(results.into_iter().filter_map(Result::err).all(|error| error.kind() == ErrorKind::RateLimited));
    });
}

#[test]
fn racing_calls_keep_to_the_cap_and_lose_no_slot() {
    explore(|| {
        let limit = OriginRateLimitLayer::per_second(1).burst(100).max_in_flight(2).max_wait(Duration::ZERO);
        let service = limit.layer(service_fn(|()| pending::<Result<(), Error>>()));
        let hang = move || {
            let mut call = Box::pin(service.clone().oneshot(()));
            (&mut call).now_or_never().is_none().then_some(call)
        };
        let caller = hang.clone();
        let calls = join(crowd(3, move || {
            drop(caller());
            caller()
        }));
        assert!(calls.iter().flatten().count() <= 2, "a ceiling");
        drop(calls);
        assert_eq!([hang(), hang(), hang()].iter().flatten().count(), 2, "nothing hangs or leaks: a slot is lost");
    });
}
