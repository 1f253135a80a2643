//! Empties an outbox: deletes first, and only then tells the others, who would otherwise reload the old value.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use redis::cmd;
use tokio::time::{sleep, sleep_until};

use super::event::Event;
use super::ledger::{Attempt, Ledger};
use super::{Channel, Hub};
use crate::clock::Time;
use crate::redis::StoreError;
use crate::redis::client::{Gate, Pending, Request};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const SCAN_COUNT: usize = 1_000;

/// Outlives its keyspace until the outbox is empty, or until Redis fails with the store gone too.
pub(super) async fn run(channel: Arc<Channel>, hub: Weak<Hub>) {
    let sender = Sender { channel: &channel, hub };
    channel.outbox.change(Ledger::reclaim);
    tokio::select! {
        () = channel.outbox.when(|ledger| (ledger.closed && ledger.is_empty()).then_some(())) => {}
        _ = sender.first_attempts() => {}
        _ = sender.echoes() => {}
        () = sender.retries() => {}
        () = sender.clears() => {}
    }
}

struct Sender<'a> {
    channel: &'a Channel,
    hub: Weak<Hub>,
}

impl Sender<'_> {
    /// A writer waits for these, so they get a reader's budget and skip a Redis that is known to be sick.
    async fn first_attempts(&self) -> Infallible {
        loop {
            let attempts = self.channel.outbox.when(Ledger::take_first_attempts).await;
            self.attempt(attempts, Gate::Healthy, self.channel.client.budget()).await;
        }
    }

    async fn retries(&self) {
        loop {
            let attempts = self.channel.outbox.when(Ledger::take_retries).await;
            let progressed = self.attempt(attempts, Gate::Connected, self.channel.client.context.patience()).await;
            if !progressed && !self.pause().await {
                return;
            }
        }
    }

    async fn clears(&self) {
        loop {
            let (sequence, reports) = self.channel.outbox.when(Ledger::take_clear).await;
            let result = self.clear().await;
            if result.is_ok() {
                self.channel.sent.increment();
                self.channel.outbox.change(|ledger| ledger.cleared(sequence));
            }
            reports.into_iter().for_each(|report| _ = report.send(result.clone()));
            if result.is_err() && !self.pause().await {
                return;
            }
        }
    }

    async fn echoes(&self) -> Infallible {
        loop {
            sleep_until(self.channel.outbox.when(Ledger::next_echo).await.instant()).await;
            let events = self.channel.outbox.change(|ledger| ledger.push_echoes(Time::now()));
            events.iter().for_each(|event| self.channel.forget(event));
        }
    }

    /// Says whether to try again.
    async fn pause(&self) -> bool {
        if self.hub.strong_count() == 0 {
            let (keyspace, lost) = (&self.channel.keyspace, self.channel.unconfirmed());
            tracing::warn!(keyspace, lost, "the store was dropped before Redis confirmed its invalidations");
            return false;
        }
        sleep(RETRY_PAUSE).await;
        true
    }

    /// Says whether any was confirmed.
    async fn attempt(&self, attempts: Vec<Attempt>, gate: Gate, allowance: Duration) -> bool {
        let Channel { client, outbox, sent, .. } = self.channel;
        let delete = |attempt: &Attempt| Request::plain("UNLINK", attempt.notice.key.clone(), []).overtaking();
        let deletions: Vec<_> = attempts.iter().map(|attempt| client.send(delete(attempt), gate, allowance)).collect();
        let (mut deleted, mut results) = (Vec::new(), Vec::new());
        for (attempt, deletion) in attempts.into_iter().zip(deletions) {
            match deletion.await {
                Ok(_) => deleted.push((self.publish(&Event::Key(attempt.notice.clone()), gate, allowance), attempt)),
                Err(cause) => results.push((attempt, Err(cause))),
            }
        }
        outbox.change(|ledger| deleted.iter().for_each(|(_, attempt)| ledger.deleted(attempt)));
        for (publication, attempt) in deleted {
            results.push((attempt, publication.await.map(drop)));
        }
        let (confirmed, now) = (results.iter().filter(|(_, result)| result.is_ok()).count(), Time::now());
        sent.add(confirmed as u64);
        outbox
            .change(|ledger| results.iter().for_each(|(attempt, result)| ledger.settle(attempt, result.is_ok(), now)));
        for (attempt, result) in results {
            attempt.report.map(|report| report.send(result));
        }
        confirmed > 0
    }

    fn publish(&self, event: &Event, gate: Gate, allowance: Duration) -> Pending {
        let Channel { client, names, settings, id, .. } = self.channel;
        client.send(event.publish(&names.stream, settings.stream_capacity, id), gate, allowance)
    }

    async fn clear(&self) -> Result<(), StoreError> {
        let Channel { client, names, .. } = self.channel;
        let ((primaries, slots), pattern) = (client.primaries().await?, names.pattern());
        for primary in primaries {
            let connection = primary.dial().await?;
            let mut cursor = "0".to_owned();
            loop {
                let scan = cmd("SCAN").arg(&cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(SCAN_COUNT).take();
                let keys: Vec<Bytes>;
                (cursor, keys) = connection.ask(&scan).await?;
                let unlink = |key| client.upkeep(Request::plain("UNLINK", key, []));
                for unlinked in keys.into_iter().map(unlink).collect::<Vec<_>>() {
                    unlinked.await?;
                }
                if cursor == "0" {
                    break;
                }
            }
        }
        if client.has_resharded_since(slots).await? {
            return Err(StoreError::new("the scan may have missed keys that were moving between shards"));
        }
        self.publish(&Event::Clear, Gate::Connected, client.context.patience()).await.map(drop)
    }
}
