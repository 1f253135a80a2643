//! One read's dealings with Redis, which share one budget.

use std::time::Duration;

use bytes::Bytes;

use crate::clock::Time;
use crate::redis::StoreError;
use crate::redis::client::{Gate, Reply, Request};
use crate::redis::format::{HEADER_LEN, Name};
use crate::redis::invalidation::Channel;

pub(super) struct Visit {
    pub(super) key: Bytes,
    pub(super) mark: u32,
    left: Duration,
    /// Whether a user waits. Otherwise each command has a budget of its own.
    live: bool,
}

impl Visit {
    pub(super) fn new(channel: &Channel, name: Name, live: bool) -> Self {
        Self { key: name.text, mark: name.mark, left: channel.client.budget(), live }
    }

    /// The first look, which the breaker's ramp may turn away. A refresh is for a hot key, and goes first.
    pub(super) async fn begin(&mut self, channel: &Channel) -> Result<Reply, StoreError> {
        if !channel.trusts(&self.key) {
            let started = Time::now();
            Box::pin(channel.await_deletion(&self.key, self.left / 2)).await;
            self.left = self.left.saturating_sub(Time::now().since(started));
        }
        let gate = if self.live { Gate::Ramp } else { Gate::Healthy };
        self.pass(channel, Request::get(self.key.clone()), gate).await
    }

    pub(super) async fn get(&mut self, channel: &Channel) -> Result<Reply, StoreError> {
        self.send(channel, Request::get(self.key.clone())).await
    }

    /// Reads the header alone, free of charge: waiting for another instance is not waiting for Redis.
    pub(super) async fn peek(&mut self, channel: &Channel) -> Result<Reply, StoreError> {
        let range = ["0".into(), (HEADER_LEN - 1).to_string().into()];
        let left = self.left;
        let reply = self.send(channel, Request::plain("GETRANGE", self.key.clone(), range)).await;
        self.left = left;
        reply
    }

    pub(super) fn send(
        &mut self,
        channel: &Channel,
        request: Request,
    ) -> impl Future<Output = Result<Reply, StoreError>> {
        self.pass(channel, request, Gate::Healthy)
    }

    /// No `async fn`, which would keep room for the request while it waits.
    fn pass(
        &mut self,
        channel: &Channel,
        request: Request,
        gate: Gate,
    ) -> impl Future<Output = Result<Reply, StoreError>> {
        let pending = channel.trusts(&self.key).then(|| channel.client.send(request, gate, self.left));
        async move {
            let reply = pending.ok_or(StoreError::SKIPPED)?.await?;
            if self.live {
                self.left = reply.left;
            }
            Ok(reply)
        }
    }
}
