//! Who goes next, as plain functions of time.
//!
//! A call waits, is offered a token and a slot, claims them, and starts once the origin is ready.
//! Time may pass between those steps, so there are two buckets: one paces the offers, and the
//! other holds the real calls to the ceiling.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;
use std::time::Duration;

use super::budget::{Budget, Class, Usage};
use crate::clock::Time;

/// How long an offer stands. A caller that is no longer polled holds up the line for this long.
const PATIENCE: Duration = Duration::from_millis(50);
/// Where the bucket has no reserve, background work holds back for this long after a live call is refused.
const HOLD_BACK: Duration = Duration::from_secs(10);
/// Meanwhile it takes only a token that has lain unused for so many intervals.
const UNUSED_FOR: u32 = 9;

/// The terms on which a call waits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) number: u64,
    pub(super) class: Class,
    pub(super) deadline: Time,
}

struct Waiter {
    deadline: Time,
    waker: Option<Waker>,
}

pub(super) struct Line {
    budget: Budget,
    /// Never earlier than `calls_full_at`.
    offers_full_at: Time,
    calls_full_at: Time,
    /// Offers, claimed or not, that have yet to become calls. Each holds a slot.
    promised: usize,
    /// Counted only under a cap.
    in_flight: usize,
    holds_back_until: Time,
    next_number: u64,
    waiting: [BTreeMap<u64, Waiter>; 2],
    /// When each unclaimed offer lapses.
    offers: BTreeMap<u64, Time>,
    to_wake: Vec<Waker>,
}

