//! One history: a storm of random steps, a calm in which the stack must recover, and its end.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{advance, sleep, timeout};
use tower::{Service, ServiceExt};
use tower_levee::hot_keys::Refresher;
use tower_levee::{Keyspace, Levee};

use crate::database::{Database, KEYS, Weather};
use crate::history::{Answer, Key, Recorder, Row};
use crate::promises::{self, ensure};
use crate::seeds::Dice;
use crate::stack::{Plan, Stack};

/// Longer than any queue of calls at the origin can take.
const FOR_EVER: Duration = Duration::from_secs(120);

/// Gives a report if a promise is broken.
pub fn run(seed: u64) -> Result<(), String> {
    // The layers draw their jitter from this.
    fastrand::seed(seed);
    let mut dice = Dice::new(seed);
    let plan = Plan::random(&mut dice);
    let recorder = Recorder::default();
    let turns = recorder.clone();
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).on_thread_park(move || turns.lock().end_turn());
    let runtime = runtime.build().expect("a runtime without I/O needs nothing of the system");
    let lived = runtime.block_on(live(&plan, dice, &recorder));
    let history = recorder.lock();
    promises::check(&plan, &history).and(lived).map_err(|broken| format!("\n{history}\n{plan:?}\n\n{broken}"))
}

async fn live(plan: &Plan, mut dice: Dice, recorder: &Recorder) -> Result<(), String> {
    let database = Database::new(&mut dice, recorder);
    let alive = Arc::downgrade(&database.alive);
    let mut world = World::new(plan, dice, database);
    for _ in 0..world.dice.pick(&[10, 25, 50]) {
        world.step().await;
    }
    world.recover().await?;
    drop(world);

    // Loads outlive their callers, but not their timeout.
    sleep(plan.load_timeout + Duration::from_secs(1)).await;
    let tasks = Handle::current().metrics().num_alive_tasks();
    ensure!(tasks == 0, "nothing hangs or leaks: {tasks} tasks outlive the last handle");
    ensure!(alive.strong_count() == 0, "nothing hangs or leaks: a value or a service outlives the last handle");
    Ok(())
}

struct World<'a> {
    plan: &'a Plan,
    dice: Dice,
    database: Database,
    stack: Stack,
    levee: Levee<Key, Row>,
    refresher: Option<Refresher>,
    /// Most histories use few keys, so that their steps collide.
    keys: u64,
    callers: Vec<JoinHandle<()>>,
    neglected: Vec<BoxFuture<'static, ()>>,
}

impl<'a> World<'a> {
    fn new(plan: &'a Plan, mut dice: Dice, database: Database) -> Self {
        let keyspace = Keyspace::new("rows").load_timeout(plan.load_timeout);
        let stack = Stack::build(plan, &keyspace, &database);
        let levee = Levee::new(&keyspace, stack.service.clone());
        let refresher = stack.hot_keys.as_ref().map(|hot| hot.keep_fresh(&levee, Duration::from_millis(200)));
        let (keys, callers, neglected) = (dice.pick(&[1, 2, KEYS]), Vec::new(), Vec::new());
        let mut world = Self { plan, dice, database, stack, levee, refresher, keys, callers, neglected };
        world.change_weather();
        world
    }

    async fn step(&mut self) {
        let key = self.dice.below(self.keys);
        match self.dice.below(100) {
            0..33 => {
                for _ in 0..self.dice.pick(&[1, 1, 1, 3]) {
                    let read = self.read(key, false);
                    self.callers.push(tokio::spawn(read));
                }
            }
            33..39 => self.neglect(key),
            39..42 => self.return_to_neglected(),
            42..47 => self.cancel(),
            47..53 => self.write(key),
            53..58 => self.invalidate(key),
            58..60 => self.database.commit(key, self.dice.percent(70)),
            60..61 => self.clear(),
            61..62 => self.rebuild(),
            62..66 => self.change_weather(),
            66..76 => yield_now().await,
            76..96 => sleep(self.dice.millis(&[1, 1, 3, 10, 10, 40, 150])).await,
            _ => self.jump().await,
        }
    }

