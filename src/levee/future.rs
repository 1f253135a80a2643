//! The futures of [`Levee`](super::Levee).

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::{BoxFuture, JoinAll, join_all};
use pin_project::pin_project;

use super::lane::Stack;
use crate::cached::Outcome;
use crate::context::crowd::Crowd;
use crate::per_thread::Handle;
use crate::{Cached, Error, ErrorKind};

/// The future of [`Levee::get`](super::Levee::get).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct Get<K, V> {
    unstarted: Option<(Handle<dyn Stack<K, V>>, K)>,
    waiting: Option<BoxFuture<'static, Outcome<V>>>,
}

impl<K, V> Get<K, V> {
    #[inline]
    pub(super) fn new(stack: Handle<dyn Stack<K, V>>, key: K) -> Self {
        Self { unstarted: Some((stack, key)), waiting: None }
    }
}

impl<K, V> Future for Get<K, V> {
    type Output = Result<Cached<V>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.unstarted.take() {
            Some((stack, key)) => stack.start(key, cx, this.waiting),
            None => this.waiting.as_mut().expect("polled after completion").as_mut().poll(cx),
        }
    }
}

impl<K, V> fmt::Debug for Get<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Get").finish_non_exhaustive()
    }
}

/// The future of [`Levee::get_optional`](super::Levee::get_optional).
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct GetOptional<K, V>(Get<K, V>);

impl<K, V> GetOptional<K, V> {
    pub(super) fn new(get: Get<K, V>) -> Self {
        Self(get)
    }
}

impl<K, V> Future for GetOptional<K, V> {
    type Output = Result<Option<Cached<V>>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|outcome| match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        })
    }
}

/// The future of [`Levee::get_many`](super::Levee::get_many).
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct GetMany<K, V>(JoinAll<Get<K, V>>);

impl<K, V> GetMany<K, V> {
    pub(super) fn new(gets: impl Iterator<Item = Get<K, V>>) -> Self {
        Self(join_all(gets))
    }
}

impl<K, V> Future for GetMany<K, V> {
    type Output = Vec<Result<Cached<V>, Error>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Crowd::start(|| Pin::new(&mut self.0).poll(cx))
    }
}
