//! An origin that records its calls, and misbehaves at random.

use std::collections::HashMap;
use std::future::pending;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::{Service, ServiceExt};
use tower_levee::{Cached, Error};

use crate::history::{Answer, Failure, Invalidation, Key, Load, LoadId, Moment, Read, Recorder, Row};
use crate::seeds::Dice;

pub const KEYS: Key = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answer,
    Fail,
    Hang,
    Panic,
    PanicInCall,
    PanicInPollReady,
    FailInPollReady,
}

/// How the origin treats new calls.
#[derive(Clone, Debug)]
pub struct Weather {
    /// Each call draws one of each.
    pub fates: Vec<Fate>,
    pub delays: &'static [u64],
    /// The chance that a value comes with a TTL of its own.
    pub own_ttl_percent: u64,
}

impl Weather {
    pub fn fair() -> Self {
        Self { fates: vec![Fate::Answer], delays: &[0], own_ttl_percent: 0 }
    }

    pub fn random(dice: &mut Dice, may_hang: bool) -> Self {
        let mut troubles = vec![Fate::Fail, Fate::Fail, Fate::Fail, Fate::Panic, Fate::PanicInCall];
        troubles.extend([Fate::PanicInPollReady, Fate::FailInPollReady]);
        troubles.extend(may_hang.then_some(Fate::Hang));
        let (good, bad) = dice.pick(&[(1, 0), (1, 0), (3, 1), (1, 2), (0, 1)]);
        let mut fates = vec![Fate::Answer; good];
        fates.extend((0..bad).map(|_| dice.pick(&troubles)));
        let delays = dice.pick::<&[u64]>(&[&[0], &[0, 1, 5], &[2, 10, 25], &[5, 60, 120]]);
        Self { fates, delays, own_ttl_percent: dice.pick(&[0, 0, 40]) }
    }
}

#[derive(Clone, Copy)]
struct Existence {
    since: Moment,
    /// A bit for each instance to which a scan or a write has shown it.
    known: u8,
}

struct State {
    dice: Dice,
    weather: Weather,
    rows: [Option<Existence>; KEYS as usize],
    first_keys: Vec<Key>,
}

#[derive(Clone)]
pub struct Database {
    state: Arc<Mutex<State>>,
    pub recorder: Recorder,
    /// Every value and every clone of this holds one.
    pub alive: Arc<()>,
}

impl Database {
    pub fn new(dice: &mut Dice, recorder: &Recorder) -> Self {
        let since = recorder.lock().now();
        let rows = [(); KEYS as usize].map(|()| dice.percent(70).then_some(Existence { since, known: u8::MAX }));
        let first_keys = (0..KEYS).filter(|&key| rows[key as usize].is_some()).collect();
        let state = State { dice: Dice::new(dice.below(u64::MAX)), weather: Weather::fair(), rows, first_keys };
        Self { state: Arc::new(Mutex::new(state)), recorder: recorder.clone(), alive: Arc::default() }
    }

    pub fn set_weather(&self, weather: Weather) {
        self.recorder.lock().note(format!("{weather:?}"));
        self.state.lock().weather = weather;
    }

    pub fn exists(&self, key: Key) -> bool {
        self.state.lock().rows[key as usize].is_some()
    }

    /// A write's future, which may panic after it has committed.
    pub fn write(&self, instance: usize, key: Key, dice: &mut Dice) -> impl Future<Output = ()> + use<> {
        let (exists, panics) = (dice.percent(75), dice.percent(10));
        let (before, after) = (dice.millis(&[0, 2, 15]), dice.millis(&[0, 0, 5]));
        let database = self.clone();
        async move {
            pause(before).await;
            database.commit(key, exists);
            pause(after).await;
            database.invalidated(instance, Some(key));
            if panics {
                panic_quietly();
            }
        }
    }

    /// Creates or deletes a row, and tells nobody.
    pub fn commit(&self, key: Key, exists: bool) {
        let mut history = self.recorder.lock();
        history.note(format!("commit: key {key} exists: {exists}"));
        let row = &mut self.state.lock().rows[key as usize];
        *row = exists.then(|| row.unwrap_or(Existence { since: history.now(), known: 0 }));
    }

    /// Notes that an instance's Bloom guard has been told of `key`, if its row was there by `moment`.
    fn shown(&self, instance: usize, key: Key, moment: Moment) {
        if let Some(row) = &mut self.state.lock().rows[key as usize] {
            row.known |= u8::from(row.since < moment) << instance;
        }
    }

    /// Records an invalidation that follows before any other task runs, and gives its index.
    pub fn invalidated(&self, instance: usize, key: Option<Key>) -> usize {
        let mut history = self.recorder.lock();
        let called = history.now();
        history.invalidations.push(Invalidation { instance, key, called, confirmed: None });
        key.inspect(|&key| self.shown(instance, key, called));
        history.invalidations.len() - 1
    }

    /// Records the start of a read. What it returns records the end, also when dropped.
    pub fn begin_read(&self, instance: usize, key: Key, neglected: bool) -> Reading {
        let known = self.state.lock().rows[key as usize].is_some_and(|row| row.known >> instance & 1 == 1);
        let mut history = self.recorder.lock();
        let began = history.now();
        history.reads.push(Read { instance, key, began, neglected, known, ended: None });
        Reading { database: self.clone(), index: history.reads.len() - 1, answer: Answer::Dropped }
    }

