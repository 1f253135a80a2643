//! Runs a connection's I/O on the task that uses it.
//!
//! On a task of its own it could wait behind a flood of others while deadlines pass, and the delay
//! would be blamed on Redis. This also saves two task switches in each round trip.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;

use crate::sync::Mutex;

/// After this many rounds, other tasks get a turn.
const MAX_ROUNDS: usize = 4;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// `None` once the socket has closed.
pub(super) struct Driver(Mutex<Option<BoxFuture<'static, ()>>>);

impl Driver {
    pub(super) fn new(io: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Mutex::new(Some(io.boxed())))
    }

    /// Runs `work` and the I/O, for one caller at a time. `None` if the socket closes first.
    pub(super) async fn alongside<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let relay = Arc::<Relay>::default();
        let (waker, mut work) = (Waker::from(relay.clone()), pin!(work));
        poll_fn(|task| {
            relay.task.register(task.waker());
            let (cx, mut io) = (&mut Context::from_waker(&waker), self.0.lock());
            for _ in 0..MAX_ROUNDS {
                relay.state.store(POLLING, SeqCst);
                io.take_if(|io| io.poll_unpin(cx).is_ready());
                match work.as_mut().poll(cx) {
                    Poll::Ready(output) => return Poll::Ready(Some(output)),
                    Poll::Pending if io.is_none() => return Poll::Ready(None),
                    Poll::Pending if relay.state.swap(IDLE, SeqCst) == POLLING => return Poll::Pending,
                    Poll::Pending => {}
                }
            }
            task.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

/// Keeps the wake-ups that the two give each other from the scheduler, for which a task that wakes
/// itself is one that yields.
#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == IDLE {
            self.task.wake();
        }
    }
}
