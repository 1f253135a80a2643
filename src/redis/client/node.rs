//! One primary: its queue and its breaker.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::{ConnectionInfo, pipe};
use tokio::sync::Notify;

use super::attendant::Attendant;
use super::cluster::Cluster;
use super::connection::{Connection, parse};
use super::queue::{Queue, Status};
use super::request::{Gate, Op};
use super::{Context, RedisClock, Sentinels};
use crate::breaker::{self, Breaker, CircuitState, Verdict};
use crate::clock::Time;
use crate::redis::StoreError;
use crate::redis::background::Background;
use crate::sync::Mutex;

pub(super) enum Locator {
    Fixed(ConnectionInfo),
    Sentinel(Sentinels),
    Shard(ConnectionInfo, Weak<Cluster>),
}

pub(in crate::redis) struct Node {
    shared: Arc<Shared>,
    task: Background,
}

pub(super) struct Shared {
    pub(super) context: Arc<Context>,
    pub(super) locator: Locator,
    pub(super) name: String,
    pub(super) queue: Mutex<Queue>,
    /// Whether a new connection is a reconnect.
    pub(super) has_history: AtomicBool,
    pub(super) wake: Notify,
    pub(super) breaker: Arc<Breaker>,
}

impl Node {
    /// A node that is not `original` takes over from another.
    pub(super) fn new(context: &Arc<Context>, locator: Locator, original: bool) -> Arc<Self> {
        let name = match &locator {
            Locator::Fixed(server) | Locator::Shard(server, _) => format!("redis {}", server.addr()),
            Locator::Sentinel(sentinels) => format!("redis {}", sentinels.service),
        };
        let settings = breaker::Settings {
            consecutive_failures: Some(3),
            open_for: Duration::from_millis(250),
            probes: 2,
            ramp: context.settings.ramp,
            ..Default::default()
        };

        let shared = Shared {
            context: context.clone(),
            locator,
            breaker: Breaker::new(&name, settings, None),
            name,
            queue: Mutex::default(),
            has_history: AtomicBool::new(!original),
            wake: Notify::new(),
        };
        Arc::new(Self { shared: Arc::new(shared), task: Background::default() })
    }

    pub(super) fn submit(&self, op: Op) {
        let shared = &*self.shared;
        if !self.start() || !shared.admits(op.gate) {
            return shared.skip(op, StoreError::SKIPPED);
        }
        let mut queue = shared.queue.lock();
        if let Some(refusal) = queue.refusal(op.gate) {
            drop(queue);
            return shared.skip(op, refusal);
        }
        queue.push(op);
        if queue.has_awaited_length() {
            drop(queue);
            shared.wake.notify_one();
        }
    }

    /// A connection of the caller's own, for commands that block or that name no key.
    pub(in crate::redis) async fn dial(&self) -> Result<Connection, StoreError> {
        self.start();
        Ok(self.shared.connect().await?.0)
    }

    /// The breaker's state, or open while there is no connection to use.
    pub(super) fn state(&self) -> CircuitState {
        let up = self.shared.queue.lock().status == Status::Up;
        if up { self.shared.breaker.state() } else { CircuitState::Open }
    }

    pub(super) fn start(&self) -> bool {
        self.task.ensure(|| {
            self.shared.queue.lock().status = Status::Up;
            Attendant(self.shared.clone()).run()
        })
    }
}

impl Shared {
    pub(super) fn is_clustered(&self) -> bool {
        matches!(self.locator, Locator::Shard(..))
    }

    pub(super) fn cluster(&self) -> Option<Arc<Cluster>> {
        match &self.locator {
            Locator::Shard(_, cluster) => cluster.upgrade(),
            _ => None,
        }
    }

    /// Heartbeats are the probes, so no reader pays for one.
    fn admits(&self, gate: Gate) -> bool {
        match self.breaker.state() {
            CircuitState::Closed => true,
            CircuitState::Recovering => gate != Gate::Ramp || self.breaker.clone().admit().is_ok(),
            _ => gate == Gate::Connected,
        }
    }

    pub(super) fn judge(&self, verdict: Verdict) {
        if self.breaker.state() != CircuitState::Open
            && let Ok(permit) = self.breaker.clone().admit()
        {
            permit.record(verdict);
        }
        if verdict == Verdict::Failure
            && let Some(cluster) = self.cluster()
        {
            cluster.doubt_map();
        }
    }

    fn skip(&self, mut op: Op, cause: StoreError) {
        self.context.skipped.increment();
        op.answer(Err(cause));
    }

    pub(super) fn fail(&self, op: &mut Op, cause: &StoreError) {
        if op.answer(Err(cause.clone())) {
            self.context.commands.increment();
            self.context.errors.increment();
        }
    }

    /// Takes no more requests of the kinds that `status` rules out, and fails those that are queued.
    pub(super) fn close(&self, status: Status) {
        let failed = self.queue.lock().close(status.clone());
        let cause = if let Status::Down(cause) = status { cause } else { StoreError::TIMED_OUT };
        failed.into_iter().for_each(|mut op| self.fail(&mut op, &cause));
    }

    pub(super) async fn connect(&self) -> Result<(Connection, RedisClock), StoreError> {
        let server = match &self.locator {
            Locator::Fixed(server) | Locator::Shard(server, _) => server.clone(),
            Locator::Sentinel(sentinels) => sentinels.locate(&self.context).await?.0,
        };
        let connection = Connection::open(&self.context, &server).await?;
        let sent = Time::now();
        let greeted = connection.ask_all(heartbeat(), Duration::ZERO).await;
        let clock = greeted.and_then(|replies| self.read_heartbeat(&connection, replies, sent));
        let unusable = |error| StoreError::new(format_args!("cannot use {}: {error}", server.addr()));
        Ok((connection, clock.map_err(unusable)?))
    }

    pub(super) fn read_heartbeat(
        &self,
        connection: &Connection,
        mut replies: Vec<redis::Value>,
        sent: Time,
    ) -> Result<RedisClock, StoreError> {
        connection.check_role(replies.pop().unwrap_or_default(), self.is_clustered())?;
        Ok(RedisClock::sample(parse(replies.pop().unwrap_or_default())?, sent, Time::now()))
    }
}

pub(super) fn heartbeat() -> redis::Pipeline {
    let mut pipeline = pipe();
    pipeline.cmd("TIME").cmd("HELLO");
    pipeline
}
