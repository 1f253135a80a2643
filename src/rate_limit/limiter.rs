//! The line, shared between threads and kept moving. It knows nothing of tower.

use std::sync::Arc;
use std::task::Waker;

use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::budget::{Budget, Class, Settings};
use super::express::Express;
use super::line::Line;
use crate::clock::{Clock, Time};
use crate::sync::Mutex;
use crate::telemetry::{Counter, Labels};

/// In this order, what every call writes lies beside the `Arc`'s count, away from what it only reads.
#[repr(C)]
pub(super) struct Limiter {
    express: Express,
    state: Mutex<State>,
    reschedule: Notify,
    clock: Clock,
    pub(super) settings: Settings,
    pub(super) budget: Budget,
    pub(super) calls: Counter,
    pub(super) refusals: Counter,
}

struct State {
    line: Line,
    /// When the usher next looks at the line. `None` if there is no usher.
    alarm: Option<Time>,
}

impl Limiter {
    pub(super) fn new(name: &str, settings: Settings) -> Arc<Self> {
        let (labels, budget) = (Labels::layer(name), Budget::new(&settings));
        Arc::new(Self {
            settings,
            budget,
            express: Express::new(),
            clock: Clock::default(),
            state: Mutex::new(State { line: Line::new(budget), alarm: None }),
            reschedule: Notify::new(),
            calls: Counter::new("levee_origin_calls_total", &labels),
            refusals: Counter::new("levee_limiter_refusals_total", &labels),
        })
    }

    pub(super) fn queued(&self) -> usize {
        self.state.lock().line.queued()
    }

    /// Lets a call start now, if it need not wait. It then holds a slot, if those are counted.
    #[inline]
    pub(super) fn pass(&self, class: Class) -> bool {
        let now = self.clock.now();
        match class {
            Class::Live => self.pass_express(now) || self.express.is_closed() && self.pass_in_line(class, now),
            Class::Background => self.pass_in_line(class, now),
        }
    }

    #[inline]
    fn pass_express(&self, now: Time) -> bool {
        let capped = self.budget.caps_in_flight;
        if capped && !self.express.take_slot(&self.budget) {
            return false;
        }
        let passes = self.express.take_token(&self.budget, now);
        if capped && !passes {
            self.free_slot();
        }
        passes
    }

    #[cold]
    fn pass_in_line(&self, class: Class, now: Time) -> bool {
        self.with_line(|line| line.pass(class, now))
    }

    #[inline]
    pub(super) fn free_slot(&self) {
        if !self.express.free_slot() {
            self.with_line(Line::free_slot);
        }
    }

    /// Changes the line, and then moves it on.
    pub(super) fn with_line<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        self.with_state(|state| change(&mut state.line))
    }

    fn with_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        if let Some(usage) = self.express.close() {
            state.line.resume(usage);
        }
        let result = change(&mut state);
        let State { line, alarm } = &mut *state;
        if line.queued() > 0 {
            line.make_offers(Time::now());
        }
        if alarm.is_some_and(|alarm| line.is_empty() || line.next_event() < alarm) {
            self.reschedule.notify_one();
        }
        if let Some(usage) = line.at_rest() {
            self.express.open(usage);
        }
        let wakers = line.take_wakers();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        result
    }

    /// Makes sure that a task moves the line on as time passes. No waiter could be trusted with
    /// that, because any of them may stop being polled.
    pub(super) fn call_usher(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.alarm.is_none() {
            state.alarm = Some(Time::NEVER);
            drop(state);
            tokio::spawn(Usher(self.clone()).run());
        }
    }
}

/// The task that lives while the line is not empty.
struct Usher(Arc<Limiter>);

impl Usher {
    async fn run(self) {
        while let Some(alarm) = self.0.with_state(Self::look) {
            let _ = timeout_at(alarm.instant(), self.0.reschedule.notified()).await;
        }
    }

    fn look(state: &mut State) -> Option<Time> {
        let now = Time::now();
        state.line.withdraw_lapsed_offers(now);
        state.line.make_offers(now);
        state.alarm = Some(state.line.next_event());
        state.alarm.filter(|_| !state.line.is_empty())
    }
}

impl Drop for Usher {
    /// If its runtime has ended, or someone has only just arrived, the waiters call another.
    fn drop(&mut self) {
        self.0.with_state(|state| {
            state.alarm = None;
            state.line.wake_all();
        });
    }
}
