//! Serves a node's queue over one connection, until that is no longer good.
//!
//! One timer watches every request. It drives a clock that runs only while Redis is the one who
//! keeps us waiting: it skips most of a late tick, when this process was busy, and the time that
//! the bytes moved would take on a slow link. So neither a flood nor a large value looks like a stall.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use redis::{Pipeline, ServerError, Value};
use tokio::task::unconstrained;
use tokio::time::sleep;

use super::RedisClock;
use super::batch::{Place, Replies, pack};
use super::connection::Connection;
use super::node::{Shared, heartbeat};
use super::queue::Status;
use super::request::{Op, Reply};
use crate::breaker::{CircuitState, Verdict};
use crate::clock::Time;
use crate::redis::StoreError;

/// Batches in flight. While the window is full, the next batch grows.
const WINDOW: usize = 4;
/// A tick sends whatever is queued, even past the window, so that no request waits out a long round trip.
const WIDEST_WINDOW: usize = 32;
/// 10 MB/s.
const NANOS_PER_BYTE: u64 = 100;
const HEARTBEAT: Duration = Duration::from_secs(1);
const HEARTBEAT_WHILE_UNWELL: Duration = Duration::from_millis(100);

type Exchanged = Result<Vec<Value>, StoreError>;

struct InFlight {
    replies: MaybeDone<BoxFuture<'static, Exchanged>>,
    /// Empty for a heartbeat.
    ops: Vec<Op>,
    places: Vec<Place>,
    sent: Time,
    /// On the session's clock.
    waiting_since: Duration,
    /// Whether it left requests behind: then Redis is as busy as we make it, and need only keep answering.
    full: bool,
}

pub(super) struct Session<'a> {
    node: &'a Shared,
    connection: &'a Connection,
    redis_clock: RedisClock,
    in_flight: VecDeque<InFlight>,
    clock: Duration,
    clock_read_at: Time,
    last_heartbeat: Time,
    /// While stalled, when the breaker next hears of it.
    next_blame: Option<Duration>,
    logged_code: String,
}

impl<'a> Session<'a> {
    pub(super) fn new(node: &'a Shared, connection: &'a Connection, redis_clock: RedisClock) -> Self {
        let (clock, now) = (node.queue.lock().clock, Time::now());
        let (in_flight, next_blame, logged_code) = Default::default();
        let (clock_read_at, last_heartbeat) = (now, now);
        Self { node, connection, redis_clock, in_flight, clock, clock_read_at, last_heartbeat, next_blame, logged_code }
    }

    /// Gives the reason that it ended.
    pub(super) async fn serve(mut self, failover: impl Future<Output = ()>) -> StoreError {
        let cause = tokio::select! {
            biased;
            Err(cause) = self.connection.drive(self.run()) => cause,
            () = failover => StoreError::new("Sentinel has named another primary"),
        };
        self.node.close(Status::Down(cause.clone()));
        self.in_flight.iter_mut().flat_map(|batch| &mut batch.ops).for_each(|op| self.node.fail(op, &cause));
        cause
    }

    async fn run(&mut self) -> Result<std::convert::Infallible, StoreError> {
        let tick = self.node.context.tick();
        let mut timer = pin!(sleep(tick));
        let (mut ticking, mut crowded) = (true, false);
        loop {
            while self.in_flight.len() < WINDOW && self.send_batch(self.requests_in_flight()) {}
            if !ticking && !self.in_flight.is_empty() {
                ticking = true;
                timer.as_mut().reset((self.clock_read_at + tick).instant());
            }
            tokio::select! {
                biased;
                (batch, replies) = next_answered(&mut self.in_flight) => {
                    // In a flood, replies mostly wait for us.
                    self.advance_clock(!batch.full);
                    crowded = batch.ops.len() > 1;
                    self.settle(batch, replies)?;
                }
                () = &mut timer => {
                    self.advance_clock(!self.in_flight.is_empty());
                    self.on_tick()?;
                    ticking = !self.in_flight.is_empty();
                    let next = if ticking { self.clock_read_at + tick } else { self.next_heartbeat() };
                    timer.as_mut().reset(next.instant());
                }
                () = self.node.wake.notified(), if self.in_flight.len() < WINDOW => {
                    if crowded || !self.in_flight.is_empty() {
                        // Others are reading too: let those that are ready join this batch.
                        tokio::task::yield_now().await;
                    }
                    self.advance_clock(!self.in_flight.is_empty());
                }
            }
        }
    }

    fn advance_clock(&mut self, was_waiting: bool) {
        let now = Time::now();
        let transfer = Duration::from_nanos(self.connection.take_traffic() * NANOS_PER_BYTE);
        if was_waiting {
            self.clock += now.since(self.clock_read_at).min(self.node.context.tick() * 2).saturating_sub(transfer);
        }
        self.clock_read_at = now;
    }

    /// A batch costs both sides as much as dozens of reads, so one smaller than this waits for an answer.
    fn requests_in_flight(&self) -> usize {
        self.in_flight.iter().map(|batch| batch.ops.len()).sum()
    }

    /// Says whether enough was queued.
    fn send_batch(&mut self, at_least: usize) -> bool {
        let mut queue = self.node.queue.lock();
        queue.clock = self.clock;
        if !queue.await_length(at_least) {
            return false;
        }
        let mut ops = queue.take_batch();
        let full = queue.len() > 0;
        drop(queue);
        let patience = self.node.context.patience();
        ops.retain_mut(|op| {
            op.backlogged |= full;
            let in_time = self.clock < op.queued_at + patience;
            if !in_time {
                self.node.fail(op, &StoreError::SKIPPED);
            }
            in_time
        });
        if !ops.is_empty() {
            let (pipeline, places) = pack(&ops, self.node.is_clustered());
            self.send(pipeline, ops, places, full);
        }
        true
    }