    /// Starts a read through one of the ways in.
    fn read(&mut self, key: Key, neglected: bool) -> BoxFuture<'static, ()> {
        let reading = self.database.begin_read(0, key, neglected);
        let mut service = self.stack.service.clone();
        let call = match self.dice.below(3) {
            0 => self.levee.get(key).boxed(),
            1 if matches!(service.ready().now_or_never(), Some(Ok(_))) => service.call(key),
            _ => service.oneshot(key).boxed(),
        };
        call.map(|result| _ = reading.end(&result)).boxed()
    }

    fn neglect(&mut self, key: Key) {
        let mut read = self.read(key, true);
        if self.dice.percent(20) || (&mut read).now_or_never().is_none() {
            self.neglected.push(read);
        }
    }

    fn return_to_neglected(&mut self) {
        if !self.neglected.is_empty() {
            let read = self.neglected.swap_remove(self.dice.below(self.neglected.len() as u64) as usize);
            if self.dice.percent(60) {
                self.callers.push(tokio::spawn(read));
            }
        }
    }

    fn cancel(&mut self) {
        self.callers.retain(|caller| !caller.is_finished());
        if !self.callers.is_empty() {
            self.callers[self.dice.below(self.callers.len() as u64) as usize].abort();
        }
    }

    /// A write whose caller leaves at once.
    fn write(&mut self, key: Key) {
        drop(self.levee.keyspace().write(key, self.database.write(0, key, &mut self.dice)));
    }

    fn invalidate(&mut self, key: Key) {
        self.database.commit(key, self.dice.percent(75));
        self.database.invalidated(0, Some(key));
        self.levee.keyspace().invalidate(&key);
    }

    fn clear(&self) {
        self.database.invalidated(0, None);
        self.levee.keyspace().clear();
    }

    fn rebuild(&self) {
        if let Some(bloom) = &self.stack.bloom {
            bloom.rebuild().now_or_never();
        }
    }

    fn change_weather(&mut self) {
        self.database.set_weather(Weather::random(&mut self.dice, self.plan.has_deadline()));
    }

    /// Time passes with no task running, as when a process is suspended.
    async fn jump(&mut self) {
        let length = self.dice.millis(&[5, 50, 300, 2_000]);
        {
            let mut history = self.database.recorder.lock();
            history.note(format!("jump by {length:?}"));
            history.jumped += length;
        }
        // The clock moves in the first poll.
        advance(length).now_or_never();
        self.database.recorder.lock().now();
    }

    /// With the origin well again, every caller gets an answer, and every key its true one.
    async fn recover(&mut self) -> Result<(), String> {
        self.database.set_weather(Weather::fair());
        // It is load like any other, and may spend all of a small budget.
        self.refresher = None;
        if self.plan.callers_hold_capacity() {
            self.neglected.clear();
        }
        self.await_callers().await?;
        sleep(Duration::from_millis(25)).await;
        for key in 0..self.keys {
            self.invalidate(key);
            self.await_truth(key).await?;
        }
        self.callers.extend(self.neglected.drain(..).map(tokio::spawn));
        self.await_callers().await
    }

    async fn await_callers(&mut self) -> Result<(), String> {
        for caller in self.callers.drain(..) {
            let ended = timeout(FOR_EVER, caller).await.map_err(|_| "nothing hangs or leaks: a read never ends")?;
            let panicked = ended.is_err_and(|error| error.is_panic());
            ensure!(!panicked, "nothing hangs or leaks: a panic reached a caller");
        }
        Ok(())
    }

    async fn await_truth(&mut self, key: Key) -> Result<(), String> {
        for _ in 0..40 {
            let read = self.read(key, false);
            let index = self.database.recorder.lock().reads.len() - 1;
            timeout(FOR_EVER, read).await.map_err(|_| "nothing hangs or leaks: a read never ends")?;
            let answer = self.database.recorder.lock().reads[index].ended.map(|(_, answer)| answer);
            match answer {
                Some(Answer::Value { .. }) if self.database.exists(key) => return Ok(()),
                Some(Answer::Absent) if !self.database.exists(key) => return Ok(()),
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
        Err(format!("nothing hangs or leaks: key {key} does not recover with the origin"))
    }
}
