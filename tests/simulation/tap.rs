//! A layer that records the calls between two others, and changes nothing.

use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use tower::Service;
use tower_levee::{Cached, Error};

use crate::history::{Answer, History, Key, Moment, Passage, Recorder, Row};

/// Records each call of a cache or singleflight, from when that starts to ready the service.
pub struct Fetches<S> {
    inner: S,
    recorder: Recorder,
    began: Option<Moment>,
}

impl<S> Fetches<S> {
    pub fn new(inner: S, recorder: &Recorder) -> Self {
        Self { inner, recorder: recorder.clone(), began: None }
    }
}

impl<S: Clone> Clone for Fetches<S> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), &self.recorder)
    }
}

impl<S: Service<Key, Response = Cached<Row>, Error = Error, Future: Send + 'static>> Service<Key> for Fetches<S> {
    type Response = Cached<Row>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Cached<Row>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.began.get_or_insert_with(|| self.recorder.lock().now());
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, key: Key) -> Self::Future {
        let began = self.began.take().expect("a service is readied before it is called");
        let passing = Passing::begin(&self.recorder, |history| &mut history.fetches, Some(key), began);
        self.inner.call(key).inspect(|result| passing.end(Answer::of(result))).boxed()
    }
}

/// Records a call of the breaker from its first poll, which is when the breaker decides.
pub async fn attempt<T>(recorder: Recorder, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let began = recorder.lock().now();
    let passing = Passing::begin(&recorder, |history| &mut history.attempts, None, began);
    // To a breaker, a response is as good as an absence.
    call.inspect(|result| passing.end(result.as_ref().map_or_else(Answer::of_error, |_| Answer::Absent))).await
}

type List = fn(&mut History) -> &mut Vec<Passage>;

struct Passing {
    recorder: Recorder,
    list: List,
    index: usize,
    answer: Answer,
}

impl Passing {
    fn begin(recorder: &Recorder, list: List, key: Option<Key>, began: Moment) -> Self {
        let mut history = recorder.lock();
        let passages = list(&mut history);
        passages.push(Passage { key, began, ended: None });
        Self { recorder: recorder.clone(), list, index: passages.len() - 1, answer: Answer::Dropped }
    }

    fn end(mut self, answer: Answer) {
        self.answer = answer;
    }
}

impl Drop for Passing {
    fn drop(&mut self) {
        let mut history = self.recorder.lock();
        let now = history.now();
        (self.list)(&mut history)[self.index].ended = Some((now, self.answer));
    }
}
