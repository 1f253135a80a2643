//! A call's wait for its turn. Each stage gives back what it holds when dropped.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::sleep_until;

use super::budget::Class;
use super::limiter::Limiter;
use super::line::{Line, Ticket};
use crate::Error;
use crate::clock::Time;
use crate::context::{LoadContext, queueing};
use crate::sync::Mutex;

/// The least wait to suggest when it is slots that are short, and nobody knows for how long.
const SHORTEST_GUESS: Duration = Duration::from_millis(100);

/// A place in line.
pub(super) struct Place {
    limiter: Arc<Limiter>,
    ticket: Mutex<Ticket>,
}

impl Place {
    /// A place at the back, unless the wait would be too long.
    pub(super) fn join(limiter: &Arc<Limiter>) -> Result<Arc<Self>, Error> {
        let ticket = limiter.with_line(|line| issue(limiter, line))?;
        Ok(Arc::new(Self { limiter: limiter.clone(), ticket: Mutex::new(ticket) }))
    }

    /// The place that a layer above has left for this call.
    #[inline]
    pub(super) fn inherited(limiter: &Arc<Limiter>) -> Option<Arc<Self>> {
        queueing::inherit()?.downcast::<Self>().ok().filter(|place| Arc::ptr_eq(&place.limiter, limiter))
    }

    pub(super) async fn turn(self: Arc<Self>) -> Result<Grant, Error> {
        let urgency = LoadContext::current().urgency;
        loop {
            let ticket = *self.ticket.lock();
            tokio::select! {
                biased;
                granted = self.turn_of(ticket) => return granted,
                () = urgency.promoted(), if ticket.class == Class::Background => self.promote(ticket)?,
            }
        }
    }

    async fn turn_of(self: &Arc<Self>, ticket: Ticket) -> Result<Grant, Error> {
        let limiter = &self.limiter;
        let mut deadline = pin!(None);
        poll_fn(|cx| {
            let now = Time::now();
            if limiter.with_line(|line| line.claim(ticket, cx.waker(), now)) {
                return Poll::Ready(Ok(Grant { limiter: Some(limiter.clone()), number: ticket.number }));
            }
            if deadline.is_none() && now < ticket.deadline {
                deadline.set(Some(sleep_until(ticket.deadline.instant())));
            }
            if deadline.as_mut().as_pin_mut().is_none_or(|deadline| deadline.poll(cx).is_ready()) {
                return Poll::Ready(Err(limiter.with_line(|line| {
                    line.leave(ticket);
                    refuse(limiter, line, ticket.class, now)
                })));
            }
            limiter.call_usher();
            queueing::report(Arc::<Self>::downgrade(self));
            Poll::Pending
        })
        .await
    }

    fn promote(&self, ticket: Ticket) -> Result<(), Error> {
        *self.ticket.lock() = self.limiter.with_line(|line| {
            line.leave(ticket);
            issue(&self.limiter, line)
        })?;
        Ok(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let ticket = *self.ticket.get_mut();
        self.limiter.with_line(|line| line.leave(ticket));
    }
}

/// Puts the current call in line, or refuses it.
fn issue(limiter: &Limiter, line: &mut Line) -> Result<Ticket, Error> {
    let now = Time::now();
    let (class, deadline) = terms(limiter, now);
    let too_long = class == Class::Live && now + line.expected_wait(class, now) > deadline.max(now);
    if too_long || line.queued_as(class) >= limiter.settings.max_queue {
        return Err(refuse(limiter, line, class, now));
    }
    let ticket = Ticket { number: line.take_number(), class, deadline };
    line.stand(ticket, None);
    Ok(ticket)
}

fn terms(limiter: &Limiter, now: Time) -> (Class, Time) {
    let context = LoadContext::current();
    let deadline = context.inner_deadline(now, limiter.settings.max_wait);
    if context.urgency.is_live() {
        return (Class::Live, deadline);
    }
    // The other half of the load's time is the origin's.
    (Class::Background, context.deadline.map_or(Time::NEVER, |end| deadline.max(now + end.since(now) / 2)))
}

fn refuse(limiter: &Limiter, line: &mut Line, class: Class, now: Time) -> Error {
    let wait = line.expected_wait(class, now);
    line.note_refusal(class, now);
    limiter.refusals.increment();
    Error::rate_limited(if wait.is_zero() { limiter.budget.interval.max(SHORTEST_GUESS) } else { wait })
}

/// A token and a slot, held while the origin gets ready.
pub(super) struct Grant {
    /// `None` once they are spent.
    limiter: Option<Arc<Limiter>>,
    number: u64,
}

impl Grant {
    /// Lets the call start now. If it has been held up and others have used the budget meanwhile,
    /// it goes back in line, in front of those that came after it.
    pub(super) fn start(mut self, limiter: &Arc<Limiter>) -> Result<(), Arc<Place>> {
        if limiter.with_line(|line| line.start(Time::now())) {
            self.limiter = None;
            return Ok(());
        }
        let (class, deadline) = terms(limiter, Time::now());
        let ticket = Ticket { number: self.number, class, deadline };
        limiter.with_line(|line| line.stand(ticket, None));
        Err(Arc::new(Place { limiter: limiter.clone(), ticket: Mutex::new(ticket) }))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(limiter) = &self.limiter {
            limiter.with_line(Line::refund);
        }
    }
}

/// A call in flight, under a cap.
pub(super) struct Slot(pub(super) Arc<Limiter>);

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        self.0.free_slot();
    }
}
