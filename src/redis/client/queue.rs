//! The requests that wait for a node's connection.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::request::{Gate, Op};
use crate::redis::StoreError;

const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_QUEUED: usize = 1 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Queue {
    overtaking: VecDeque<Op>,
    ordinary: VecDeque<Op>,
    bytes: usize,
    /// The length at which the session wants to be woken.
    awaited: usize,
    /// The time that has been charged to Redis, as the session measures it.
    pub(super) clock: Duration,
    pub(super) status: Status,
}

#[derive(Clone, Default, PartialEq)]
pub(super) enum Status {
    /// Also while the first connection is being made.
    #[default]
    Up,
    /// An answer is overdue.
    Stalled,
    Down(StoreError),
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.overtaking.len() + self.ordinary.len()
    }

    /// Whether it holds `requests`, or a full batch. If not, the session is woken when it does.
    pub(super) fn await_length(&mut self, requests: usize) -> bool {
        self.awaited = requests.clamp(1, MAX_BATCH);
        self.len() >= self.awaited || self.bytes >= MAX_BATCH_BYTES
    }

    pub(super) fn has_awaited_length(&self) -> bool {
        self.len() == self.awaited.max(1)
    }

    /// Why a request cannot be queued now.
    pub(super) fn refusal(&self, gate: Gate) -> Option<StoreError> {
        match &self.status {
            Status::Down(cause) => Some(cause.clone()),
            Status::Stalled if gate != Gate::Connected => Some(StoreError::SKIPPED),
            _ => (self.len() >= MAX_QUEUED || self.bytes >= MAX_QUEUED_BYTES).then_some(StoreError::SKIPPED),
        }
    }

    pub(super) fn push(&mut self, mut op: Op) {
        (op.queued_at, op.backlogged) = (self.clock, self.len() >= MAX_BATCH);
        self.bytes += op.request.size();
        if op.request.overtakes { &mut self.overtaking } else { &mut self.ordinary }.push_back(op);
    }

    pub(super) fn take_batch(&mut self) -> Vec<Op> {
        let (mut ops, mut bytes) = (Vec::with_capacity(self.len().min(MAX_BATCH)), 0);
        while ops.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && let Some(op) = self.overtaking.pop_front().or_else(|| self.ordinary.pop_front())
        {
            bytes += op.request.size();
            ops.push(op);
        }
        self.bytes -= bytes;
        if self.len() == 0 {
            self.overtaking.shrink_to(4 * MAX_BATCH);
            self.ordinary.shrink_to(4 * MAX_BATCH);
        }
        ops
    }

    /// Changes the status, and gives the requests that the new one would have refused.
    pub(super) fn close(&mut self, status: Status) -> Vec<Op> {
        let before = mem::replace(self, Self { status, clock: self.clock, ..Self::default() });
        let ops = before.overtaking.into_iter().chain(before.ordinary);
        let (refused, kept): (Vec<_>, _) = ops.partition(|op| self.refusal(op.gate).is_some());
        kept.into_iter().for_each(|op| self.push(op));
        refused
    }
}
