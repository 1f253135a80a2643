//! The entries of a keyspace's stream.

use std::collections::HashMap;

use bytes::Bytes;
use redis::{Cmd, cmd};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::caught;
use crate::redis::client::{Request, each_key};
use crate::redis::format::Namespace;

/// A script whose first write is a deletion, even of nothing, may go on writing at `maxmemory`, where a
/// lost invalidation would cost more than the bytes. Unlike the `allow-oom` flag, fakeredis takes this too.
const PUBLISH: &str = each_key!(for
    "if i==1 then redis.pcall('XDEL',key,'0-1') end \
     local capacity,sender=a:match('(%d+) (%x+)') \
     if b=='' then reply=redis.pcall('XADD',key,'MAXLEN','~',capacity,'*','from',sender,'clear',1) \
     else reply=redis.pcall('XADD',key,'MAXLEN','~',capacity,'*','from',sender,'key',b,'packed',c) end");

/// A follower needs an entry to start from, whose loss it can notice.
const FIRST_ENTRY: &str = "if redis.call('XLEN',KEYS[1])==0 then \
    redis.call('XDEL',KEYS[1],'0-1') redis.call('XADD',KEYS[1],'*','start',1) end \
    return redis.call('XRANGE',KEYS[1],'-','+','COUNT',1)[1]";

/// About what the tables that hold an event add to its size.
const OVERHEAD: usize = 256;

/// One invalidation.
#[derive(Clone)]
pub(super) enum Event {
    Key(Notice),
    Clear,
}

/// An invalidated key.
#[derive(Clone)]
pub(super) struct Notice {
    /// Its name in Redis.
    pub(super) key: Bytes,
    /// The key itself, in MessagePack.
    pub(super) packed: Bytes,
}

/// An entry as Redis gives it: its id, and its fields.
pub(super) type Entry = (String, HashMap<String, Bytes>);

impl Event {
    /// About how much memory it takes to hold.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Key(notice) => notice.weight(),
            Self::Clear => OVERHEAD,
        }
    }

    pub(super) fn publish(&self, stream: &Bytes, capacity: u64, sender: &str) -> Request {
        let (key, packed) = match self {
            Self::Key(notice) => (notice.key.clone(), notice.packed.clone()),
            Self::Clear => Default::default(),
        };
        Request::script(PUBLISH, stream.clone(), [format!("{capacity} {sender}").into(), key, packed]).overtaking()
    }

    /// `None` for the start marker and for the reader's own events. What it does not understand is a clear.
    pub(super) fn read(mut fields: HashMap<String, Bytes>, reader: &str) -> Option<Self> {
        if fields.contains_key("start") || fields.get("from").is_some_and(|sender| sender == reader) {
            return None;
        }
        let notice = fields.remove("key").zip(fields.remove("packed"));
        Some(notice.map_or(Self::Clear, |(key, packed)| Self::Key(Notice { key, packed })))
    }
}

impl Notice {
    pub(super) fn weight(&self) -> usize {
        OVERHEAD + self.key.len() + self.packed.len()
    }
}

/// Gives the stream's oldest [`Entry`], making the stream if need be.
pub(super) fn first_entry(stream: &[u8]) -> Cmd {
    cmd("EVAL").arg(FIRST_ENTRY).arg(1).arg(stream).take()
}

/// The order of entry ids.
pub(super) fn rank(id: &str) -> Option<(u64, u64)> {
    let (millis, sequence) = id.split_once('-')?;
    Some((millis.parse().ok()?, sequence.parse().ok()?))
}

/// `None` for a clear, and for a key that does not come back as it was sent: its type may have changed.
pub(super) fn key_of<K: Serialize + DeserializeOwned + Eq>(names: &Namespace, event: &Event) -> Option<K> {
    let Event::Key(notice) = event else { return None };
    let key = caught(|| rmp_serde::from_slice(&notice.packed)).ok()?.ok()?;
    (names.name(&key)?.text == notice.key).then_some(key)
}