impl Line {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            budget,
            offers_full_at: Time::LONG_AGO,
            calls_full_at: Time::LONG_AGO,
            promised: 0,
            in_flight: 0,
            holds_back_until: Time::LONG_AGO,
            next_number: 0,
            waiting: Default::default(),
            offers: BTreeMap::new(),
            to_wake: Vec::new(),
        }
    }

    /// Takes over what calls have used without the line.
    pub(super) fn resume(&mut self, Usage { full_at, in_flight }: Usage) {
        (self.offers_full_at, self.calls_full_at, self.in_flight) = (full_at, full_at, in_flight);
    }

    /// The usage, if it is all the state that a live call needs.
    pub(super) fn at_rest(&self) -> Option<Usage> {
        let usage = Usage { full_at: self.offers_full_at, in_flight: self.in_flight };
        (self.promised == 0 && self.queued() == 0).then_some(usage)
    }

    pub(super) fn queued(&self) -> usize {
        self.waiting.iter().map(BTreeMap::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued() == 0 && self.offers.is_empty()
    }

    pub(super) fn queued_as(&self, class: Class) -> usize {
        self.waiting[class as usize].len()
    }

    /// Starts a call at once, if nobody is ahead of it and the budget allows.
    pub(super) fn pass(&mut self, class: Class, now: Time) -> bool {
        let passes = self.ahead_of(class) == 0 && self.next_turn(class).is_some_and(|turn| turn <= now);
        if passes {
            self.reserve(now);
            self.begin_call(now);
        }
        passes
    }

    /// How long a newcomer would wait for its token.
    pub(super) fn expected_wait(&self, class: Class, now: Time) -> Duration {
        let ahead = self.budget.interval * self.ahead_of(class).try_into().unwrap_or(u32::MAX);
        self.budget.token_at(self.offers_full_at.max(now) + ahead, class).since(now)
    }

    pub(super) fn note_refusal(&mut self, class: Class, now: Time) {
        if class == Class::Live && !self.budget.has_reserve() {
            self.holds_back_until = now + HOLD_BACK;
        }
    }

    pub(super) fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    /// A ticket's number is its place, also when it comes back after its offer lapsed.
    pub(super) fn stand(&mut self, ticket: Ticket, waker: Option<Waker>) {
        self.waiting[ticket.class as usize].insert(ticket.number, Waiter { deadline: ticket.deadline, waker });
    }

    /// Claims the ticket's offer, or else stands in line.
    pub(super) fn claim(&mut self, ticket: Ticket, waker: &Waker, now: Time) -> bool {
        if !self.offers.contains_key(&ticket.number) {
            // The caller is awake, however late, and it may be its turn.
            self.stand(Ticket { deadline: Time::NEVER, ..ticket }, None);
            self.make_offers(now);
        }
        let claimed = self.offers.remove(&ticket.number).is_some();
        if !claimed {
            self.stand(ticket, Some(waker.clone()));
        }
        claimed
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.waiting[ticket.class as usize].remove(&ticket.number);
        if self.offers.remove(&ticket.number).is_some() {
            self.refund();
        }
    }

    /// Starts a call that claimed an offer, unless that would break the ceiling.
    pub(super) fn start(&mut self, now: Time) -> bool {
        let starts = self.budget.token_at(self.calls_full_at, Class::Live) <= now;
        if starts {
            self.begin_call(now);
        }
        starts
    }

    pub(super) fn free_slot(&mut self) {
        self.in_flight -= 1;
    }

    /// Takes back an offer that led to no call.
    pub(super) fn refund(&mut self) {
        self.promised -= 1;
        self.offers_full_at = (self.offers_full_at - self.budget.interval).max(self.calls_full_at);
    }

    pub(super) fn make_offers(&mut self, now: Time) {
        while let Some(class) = self.first_class()
            && self.next_turn(class).is_some_and(|turn| turn <= now)
            && let Some((number, waiter)) = self.waiting[class as usize].pop_first()
        {
            // One that has overstayed is not being polled.
            if now <= waiter.deadline + PATIENCE {
                self.reserve(now);
                self.offers.insert(number, now + PATIENCE);
                self.to_wake.extend(waiter.waker);
            }
        }
    }

    pub(super) fn withdraw_lapsed_offers(&mut self, now: Time) {
        let before = self.offers.len();
        self.offers.retain(|_, lapses| now < *lapses);
        (self.offers.len()..before).for_each(|_| self.refund());
    }

    /// When time alone next changes something.
    pub(super) fn next_event(&self) -> Time {
        let turn = self.first_class().and_then(|class| self.next_turn(class));
        turn.into_iter().chain(self.offers.values().next().copied()).min().unwrap_or(Time::NEVER)
    }

    pub(super) fn wake_all(&mut self) {
        let waiters = self.waiting.iter_mut().flat_map(BTreeMap::values_mut);
        self.to_wake.extend(waiters.filter_map(|waiter| waiter.waker.take()));
    }

    pub(super) fn take_wakers(&mut self) -> Vec<Waker> {
        mem::take(&mut self.to_wake)
    }

    fn ahead_of(&self, class: Class) -> usize {
        if class == Class::Live { self.queued_as(class) } else { self.queued() }
    }

    fn first_class(&self) -> Option<Class> {
        [Class::Live, Class::Background].into_iter().find(|&class| self.queued_as(class) > 0)
    }

    /// `None` while it has no slot.
    fn next_turn(&self, class: Class) -> Option<Time> {
        let token_at = self.budget.token_at(self.offers_full_at, class);
        let turn = match class {
            Class::Live => token_at,
            Class::Background => self.holds_back_until.clamp(token_at, token_at + self.budget.interval * UNUSED_FOR),
        };
        self.budget.has_slot(self.promised + self.in_flight, class).then_some(turn)
    }

    fn reserve(&mut self, now: Time) {
        self.promised += 1;
        self.offers_full_at = self.budget.spend(self.offers_full_at, now);
    }

    fn begin_call(&mut self, now: Time) {
        self.promised -= 1;
        self.in_flight += usize::from(self.budget.caps_in_flight);
        self.calls_full_at = self.budget.spend(self.calls_full_at, now);
        self.offers_full_at = self.offers_full_at.max(self.calls_full_at);
    }
}
