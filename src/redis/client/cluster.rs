//! Routes by slot. Each primary has its own queue and breaker, so a sick one stalls no other.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use foldhash::fast::RandomState;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use redis::cluster_routing::Slot;
use redis::{ConnectionAddr, ConnectionInfo, ServerError, Value, cmd};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Context;
use super::address::{host_of, moved};
use super::connection::{Connection, parse};
use super::node::{Locator, Node};
use super::request::Op;
use crate::breaker::CircuitState;
use crate::redis::StoreError;
use crate::redis::background::Background;
use crate::sync::Mutex;

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// How long one node is given to describe the cluster before the next is asked as well.
const STAGGER: Duration = Duration::from_millis(20);
const MAX_REDIRECTS: u8 = 4;

type Address = (String, u16);
/// The first and last slot of each range, and its primary.
type Ranges = Vec<(u16, u16, Address)>;

pub(super) struct Cluster {
    this: Weak<Self>,
    context: Arc<Context>,
    seeds: Vec<ConnectionInfo>,
    map: ArcSwapOption<SlotMap>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    /// Requests that wait for the first map, for one budget at most.
    early: Mutex<Option<Vec<Op>>>,
    /// Replicas too: after a failover they may be all that is left of what we knew.
    known: Mutex<Vec<ConnectionInfo>>,
    doubted: Arc<Notify>,
    task: Background,
}

struct SlotMap {
    version: u64,
    ranges: Ranges,
    owners: HashMap<Slot, Arc<Node>, RandomState>,
}

impl Cluster {
    pub(super) fn new(context: &Arc<Context>, seeds: Vec<ConnectionInfo>) -> Arc<Self> {
        let (map, nodes, known, doubted, task) = Default::default();
        let (context, early) = (context.clone(), Mutex::new(Some(Vec::new())));
        Arc::new_cyclic(|this| Self { this: this.clone(), context, seeds, map, nodes, early, known, doubted, task })
    }

    pub(super) fn submit(&self, mut op: Op) {
        let running = self.start();
        if running
            && self.map.load().is_none()
            && let Some(early) = &mut *self.early.lock()
        {
            return early.push(op);
        }
        match self.map.load().as_ref().and_then(|map| map.owners.get(&Slot::for_key(&op.request.key))) {
            Some(node) => node.submit(op),
            None => {
                self.doubt_map();
                self.context.skipped.increment();
                op.answer(Err(no_owner()));
            }
        }
    }

    /// Follows a `MOVED` or an `ASK` that came from `sender`, or gives the request back.
    pub(super) fn redirect(&self, mut op: Op, error: &ServerError, sender: &ConnectionAddr) -> Option<Op> {
        if matches!(error.code(), "MOVED" | "CLUSTERDOWN") {
            self.doubt_map();
        }
        let target = error.details().and_then(|details| details.split_once(' ')?.1.rsplit_once(':'));
        match target.and_then(|(host, port)| Some(address(host, port.parse().ok()?, sender))) {
            Some(target) if matches!(error.code(), "MOVED" | "ASK") && op.redirects < MAX_REDIRECTS => {
                (op.asking, op.redirects) = (error.code() == "ASK", op.redirects + 1);
                let node = self.node_at(&mut self.nodes.lock(), &target);
                node.submit(op);
                None
            }
            _ => Some(op),
        }
    }

    pub(super) fn doubt_map(&self) {
        self.doubted.notify_one();
    }

    /// By a map that is read now.
    pub(super) async fn node_for(&self, key: &[u8]) -> Result<Arc<Node>, StoreError> {
        self.refresh().await?.owners.get(&Slot::for_key(key)).cloned().ok_or_else(no_owner)
    }

    pub(super) async fn primaries(&self) -> Result<(Vec<Arc<Node>>, u64), StoreError> {
        let version = self.refresh().await?.version;
        Ok((self.nodes.lock().values().cloned().collect(), version))
    }

    /// Only the two ends of a migration know of it, and the slots show nothing until it is over.
    pub(super) async fn is_migrating(&self) -> Result<bool, StoreError> {
        let primaries: Vec<_> = self.nodes.lock().values().cloned().collect();
        for primary in primaries {
            match primary.dial().await?.ask::<String>(cmd("CLUSTER").arg("NODES")).await {
                Ok(nodes) if nodes.contains("->-") => return Ok(true),
                Err(cause) if !cause.is_refusal() => return Err(cause),
                _ => {}
            }
        }
        Ok(false)
    }

    pub(super) fn states(&self) -> Vec<CircuitState> {
        let states: Vec<_> = self.nodes.lock().values().map(|node| node.state()).collect();
        if states.is_empty() && self.early.lock().is_none() { vec![CircuitState::Open] } else { states }
    }

