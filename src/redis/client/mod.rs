//! Gets commands to the right primary, in batches, and gives up on them in time.
//!
//! The redis crate speaks the protocol. Routing, deadlines and reconnecting are done here, because
//! its own clients queue without bound, wait outside their timeouts and stay on a demoted primary.

mod address;
mod attendant;
mod batch;
mod clock;
mod cluster;
mod connection;
mod driver;
mod node;
mod queue;
mod request;
mod sentinel;
mod session;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use redis::ConnectionInfo;

pub(super) use self::address::{server, servers};
pub(super) use self::clock::RedisClock;
use self::cluster::Cluster;
pub(super) use self::connection::{Connection, parse};
use self::node::Locator;
pub(super) use self::node::Node;
use self::request::Op;
pub(super) use self::request::{Gate, Pending, Reply, Request, each_key};
pub(super) use self::sentinel::Sentinels;
pub(super) use self::tls::Tls;
use super::StoreError;
use crate::breaker::CircuitState;
use crate::telemetry::{Counter, Labels};

/// Where Redis is.
#[derive(Clone)]
pub(super) enum Deployment {
    Single(ConnectionInfo),
    Sentinel(Sentinels),
    Cluster(Vec<ConnectionInfo>),
}

impl Deployment {
    /// For logs and labels. It holds no password.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Single(server) => server.addr().to_string(),
            Self::Sentinel(sentinels) => sentinels.service.clone(),
            Self::Cluster(seeds) => seeds[0].addr().to_string(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) deployment: Deployment,
    pub(super) budget: Duration,
    pub(super) ramp: Duration,
    pub(super) tls: Arc<Tls>,
}

/// A connection that is not one of the first: its server may have lost writes that were acknowledged.
pub(super) struct Reconnect {
    /// Whether it leads to a Cluster node that has restarted and loaded its keys from disk.
    pub(super) restored: bool,
}

/// What all nodes of a client share.
pub(super) struct Context {
    pub(super) settings: Settings,
    /// Runs before the connection carries any command.
    on_reconnect: Box<dyn Fn(Reconnect) + Send + Sync>,
    pub(super) commands: Counter,
    pub(super) errors: Counter,
    pub(super) skipped: Counter,
    pub(super) reconnects: Counter,
}

impl Context {
    /// How long work that no reader waits for may take, and how long a silent connection is kept.
    pub(super) fn patience(&self) -> Duration {
        (self.settings.budget * 10).max(Duration::from_secs(1))
    }

    /// The step in which waiting is measured.
    fn tick(&self) -> Duration {
        (self.settings.budget / 10).clamp(Duration::from_millis(1), Duration::from_millis(10))
    }

    /// Sleeps in steps, so that a pause of this process or its runtime is not blamed on Redis.
    async fn sleep(&self, duration: Duration) {
        // Each of tokio's sleeps ends on the next millisecond.
        for _ in 0..duration.div_duration_f64(self.tick() + Duration::from_millis(1)) as u64 {
            tokio::time::sleep(self.tick()).await;
        }
    }

    /// Gives up on `work` once Redis has had `limit` for it.
    async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        const STEPS: u32 = 10;
        let mut work = std::pin::pin!(work);
        for _ in 0..STEPS {
            if let Ok(ended) = tokio::time::timeout(limit / STEPS, &mut work).await {
                return ended;
            }
        }
        Err(StoreError::TIMED_OUT)
    }
}

pub(super) struct Client {
    pub(super) context: Arc<Context>,
    topology: Topology,
}

enum Topology {
    One(Arc<Node>),
    Cluster(Arc<Cluster>),
}

impl Client {
    /// Does no I/O.
    pub(super) fn new(settings: Settings, on_reconnect: impl Fn(Reconnect) + Send + Sync + 'static) -> Self {
        let labels = Labels::layer(&format!("redis {}", settings.deployment.name()));
        let context = Arc::new(Context {
            settings,
            on_reconnect: Box::new(on_reconnect),
            commands: Counter::new("levee_redis_commands_total", &labels),
            errors: Counter::new("levee_redis_errors_total", &labels),
            skipped: Counter::new("levee_redis_skipped_total", &labels),
            reconnects: Counter::new("levee_redis_reconnects_total", &labels),
        });
        let one = |locator| Topology::One(Node::new(&context, locator, true));
        let topology = match context.settings.deployment.clone() {
            Deployment::Single(server) => one(Locator::Fixed(server)),
            Deployment::Sentinel(sentinels) => one(Locator::Sentinel(sentinels)),
            Deployment::Cluster(seeds) => Topology::Cluster(Cluster::new(&context, seeds)),
        };
        Self { context, topology }
    }

    pub(super) fn budget(&self) -> Duration {
        self.context.settings.budget
    }

    /// Queues `request` at once. The answer comes within `allowance`, and the request is sent even
    /// if nobody waits for it.
    pub(super) fn send(&self, request: Request, gate: Gate, allowance: Duration) -> Pending {
        let (op, pending) = Op::new(request, gate, allowance);
        match &self.topology {
            Topology::One(node) => node.submit(op),
            Topology::Cluster(cluster) => cluster.submit(op),
        }
        pending
    }

    /// Sends work that no reader waits for, whatever the breaker says.
    pub(super) fn upkeep(&self, request: Request) -> Pending {
        self.send(request, Gate::Connected, self.context.patience())
    }

    /// The primary that has `key`.
    pub(super) async fn node_for(&self, key: &[u8]) -> Result<Arc<Node>, StoreError> {
        match &self.topology {
            Topology::One(node) => Ok(node.clone()),
            Topology::Cluster(cluster) => cluster.node_for(key).await,
        }
    }

    /// Every primary as of now, and a number that changes when a slot moves.
    pub(super) async fn primaries(&self) -> Result<(Vec<Arc<Node>>, u64), StoreError> {
        match &self.topology {
            Topology::One(node) => Ok((vec![node.clone()], 0)),
            Topology::Cluster(cluster) => cluster.primaries().await,
        }
    }

    /// Whether a slot is moving, or has moved since [`primaries`](Self::primaries) gave `version`.
    pub(super) async fn has_resharded_since(&self, version: u64) -> Result<bool, StoreError> {
        match &self.topology {
            Topology::One(_) => Ok(false),
            Topology::Cluster(cluster) => Ok(cluster.is_migrating().await? || cluster.primaries().await?.1 != version),
        }
    }

    /// Asks every primary, over the connection that reads use.
    pub(super) async fn ping(&self) -> Result<(), StoreError> {
        for node in self.primaries().await?.0 {
            let (op, pending) =
                Op::new(Request::plain("PING", "".into(), []), Gate::Connected, self.context.patience());
            node.submit(op);
            pending.await?;
        }
        Ok(())
    }

    /// The state of the primary that is worst off.
    pub(super) fn state(&self) -> CircuitState {
        let states = match &self.topology {
            Topology::One(node) => vec![node.state()],
            Topology::Cluster(cluster) => cluster.states(),
        };
        let worst_first = [CircuitState::Open, CircuitState::HalfOpen, CircuitState::Recovering];
        worst_first.into_iter().find(|state| states.contains(state)).unwrap_or_default()
    }
}
