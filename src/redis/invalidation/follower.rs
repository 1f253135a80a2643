//! Reads the streams of a store's keyspaces over one connection, and notices what it has missed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{future, mem};

use bytes::Bytes;
use redis::{Pipeline, Value};
use tokio::time::timeout;

use super::event::{Entry, Event, first_entry, rank};
use super::{Channel, Roster};
use crate::breaker::CircuitState;
use crate::clock::Time;
use crate::redis::StoreError;
use crate::redis::client::{Client, Connection, parse};

const BLOCK: Duration = Duration::from_millis(300);
/// How long after it was sent a read vouches for the stream: itself, the next read, and some slack.
const VOUCH: Duration = Duration::from_millis(1_200);
const COUNT: usize = 1_000;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// From a reconnect until the breaker's ramp begins.
const PROBING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Position {
    /// The id of the last entry applied.
    cursor: Option<String>,
    /// Whether entries may have come and gone before the first was read.
    missed: bool,
    /// After a gap, the latest moment for the local clear.
    clear_by: Option<Time>,
}

/// A follower that dies with its runtime is restarted by the next miss. Local hits would never start
/// one, and so never hear of an invalidation.
struct ClearOnExit(Arc<Roster>);

impl Drop for ClearOnExit {
    fn drop(&mut self) {
        for channel in self.0.channels() {
            channel.set_current(None);
            channel.forget(&Event::Clear);
        }
    }
}

pub(super) async fn follow(client: Arc<Client>, roster: Arc<Roster>) {
    let _clear_on_exit = ClearOnExit(roster.clone());
    let mut logged = None;
    loop {
        let mut channels = roster.channels();
        channels.retain(|channel| !channel.outbox.is_closed());
        let cause = tokio::select! {
            biased;
            () = roster.changed.notified() => continue,
            Err(cause) = session(&client, &channels, &mut logged) => cause,
        };
        for channel in channels {
            channel.set_current(None);
            let mut position = channel.position.lock();
            position.missed |= position.cursor.is_none();
            if position.clear_by.take().is_some() {
                channel.forget(&Event::Clear);
            }
        }
        if logged.as_ref() != Some(&cause) {
            tracing::warn!(%cause, "cannot follow the invalidation stream; other instances' writes arrive late");
            logged = Some(cause);
        }
        let _ = timeout(RETRY_PAUSE, roster.changed.notified()).await;
    }
}

async fn session(
    client: &Client,
    channels: &[Arc<Channel>],
    logged: &mut Option<StoreError>,
) -> Result<Infallible, StoreError> {
    let Some(first) = channels.first() else { return future::pending().await };
    // Read before connecting: this connection can settle only the doubts that came before it.
    let doubts: Vec<_> = channels.iter().map(|channel| channel.doubts.load(SeqCst)).collect();
    let connection = client.node_for(&first.names.stream).await?.dial().await?;
    let mut block = false;
    loop {
        for channel in channels {
            if channel.position.lock().cursor.is_none() {
                start_over(channel, &connection).await?;
            }
        }
        let sent = Time::now();
        let mut replies = connection.ask_all(read_and_check(channels, block), BLOCK).await?.into_iter();
        let mut streams = streams(replies.next().unwrap_or_default())?;
        block = true;
        for ((channel, check), &doubts) in channels.iter().zip(replies).zip(&doubts) {
            let entries = streams.remove(&channel.names.stream).unwrap_or_default();
            let intact = !parse::<Vec<Value>>(check)?.is_empty();
            let caught_up = intact && entries.len() < COUNT;
            if intact {
                entries.into_iter().for_each(|entry| apply(channel, entry));
            } else {
                channel.set_current(None);
                start_over(channel, &connection).await?;
            }
            channel.doubts_settled.store(doubts, SeqCst);
            let cleared = clear_if_due(channel);
            channel.set_current((caught_up && cleared).then_some(sent + VOUCH));
            block &= caught_up;
        }
        if logged.take().is_some() {
            tracing::info!("following the invalidation stream again");
        }
    }
}

/// `XREAD` passes over trimming, flushes and eviction without a sign, so after it comes a check
/// that each entry that it started from still exists.
fn read_and_check(channels: &[Arc<Channel>], block: bool) -> Pipeline {
    let streams: Vec<_> = channels.iter().map(|channel| &channel.names.stream[..]).collect();
    let cursors: Vec<_> = channels.iter().filter_map(|channel| channel.position.lock().cursor.clone()).collect();
    let mut pipeline = Pipeline::new();
    pipeline.cmd("XREAD").arg("COUNT").arg(COUNT).arg(block.then_some(("BLOCK", BLOCK.as_millis() as u64)));
    pipeline.arg("STREAMS").arg(&streams).arg(&cursors);
    for (stream, cursor) in streams.iter().zip(&cursors) {
        pipeline.cmd("XRANGE").arg(stream).arg(cursor).arg(cursor);
    }
    pipeline
}

fn streams(reply: Value) -> Result<HashMap<Bytes, Vec<Entry>>, StoreError> {
    let stream = |stream| {
        let (name, entries): (_, Vec<Value>) = parse(stream)?;
        Ok((name, entries.into_iter().map(parse).collect::<Result<_, _>>()?))
    };
    parse::<Vec<Value>>(reply)?.into_iter().map(stream).collect()
}

fn apply(channel: &Channel, (id, fields): Entry) {
    if let Some(event) = Event::read(fields, &channel.id) {
        channel.forget(&event);
        channel.received.increment();
    }
    channel.position.lock().cursor = Some(id);
}

/// Moves to the oldest entry, at the start or because the cursor's entry is gone.
async fn start_over(channel: &Channel, connection: &Connection) -> Result<(), StoreError> {
    let first: Entry = connection.ask(&first_entry(&channel.names.stream)).await?;
    let mut position = channel.position.lock();
    let missed = mem::take(&mut position.missed);
    match &position.cursor {
        // Trimming takes the oldest first, so only a rollback loses an entry and keeps an older one.
        Some(cursor) if rank(&first.0) < rank(cursor) => {
            channel.gaps.increment();
            channel.on_rollback();
        }
        None if !missed => {}
        _ => {
            channel.gaps.increment();
            tracing::info!(keyspace = channel.keyspace, "invalidations may have been missed; clearing local caches");
            position.clear_by.get_or_insert(Time::now() + PROBING + channel.client.context.settings.ramp);
        }
    }
    drop(position);
    apply(channel, first);
    Ok(())
}

/// Makes the local clear that a gap calls for, and says whether none is owed any more.
///
/// It waits out the breaker's ramp. The hottest keys are the first to miss afterwards: they should
/// take leases and refill Redis, and not go round it to the origin from every instance.
fn clear_if_due(channel: &Channel) -> bool {
    let mut position = channel.position.lock();
    let due = |by: &mut Time| *by <= Time::now() || channel.client.state() == CircuitState::Closed;
    if position.clear_by.take_if(due).is_some() {
        channel.forget(&Event::Clear);
    }
    position.clear_by.is_none()
}
