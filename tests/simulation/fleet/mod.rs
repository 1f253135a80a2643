//! Three instances on one real Redis, each behind a proxy that delays, drops and cuts.
//!
//! A seed fixes the stack and the script. The timing is real, so a replay may differ.

mod instance;
mod patience;
mod promises;
mod proxy;
#[allow(dead_code, reason = "the Redis tests use the rest")]
#[path = "../../redis/support/server.rs"]
mod server;

use futures::future::{BoxFuture, join_all};
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use self::instance::{INSTANCES, Instance, Plan, Witness};
use self::patience::{PATIENCE, Patience};
use self::promises::WITNESS;
use self::proxy::{Condition, Proxy};
use self::server::Server;
use crate::database::{Database, KEYS, Weather};
use crate::history::{Key, Recorder};
use crate::promises::{Verdict, ensure};
use crate::seeds::Dice;

const STEPS: usize = 400;

/// Gives a report if a promise is broken.
pub fn run(seed: u64) -> Verdict {
    let mut dice = Dice::new(seed);
    let plan = Plan::random(&mut dice);
    let recorder = Recorder::default();
    let turns = recorder.clone();
    let end_turn = move || {
        let mut history = turns.lock();
        history.now();
        history.end_turn();
    };
    let runtime = Builder::new_current_thread().enable_all().on_thread_park(end_turn).build().unwrap();
    let lived = runtime.block_on(live(&plan, dice, &recorder));
    let history = recorder.lock();
    promises::check(&plan, &history).and(lived).map_err(|broken| format!("\n{history}\n{plan:?}\n\n{broken}"))
}

async fn live(plan: &Plan, mut dice: Dice, recorder: &Recorder) -> Verdict {
    let database = Database::new(&mut dice, recorder);
    // Small nodes let a stream be trimmed after a few events.
    let server = Server::with("stream-node-max-entries 2");
    let proxies: Vec<_> = (0..INSTANCES).map(|_| Proxy::start(&server)).collect();
    let instances = (0..INSTANCES).map(|number| Instance::start(number, plan, &proxies[number], &database)).collect();
    let (witness, patience) = (Witness::start(&server), Patience::new(&server));
    let mut fleet = Fleet { plan, dice, database, server, proxies, instances, witness, patience, callers: Vec::new() };
    fleet.await_streams().await?;
    if plan.healthy {
        fleet.stampede().await?;
    }
    for _ in 0..STEPS {
        fleet.step().await;
    }
    fleet.converge().await?;

    // Redis stays up, so that no task ends only because its connection did.
    drop((fleet.instances, fleet.witness));
    let tasks_have_ended = async || {
        let tasks = Handle::current().metrics().num_alive_tasks();
        ensure!(tasks == 0, "nothing hangs or leaks: {tasks} tasks outlive the last handle");
        Ok(())
    };
    fleet.patience.eventually(tasks_have_ended).await
}

struct Fleet<'a> {
    plan: &'a Plan,
    dice: Dice,
    database: Database,
    server: Server,
    proxies: Vec<Proxy>,
    instances: Vec<Instance>,
    witness: Witness,
    patience: Patience,
    callers: Vec<JoinHandle<usize>>,
}

