//! The call timeout, which runs only while the origin has the call.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep_until};

use super::Verdict;
use crate::breaker::Permit;
use crate::clock::Time;
use crate::context::LoadContext;

/// How often a queued call shows that it is still being polled.
const CHECK_IN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Timeout {
    alarm: Option<Pin<Box<Sleep>>>,
    phase: Phase,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    New,
    Queued {
        since: Time,
    },
    Running {
        deadline: Time,
        blame: Blame,
    },
}

/// Whether it is the origin's fault if the call times out.
#[derive(Clone, Copy)]
enum Blame {
    Origin,
    /// Only if the breaker's successes still stand at this count.
    OriginIfSilent(u64),
    Queue,
}

impl Timeout {
    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        matches!(self.phase, Phase::Queued { .. })
    }

    /// When the call times out, if the origin has it and could be blamed for that.
    pub(super) fn origins_deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::Running { blame: Blame::Origin | Blame::OriginIfSilent(_), deadline } if deadline != Time::NEVER => {
                Some(deadline)
            }
            _ => None,
        }
    }

    /// Call it whenever the call is pending. Gives the verdict once time is up.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, permit: &Permit, queued: bool) -> Poll<Verdict> {
        if queued {
            self.stand_by(cx, permit);
            return Poll::Pending;
        }
        let blame = match self.phase {
            Phase::Running { blame, .. } => blame,
            Phase::Queued { since } => self.start(permit, Some(since)),
            Phase::New => self.start(permit, None),
        };
        ready!(self.poll_alarm(cx));
        Poll::Ready(match blame {
            Blame::Origin => Verdict::Failure,
            Blame::OriginIfSilent(successes) if successes == permit.breaker().successes.get() => Verdict::Failure,
            _ => Verdict::Ignored,
        })
    }

    fn stand_by(&mut self, cx: &mut Context<'_>, permit: &Permit) {
        let now = Time::now();
        if !self.is_queued() {
            self.phase = Phase::Queued { since: now };
        }
        if permit.is_probe() {
            permit.presume(Verdict::Ignored, now + 2 * CHECK_IN);
            self.set_alarm(now + CHECK_IN);
            let _ = self.poll_alarm(cx);
        }
    }

    fn start(&mut self, permit: &Permit, queued_since: Option<Time>) -> Blame {
        let (now, breaker) = (Time::now(), permit.breaker());
        let deadline = LoadContext::current().inner_deadline(now, breaker.call_timeout);
        let blame = match queued_since.filter(|_| deadline < now + breaker.call_timeout) {
            None => Blame::Origin,
            Some(since) if now.since(since) > deadline.since(now) => Blame::Queue,
            Some(_) => Blame::OriginIfSilent(breaker.successes.get()),
        };
        permit.presume(if matches!(blame, Blame::Queue) { Verdict::Ignored } else { Verdict::Failure }, deadline);
        self.set_alarm(deadline);
        self.phase = Phase::Running { deadline, blame };
        blame
    }

    fn set_alarm(&mut self, at: Time) {
        self.alarm = Some(Box::pin(sleep_until(at.instant())));
    }

    fn poll_alarm(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.alarm.as_mut().map_or(Poll::Pending, |alarm| alarm.as_mut().poll(cx))
    }
}