    /// All keys, slowly, and unless `honest` perhaps from a replica that has seen no write.
    pub fn scan(&self, instance: usize, honest: bool) -> impl Stream<Item = Result<Key, &'static str>> + use<> {
        let began = self.recorder.lock().now();
        let mut state = self.state.lock();
        let lags = !honest && state.dice.percent(50);
        let current = (0..KEYS).filter(|&key| state.rows[key as usize].is_some());
        let keys = if lags { state.first_keys.clone() } else { current.collect() };
        let (fate, delay) = state.draw();
        let database = self.clone();
        let scan = async move {
            pause(delay).await;
            let mut history = database.recorder.lock();
            history.note(format!("scan from {began:?}: {keys:?}, {fate:?}"));
            drop(history);
            match fate {
                Fate::Answer => {}
                Fate::Panic => panic_quietly(),
                _ => return keys.into_iter().take(1).map(Ok).chain([Err("the scan failed")]).collect(),
            }
            keys.iter().filter(|_| honest).for_each(|&key| database.shown(instance, key, began));
            keys.into_iter().map(Ok).collect::<Vec<_>>()
        };
        stream::once(scan).flat_map(stream::iter)
    }

    /// The origin for a batching layer.
    pub fn by_keys(&self, instance: usize) -> Origin {
        Origin { database: self.clone(), instance, takes_ttl: false, ready: false }
    }

    pub fn by_key(
        &self,
        instance: usize,
    ) -> impl Service<Key, Response = Cached<Row>, Error = Error, Future: Send> + Clone + Send + Sync + use<> {
        let origin = Origin { takes_ttl: true, ..self.by_keys(instance) };
        origin.map_request(|key| vec![key]).map_result(|rows| rows?.into_values().next().ok_or_else(Error::not_found))
    }

    pub fn row(&self, key: Key, load: Option<LoadId>) -> Row {
        Row { key, load, _alive: self.alive.clone() }
    }
}

impl State {
    fn draw(&mut self) -> (Fate, Duration) {
        (self.dice.pick(&self.weather.fates), self.dice.millis(self.weather.delays))
    }
}

/// Unlike `sleep`, is ready at once for zero.
async fn pause(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

/// Skips the panic hook.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("as the script says"))
}

pub struct Reading {
    database: Database,
    index: usize,
    answer: Answer,
}

impl Reading {
    /// Gives the read's index in the history.
    pub fn end(mut self, result: &Result<Cached<Row>, Error>) -> usize {
        self.answer = Answer::of(result);
        self.index
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let mut history = self.database.recorder.lock();
        let now = history.now();
        let read = &mut history.reads[self.index];
        read.known &= self.database.state.lock().rows[read.key as usize].is_some_and(|row| row.since < read.began);
        read.ended = Some((now, self.answer));
    }
}

pub struct Origin {
    database: Database,
    instance: usize,
    takes_ttl: bool,
    ready: bool,
}

impl Clone for Origin {
    fn clone(&self) -> Self {
        Self { database: self.database.clone(), ready: false, ..*self }
    }
}

impl Service<Vec<Key>> for Origin {
    type Response = HashMap<Key, Cached<Row>>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        match self.database.state.lock().draw().0 {
            Fate::PanicInPollReady => panic_quietly(),
            Fate::FailInPollReady => return Poll::Ready(Err(Error::new("no connection"))),
            _ => self.ready = true,
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, keys: Vec<Key>) -> Self::Future {
        let database = self.database.clone();
        let mut history = database.recorder.lock();
        history.called_unready |= !std::mem::take(&mut self.ready);
        let mut state = database.state.lock();
        let (fate, delay) = state.draw();
        let chance = state.weather.own_ttl_percent;
        let ttl = (self.takes_ttl && state.dice.percent(chance)).then(|| state.dice.millis(&[0, 5, 30]));
        let (found, absent): (Vec<_>, _) = keys.iter().partition(|&&key| state.rows[key as usize].is_some());
        let began = history.now();
        history.loads.push(Load { instance: self.instance, keys, absent, began, ttl, ended: None, succeeded: false });
        let mut call = Call { recorder: database.recorder.clone(), load: history.loads.len() - 1, succeeded: false };
        drop((history, state));
        if fate == Fate::PanicInCall {
            panic_quietly();
        }
        async move {
            pause(delay).await;
            let load = call.load;
            call.succeeded = !matches!(fate, Fate::Fail | Fate::Hang | Fate::Panic);
            let _call = call;
            match fate {
                Fate::Fail => return Err(Error::new(Failure(load))),
                Fate::Hang => pending().await,
                Fate::Panic => panic_quietly(),
                _ => {}
            }
            let value = |key| match (Cached::new(database.row(key, Some(load))), ttl) {
                (value, None) => value,
                (value, Some(Duration::ZERO)) => value.no_store(),
                (value, Some(ttl)) => value.with_ttl(ttl),
            };
            Ok(found.into_iter().map(|key| (key, value(key))).collect())
        }
        .boxed()
    }
}

/// Records the end of a load, however it comes.
struct Call {
    recorder: Recorder,
    load: LoadId,
    succeeded: bool,
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut history = self.recorder.lock();
        let now = history.now();
        let load = &mut history.loads[self.load];
        (load.ended, load.succeeded) = (Some(now), self.succeeded);
    }
}