impl Fleet<'_> {
    async fn step(&mut self) {
        let (instance, key) = (self.dice.below(INSTANCES as u64) as usize, self.dice.below(KEYS));
        match self.dice.below(1_000) {
            0..450 => self.callers.push(tokio::spawn(self.read(instance, key))),
            450..510 => self.callers.push(tokio::spawn(self.read(WITNESS, key))),
            510..530 => self.callers.last().into_iter().for_each(JoinHandle::abort),
            530..590 => self.invalidate(instance, Some(key)),
            590..610 => {
                let write = self.database.write(instance, key, &mut self.dice);
                drop(self.instances[instance].levee.keyspace().write(key, write));
            }
            610..613 => self.invalidate(instance, None),
            613..635 => self.database.set_weather(Weather::random(&mut self.dice, !self.plan.healthy)),
            635..675 if !self.plan.healthy => self.change_network(instance),
            675..676 if !self.plan.healthy => {
                self.database.recorder.lock().note("Redis restarts");
                self.server.restart();
            }
            _ => sleep(self.dice.millis(&[1, 1, 3, 10, 10, 40])).await,
        }
    }

    /// Gives the read's index in the history.
    fn read(&self, instance: usize, key: Key) -> impl Future<Output = usize> + use<> {
        let reading = self.database.begin_read(instance, key, false);
        let call: BoxFuture<_> = match instance {
            WITNESS => Box::pin(self.witness.get(self.plan, key)),
            _ => Box::pin(self.instances[instance].levee.get(key)),
        };
        async move { reading.end(&call.await) }
    }

    fn invalidate(&mut self, instance: usize, key: Option<Key>) {
        key.inspect(|&key| self.database.commit(key, self.dice.percent(75)));
        let index = self.database.invalidated(instance, key);
        let keyspace = self.instances[instance].levee.keyspace();
        let invalidation = key.map_or_else(|| keyspace.clear(), |key| keyspace.invalidate(&key));
        let recorder = self.database.recorder.clone();
        tokio::spawn(async move {
            if invalidation.await.is_ok() {
                let mut history = recorder.lock();
                history.invalidations[index].confirmed = Some(history.now());
            }
        });
    }

    fn change_network(&mut self, instance: usize) {
        use Condition::*;
        let delay = self.dice.millis(&[5, 20, 150]);
        let troubles = [DelaysRequests(delay), DelaysReplies(delay), DropsRequests, DropsReplies, Cut];
        let condition = if self.dice.percent(55) { Clear } else { self.dice.pick(&troubles) };
        self.database.recorder.lock().note(format!("instance {instance}: {condition:?}"));
        self.proxies[instance].set(condition);
    }

    async fn await_streams(&self) -> Verdict {
        for Instance { store, .. } in &self.instances {
            let has_recovered = async || {
                store.ping().await.map_err(|error| format!("nothing hangs or leaks: no reconnect: {error}"))?;
                let stats = store.stats();
                let is_well = stats.stream_is_current && stats.unconfirmed_invalidations == 0;
                ensure!(is_well, "nothing hangs or leaks: a store does not recover: {stats:?}");
                Ok(())
            };
            self.patience.eventually(has_recovered).await?;
        }
        Ok(())
    }

    /// With Redis healthy, the misses of all instances make one load.
    async fn stampede(&mut self) -> Verdict {
        self.database.set_weather(Weather { delays: &[0, 5, 60], ..Weather::fair() });
        for key in 0..KEYS {
            join_all((0..4 * INSTANCES).map(|caller| tokio::spawn(self.read(caller % INSTANCES, key)))).await;
            let loads = self.database.recorder.lock().loads.iter().filter(|load| load.keys == [key]).count();
            ensure!(loads <= 1, "one load: a stampede on key {key} made {loads}");
        }
        Ok(())
    }

    /// Once all is well again, every instance follows every invalidation.
    async fn converge(&mut self) -> Verdict {
        self.database.set_weather(Weather::fair());
        self.proxies.iter().for_each(|proxy| proxy.set(Condition::Clear));
        let ends = timeout(PATIENCE, join_all(self.callers.drain(..))).await;
        let ends = ends.map_err(|_| "nothing hangs or leaks: a read never ends")?;
        let panicked = ends.iter().any(|end| end.as_ref().is_err_and(|error| error.is_panic()));
        ensure!(!panicked, "nothing hangs or leaks: a panic reached a caller");
        self.await_streams().await?;
        for (instance, key) in (0..INSTANCES).flat_map(|instance| (0..KEYS).map(move |key| (instance, key))) {
            let has_converged = async || {
                let read = self.read(instance, key).await;
                let exists = self.database.exists(key);
                let history = self.database.recorder.lock();
                promises::has_converged(self.plan, &history, &history.reads[read], exists)
            };
            self.patience.eventually(has_converged).await?;
        }
        Ok(())
    }
}
