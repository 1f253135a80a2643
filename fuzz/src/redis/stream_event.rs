use std::collections::HashMap;

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;

use super::event::{Entry, Event, Notice, key_of, rank};
use super::format::Namespace;
use super::key::Key;

const READER: &str = "00000000000000aa";

#[derive(Arbitrary, Debug)]
enum Input<'a> {
    /// An entry as it comes over the wire.
    Reply(&'a [u8]),
    /// What another instance publishes.
    Published(Key),
    /// The same with other bytes for the key, as from a build whose key type differs.
    Foreign(Key, &'a [u8]),
}

/// An event names the key that was sent or is a clear. It is never lost, and never names another key.
pub fn stream_event(data: &[u8]) {
    let names = Namespace::new::<()>("", "items");
    let receive = |key: &Key, packed: Vec<u8>| {
        let notice = Notice { key: names.name(key).unwrap().text, packed: packed.into() };
        let args = Event::Key(notice).publish(&names.stream, 1, "bb").0;
        let fields = [("from", "bb".into()), ("key", args[1].clone()), ("packed", args[2].clone())];
        let fields = fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        key_of::<Key>(&names, &Event::read(fields, READER).expect("another's event is never skipped"))
    };
    match Input::arbitrary_take_rest(Unstructured::new(data)) {
        Ok(Input::Published(key)) => assert_eq!(receive(&key, rmp_serde::to_vec_named(&key).unwrap()), Some(key)),
        Ok(Input::Foreign(key, packed)) => assert!(receive(&key, packed.to_vec()).is_none_or(|read| read == key)),
        Ok(Input::Reply(bytes)) => {
            let Ok(reply) = redis::parse_redis_value(bytes) else { return };
            let Ok((id, fields)) = redis::from_redis_value::<Entry>(reply) else { return };
            rank(&id);
            let is_news = !fields.contains_key("start") && fields.get("from").is_none_or(|from| from != READER);
            let event = Event::read(fields, READER);
            assert_eq!(event.is_some(), is_news);
            event.and_then(|event| key_of::<Key>(&names, &event));
        }
        Err(_) => {}
    }
}
