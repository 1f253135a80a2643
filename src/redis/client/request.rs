//! One command about one key, and its answer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::RedisClock;
use crate::redis::StoreError;

/// A script that runs `$body` for each of its keys, so that a batch is one `EVAL`. The body sees
/// `key` and the arguments `a`, `b` and `c`, and sets `reply`.
///
/// Scripts are sent whole. They are short, and then no flush, failover or new node can miss one.
macro_rules! each_key {
    ($($shebang:literal,)? for $body:literal) => {
        concat!(
            $($shebang, "\n",)?
            "local r,n={},#ARGV/#KEYS for i,key in ipairs(KEYS) do local reply,a,b,c=false,unpack(ARGV,n*i-n+1,n*i) ",
            $body,
            " r[i]=reply end return r"
        )
    };
}
pub(in crate::redis) use each_key;

pub(in crate::redis) struct Request {
    pub(super) verb: Verb,
    pub(super) key: Bytes,
    pub(super) args: Vec<Bytes>,
    pub(super) overtakes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Get,
    Plain(&'static str),
    Script(&'static str),
}

impl Request {
    pub(in crate::redis) fn get(key: Bytes) -> Self {
        Self { verb: Verb::Get, key, args: Vec::new(), overtakes: false }
    }

    pub(in crate::redis) fn plain(name: &'static str, key: Bytes, args: impl Into<Vec<Bytes>>) -> Self {
        Self { verb: Verb::Plain(name), key, args: args.into(), overtakes: false }
    }

    /// `script` comes from [`each_key`], and always takes the same number of `args`.
    pub(in crate::redis) fn script(script: &'static str, key: Bytes, args: impl Into<Vec<Bytes>>) -> Self {
        Self { verb: Verb::Script(script), key, args: args.into(), overtakes: false }
    }

    /// Goes ahead of a backlog, behind which a lease would lapse or an invalidation come late.
    pub(in crate::redis) fn overtaking(self) -> Self {
        Self { overtakes: true, ..self }
    }

    pub(super) fn size(&self) -> usize {
        self.key.len() + self.args.iter().map(Bytes::len).sum::<usize>()
    }
}

/// How well a node must be for a request to be sent to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::redis) enum Gate {
    /// Healthy, and while it recovers only for a growing share of requests.
    Ramp,
    Healthy,
    Connected,
}

pub(in crate::redis) struct Reply {
    /// The answer if it is a string.
    pub(in crate::redis) bytes: Option<Bytes>,
    pub(in crate::redis) clock: RedisClock,
    /// What remains of the request's allowance.
    pub(in crate::redis) left: Duration,
}

/// A request on its way.
pub(super) struct Op {
    pub(super) request: Request,
    pub(super) gate: Gate,
    pub(super) allowance: Duration,
    /// On its node's clock.
    pub(super) queued_at: Duration,
    /// Whether it was queued behind a full batch: a wait of this process's making, which is not charged.
    pub(super) backlogged: bool,
    pub(super) redirects: u8,
    pub(super) asking: bool,
    caller: Option<oneshot::Sender<Result<Reply, StoreError>>>,
}

impl Op {
    pub(super) fn new(request: Request, gate: Gate, allowance: Duration) -> (Self, Pending) {
        let (caller, answer) = oneshot::channel();
        let (queued_at, backlogged, redirects, asking) = Default::default();
        let op = Self { request, gate, allowance, queued_at, backlogged, redirects, asking, caller: Some(caller) };
        (op, Pending(answer))
    }

    /// Only the first answer counts. Says whether this was it.
    pub(super) fn answer(&mut self, answer: Result<Reply, StoreError>) -> bool {
        self.caller.take().map(|caller| caller.send(answer)).is_some()
    }

    pub(super) fn left(&self, now: Duration) -> Duration {
        if self.backlogged { self.allowance } else { (self.queued_at + self.allowance).saturating_sub(now) }
    }
}

/// The answer to a queued request.
pub(in crate::redis) struct Pending(oneshot::Receiver<Result<Reply, StoreError>>);

impl Future for Pending {
    type Output = Result<Reply, StoreError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let dropped = |_| Err(StoreError::new("the connection to Redis was closed"));
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or_else(dropped))
    }
}