    fn send(&mut self, pipeline: Pipeline, ops: Vec<Op>, places: Vec<Place>, full: bool) {
        // Unconstrained, so that the first poll does send it, and batches keep their order.
        let replies = maybe_done(unconstrained(self.connection.exchange(pipeline)).boxed());
        let (sent, waiting_since) = (self.clock_read_at, self.clock);
        self.in_flight.push_back(InFlight { replies, ops, places, sent, waiting_since, full });
    }

    fn next_heartbeat(&self) -> Time {
        let well = self.node.breaker.state() == CircuitState::Closed
            && self.redis_clock.uncertainty() < self.node.context.settings.budget / 2;
        self.last_heartbeat + if well { HEARTBEAT } else { HEARTBEAT_WHILE_UNWELL }
    }

    fn on_tick(&mut self) -> Result<(), StoreError> {
        let context = &self.node.context;
        let (budget, tick) = (context.settings.budget, context.tick());
        let waited = self.in_flight.front().map(|oldest| self.clock - oldest.waiting_since).unwrap_or_default();
        if waited >= context.patience() {
            return Err(StoreError::TIMED_OUT);
        }
        // Giving up a tick early keeps every wait within its allowance.
        let stalled = waited + tick >= budget && !self.in_flight.is_empty();
        if stalled && self.next_blame.is_none_or(|next| next <= self.clock) {
            self.next_blame = Some(self.clock + budget);
            self.node.close(Status::Stalled);
            self.node.judge(Verdict::Failure);
        }
        for op in self.in_flight.iter_mut().flat_map(|batch| &mut batch.ops) {
            let left = if op.backlogged && stalled { op.allowance.saturating_sub(waited) } else { op.left(self.clock) };
            if left <= tick {
                self.node.fail(op, &StoreError::TIMED_OUT);
            }
        }
        let backlog = self.in_flight.back().is_some_and(|batch| batch.full);
        if !backlog && self.in_flight.len() < WIDEST_WINDOW {
            self.send_batch(1);
        }
        if self.next_heartbeat() <= self.clock_read_at && self.in_flight.iter().all(|batch| !batch.ops.is_empty()) {
            self.last_heartbeat = self.clock_read_at;
            self.send(heartbeat(), Vec::new(), Vec::new(), backlog);
        }
        Ok(())
    }

    fn settle(&mut self, mut batch: InFlight, replies: Exchanged) -> Result<(), StoreError> {
        let replies = replies.inspect_err(|cause| batch.ops.iter_mut().for_each(|op| self.node.fail(op, cause)))?;
        let context = &self.node.context;
        let late = self.clock - batch.waiting_since + context.tick() >= context.settings.budget;
        self.node.judge(if late { Verdict::Failure } else { Verdict::Success });
        if self.next_blame.take().is_some() {
            self.node.queue.lock().status = Status::Up;
        }
        if batch.full {
            self.in_flight.iter_mut().for_each(|next| next.waiting_since = self.clock);
        }
        if batch.ops.is_empty() {
            let sample = self.node.read_heartbeat(self.connection, replies, batch.sent)?;
            self.redis_clock = self.redis_clock.refined(sample);
            return Ok(());
        }
        let mut replies = Replies::new(replies);
        let (mut answered, mut verdict) = (0, Ok(()));
        for (mut op, place) in batch.ops.into_iter().zip(batch.places) {
            match replies.take(place) {
                Ok(bytes) => {
                    let reply = Reply { bytes, clock: self.redis_clock, left: op.left(self.clock) };
                    answered += u64::from(op.answer(Ok(reply)));
                }
                Err(error) => verdict = verdict.and(self.on_refusal(op, &error)),
            }
        }
        self.node.context.commands.add(answered);
        verdict
    }

    /// Fails if the connection is no longer good.
    fn on_refusal(&mut self, mut op: Op, error: &ServerError) -> Result<(), StoreError> {
        if let Some(cluster) = self.node.cluster() {
            op.allowance = op.left(self.clock);
            match cluster.redirect(op, error, &self.connection.address) {
                Some(not_redirected) => op = not_redirected,
                None => return Ok(()),
            }
        }
        let cause = StoreError::refused(error);
        self.node.fail(&mut op, &cause);
        if matches!(error.code(), "READONLY" | "NOAUTH" | "MASTERDOWN") {
            return Err(cause);
        }
        if self.logged_code != error.code() {
            error.code().clone_into(&mut self.logged_code);
            tracing::warn!(server = self.node.name, %cause, "Redis refuses commands; reads go on without them");
        }
        Ok(())
    }
}

/// Replies come in the order of sending. A set of futures would wake this task once more for each batch.
async fn next_answered(in_flight: &mut VecDeque<InFlight>) -> (InFlight, Exchanged) {
    poll_fn(|cx| {
        in_flight.iter_mut().for_each(|batch| _ = batch.replies.poll_unpin(cx));
        let replies = in_flight.front_mut().and_then(|oldest| std::pin::Pin::new(&mut oldest.replies).take_output());
        replies.and_then(|replies| Some((in_flight.pop_front()?, replies))).map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
