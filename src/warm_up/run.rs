use std::convert::Infallible;
use std::fmt;
use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};

use super::WarmUpReport;
use super::report::Books;
use super::retry::Reader;
use crate::{Error, Key, Levee};

type OnProgress<'a> = Box<dyn FnMut(&WarmUpReport) + Send + 'a>;
type OnFailure<'a, K> = Box<dyn FnMut(&K, &Error) + Send + 'a>;

/// One run of keys through a stack. See the [module](super) for an example.
#[must_use = "nothing is read until it is run"]
pub struct WarmUp<'a, K, V> {
    levee: Levee<K, V>,
    concurrency: usize,
    patience: Duration,
    on_progress: OnProgress<'a>,
    on_failure: OnFailure<'a, K>,
}

impl<'a, K: Key, V: Send + Sync + 'static> WarmUp<'a, K, V> {
    /// Prepares a run through `levee`.
    pub fn new(levee: &Levee<K, V>) -> Self {
        Self {
            levee: levee.clone(),
            concurrency: 1_000,
            patience: Duration::from_secs(60),
            on_progress: Box::new(|_| {}),
            on_failure: Box::new(|_, _| {}),
        }
    }

    /// Works on at most this many keys at once. Default 1,000, which fills batches. Lower it if the
    /// stack neither batches nor limits its origin.
    ///
    /// # Panics
    /// If `keys` is zero.
    #[track_caller]
    pub fn concurrency(mut self, keys: usize) -> Self {
        assert!(keys > 0, "concurrency must be at least 1");
        self.concurrency = keys;
        self
    }

    /// Once keys have been refused for this long and none has succeeded, a refusal counts as a
    /// failure. Default 1 minute; zero never tries again.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Calls `report` after each key, with the counts so far.
    pub fn on_progress(mut self, report: impl FnMut(&WarmUpReport) + Send + 'a) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    /// Calls `report` for each key that stays cold.
    pub fn on_failure(mut self, report: impl FnMut(&K, &Error) + Send + 'a) -> Self {
        self.on_failure = Box::new(report);
        self
    }

    /// Reads all `keys`, taking each only when there is room for it.
    pub async fn run(self, keys: impl IntoIterator<Item = K>) -> WarmUpReport {
        self.run_stream(stream::iter(keys)).await
    }

    /// Like [`run`](Self::run), from a stream.
    pub async fn run_stream(self, keys: impl Stream<Item = K>) -> WarmUpReport {
        let Ok(report) = self.try_run_stream(keys.map(Ok::<_, Infallible>)).await;
        report
    }

    /// Like [`run`](Self::run), from a stream that can fail, such as a query's rows.
    ///
    /// # Errors
    /// The stream's first error, which ends the run.
    pub async fn try_run_stream<E>(mut self, keys: impl Stream<Item = Result<K, E>>) -> Result<WarmUpReport, E> {
        let mut books = Books::new(self.levee.keyspace().name());
        let reader = Reader::new(self.levee, self.patience);
        let warm = |key| reader.warm(key).map(Ok);
        let mut outcomes = pin!(keys.map_ok(warm).try_buffer_unordered(self.concurrency));
        while let Some((key, outcome)) = outcomes.try_next().await? {
            if let Some(error) = books.enter(outcome) {
                (self.on_failure)(&key, &error);
            }
            (self.on_progress)(&books.report);
        }
        Ok(books.report)
    }
}

impl<K, V> fmt::Debug for WarmUp<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WarmUp")
            .field("levee", &self.levee)
            .field("concurrency", &self.concurrency)
            .field("patience", &self.patience)
            .finish_non_exhaustive()
    }
}
