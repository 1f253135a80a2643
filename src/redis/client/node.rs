//! One primary: its queue, its breaker, and the task that keeps it connected.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{future, mem};

use redis::{ConnectionAddr, ConnectionInfo, InfoDict, cmd, pipe};
use tokio::sync::Notify;

use super::cluster::Cluster;
use super::connection::{Connection, parse};
use super::queue::{Queue, Status};
use super::request::{Gate, Op};
use super::session::Session;
use super::{Context, Reconnect, RedisClock, Sentinels};
use crate::breaker::{self, Breaker, CircuitState, Verdict};
use crate::clock::Time;
use crate::redis::StoreError;
use crate::redis::background::Background;
use crate::sync::Mutex;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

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
    has_history: AtomicBool,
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

    async fn connect(&self) -> Result<(Connection, RedisClock), StoreError> {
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

/// The node's task. However it ends, nobody is left waiting.
struct Attendant(Arc<Shared>);

impl Attendant {
    async fn run(self) {
        let node = &*self.0;
        let (mut pause, mut logged, mut run_id) = (FIRST_PAUSE, None, None);
        loop {
            let cause = match self.connect(&mut run_id).await {
                Ok((connection, clock)) => {
                    if logged.take().is_some() {
                        tracing::info!(server = node.name, "Redis is connected again");
                    }
                    pause = FIRST_PAUSE;
                    Session::new(node, &connection, clock).serve(self.failover_from(&connection.address)).await
                }
                Err(cause) => {
                    node.context.commands.increment();
                    node.context.errors.increment();
                    cause
                }
            };
            node.close(Status::Down(cause.clone()));
            node.judge(Verdict::Failure);
            if logged.as_ref() != Some(&cause) {
                tracing::warn!(server = node.name, %cause, "Redis is unavailable; reads go on without it");
                logged = Some(cause);
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn connect(&self, run_id: &mut Option<String>) -> Result<(Connection, RedisClock), StoreError> {
        let node = &*self.0;
        let mut connecting = std::pin::pin!(async {
            let (connection, clock) = node.connect().await?;
            let restored = node.is_clustered() && was_restored(&connection, run_id).await?;
            Ok((connection, clock, restored))
        });
        let (connection, clock, restored) = tokio::select! {
            biased;
            connected = &mut connecting => connected?,
            () = node.context.sleep(node.context.settings.budget) => {
                if node.queue.lock().status == Status::Up {
                    node.close(Status::Stalled);
                }
                connecting.await?
            }
        };
        if node.has_history.swap(true, Relaxed) {
            node.context.reconnects.increment();
            (node.context.on_reconnect)(Reconnect { restored });
        }
        node.queue.lock().status = Status::Up;
        Ok((connection, clock))
    }

    async fn failover_from(&self, address: &ConnectionAddr) {
        match &self.0.locator {
            Locator::Sentinel(sentinels) => sentinels.moved_from(&self.0.context, address).await,
            _ => future::pending().await,
        }
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.0.close(Status::Down(StoreError::new("the task that talks to Redis has ended")));
    }
}

/// Whether the server has restarted since `run_id` and loaded keys. The invalidation stream shows
/// this for its own server, but in a Cluster not for the others.
async fn was_restored(connection: &Connection, run_id: &mut Option<String>) -> Result<bool, StoreError> {
    let info: InfoDict = match connection.ask(cmd("INFO").arg("server").arg("persistence")).await {
        Err(denied) if denied.is_refusal() => return Ok(false),
        info => info?,
    };
    if info.get("loading") == Some(1) {
        return Err(StoreError::new(format_args!("{} is loading its data", connection.address)));
    }
    let restarted = mem::replace(run_id, info.get("run_id")).is_some_and(|before| Some(before) != *run_id);
    Ok(restarted && info.get::<u64>("rdb_last_load_keys_loaded") != Some(0))
}