    fn start(&self) -> bool {
        self.task.ensure(|| keep_map(self.this.clone(), self.doubted.clone()))
    }

    fn node_at(&self, nodes: &mut HashMap<Address, Arc<Node>>, address: &Address) -> Arc<Node> {
        let node = nodes.entry(address.clone()).or_insert_with(|| {
            let server = moved(&self.seeds[0], address.0.clone(), address.1);
            Node::new(&self.context, Locator::Shard(server, self.this.clone()), self.map.load().is_none())
        });
        node.clone()
    }

    async fn refresh(&self) -> Result<Arc<SlotMap>, StoreError> {
        self.start();
        let mut candidates = self.known.lock().clone();
        // Not always the same one, which may be cut off from the rest.
        fastrand::shuffle(&mut candidates);
        candidates.extend(self.seeds.iter().cloned());
        let ask = |(place, server)| async move {
            if place > 0 {
                sleep(STAGGER * place).await;
            }
            describe(&self.context, &server).await
        };
        let mut answers: FuturesUnordered<_> = (0..).zip(candidates).map(ask).collect();
        let mut failure = no_owner();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((ranges, everyone)) => {
                    *self.known.lock() = everyone;
                    return Ok(self.adopt(ranges));
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    fn adopt(&self, ranges: Ranges) -> Arc<SlotMap> {
        let mut nodes = self.nodes.lock();
        nodes.retain(|address, _| ranges.iter().any(|(.., primary)| primary == address));
        let version = match self.map.load_full() {
            Some(map) if map.ranges == ranges => return map,
            map => map.map_or(0, |map| map.version + 1),
        };
        let mut owners = HashMap::default();
        for (first, last, primary) in &ranges {
            let node = self.node_at(&mut nodes, primary);
            owners.extend((*first..=*last).filter_map(Slot::new).map(|slot| (slot, node.clone())));
        }
        let map = Arc::new(SlotMap { version, ranges, owners });
        self.map.store(Some(map.clone()));
        nodes.values().for_each(|node| _ = node.start());
        drop(nodes);
        self.release_early();
        map
    }

    fn release_early(&self) {
        let early = self.early.lock().take();
        early.into_iter().flatten().for_each(|op| self.submit(op));
    }
}

async fn keep_map(cluster: Weak<Cluster>, doubted: Arc<Notify>) {
    let mut logged = None;
    while let Some(cluster) = cluster.upgrade() {
        let mut refresh = Box::pin(cluster.refresh());
        let refreshed = tokio::select! {
            biased;
            refreshed = &mut refresh => refreshed,
            () = cluster.context.sleep(cluster.context.settings.budget) => {
                cluster.release_early();
                (&mut refresh).await
            }
        };
        drop(refresh);
        cluster.release_early();
        let failure = refreshed.err();
        if let Some(cause) = &failure {
            cluster.doubt_map();
            if logged != failure {
                tracing::warn!(%cause, "cannot read the Redis Cluster's slots");
            }
        }
        logged = failure;
        drop(cluster);
        sleep(SHORTEST_REFRESH_INTERVAL).await;
        let _ = timeout(REFRESH_INTERVAL, doubted.notified()).await;
    }
}

/// The slots as `server` sees them, and every node that it names.
async fn describe(
    context: &Arc<Context>,
    server: &ConnectionInfo,
) -> Result<(Ranges, Vec<ConnectionInfo>), StoreError> {
    let connection = Connection::open(context, server).await?;
    let (mut ranges, mut everyone) = (Ranges::new(), Vec::new());
    for range in connection.ask::<Vec<Vec<Value>>>(cmd("CLUSTER").arg("SLOTS")).await? {
        let mut fields = range.into_iter();
        let (first, last) = (parse(fields.next().unwrap_or_default())?, parse(fields.next().unwrap_or_default())?);
        for (place, node) in fields.enumerate() {
            let mut node = parse::<Vec<Value>>(node)?.into_iter();
            let host: Option<String> = parse(node.next().unwrap_or_default())?;
            let address = address(&host.unwrap_or_default(), parse(node.next().unwrap_or_default())?, server.addr());
            if place == 0 {
                ranges.push((first, last, address.clone()));
            }
            everyone.push(address);
        }
    }
    if ranges.is_empty() {
        return Err(no_owner());
    }
    ranges.sort();
    everyone.sort();
    everyone.dedup();
    Ok((ranges, everyone.into_iter().map(|(host, port)| moved(server, host, port)).collect()))
}

/// A node that is named without a host is on the host of the one that named it.
fn address(host: &str, port: u16, sender: &ConnectionAddr) -> Address {
    (if host.is_empty() { host_of(sender) } else { host }.to_owned(), port)
}

fn no_owner() -> StoreError {
    StoreError::new("no node of the Redis Cluster is known to serve the slot")
}
