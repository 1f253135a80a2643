//! What a limiter tells the layers above it: that the call has not reached the origin yet.
//!
//! The breaker stops its clock meanwhile. A batch keeps growing, and then makes a larger call that
//! takes over the first one's place in line. The news travels beside the poll, through any foreign
//! layer, and costs a call that does not queue nothing.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};
use std::task::Poll;

use super::CURRENT;

/// A place in a limiter's line, which is given up with its last handle.
pub(crate) type Place = Arc<dyn Any + Send + Sync>;

/// A call is waiting at a limiter.
#[derive(Clone, Default)]
pub(crate) struct Queued {
    load: Option<u64>,
    place: Option<Weak<dyn Any + Send + Sync>>,
}

thread_local! {
    static REPORTS: Cell<u64> = const { Cell::new(0) };
    static LATEST: RefCell<Queued> = RefCell::default();
}

tokio::task_local! {
    static BEQUEST: Cell<Option<Place>>;
}

impl Queued {
    /// `None` if the call cannot be made again for free.
    pub(crate) fn place(&self) -> Option<Place> {
        self.place.as_ref()?.upgrade()
    }
}

/// Says that the poll under way ends with the call waiting in `place`.
pub(crate) fn report(place: Weak<dyn Any + Send + Sync>) {
    REPORTS.set(REPORTS.get() + 1);
    LATEST.set(Queued { load: current_load(), place: Some(place) });
}

/// Says that the call being polled has spent budget, even if it now waits at a second limiter.
pub(crate) fn report_spent() {
    LATEST.with_borrow_mut(|latest| latest.place = None);
}

/// Polls a call, and says whether it is now waiting at a limiter.
#[inline]
pub(crate) fn watch<T>(poll: impl FnOnce() -> Poll<T>) -> (Poll<T>, Option<Queued>) {
    let before = REPORTS.get();
    let polled = poll();
    let queued = if polled.is_pending() && REPORTS.get() != before { latest() } else { None };
    (polled, queued)
}

/// A load that the origin starts itself is first polled here too, and is not this call.
fn latest() -> Option<Queued> {
    Some(LATEST.with_borrow(Queued::clone)).filter(|latest| latest.load == current_load())
}

fn current_load() -> Option<u64> {
    CURRENT.try_with(|context| context.key_hash).ok()?
}

/// Lets `call` take over the place of a call that was dropped.
pub(crate) fn bequeath<F: Future>(place: Option<Place>, call: F) -> impl Future<Output = F::Output> {
    BEQUEST.scope(Cell::new(place), call)
}

/// The place left for the current call, if any.
#[inline]
pub(crate) fn inherit() -> Option<Place> {
    BEQUEST.try_with(Cell::take).ok()?
}
