use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::format::{Name, Namespace};

/// Short, and mostly of the characters that the encoding uses, so that a collision is easy to find.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Text(String);

impl Arbitrary<'_> for Text {
    fn arbitrary(data: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        const PIECES: &[&str] =
            &[":", ",", "[", "]", "{", "}", "~", "+", "%", "%3A", " ", "\n", "\0", "*", "1", "é", "Unit", "levee"];
        let pieces = (0..data.int_in_range(0..=3)?).map(|_| data.choose(PIECES).copied());
        pieces.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Arbitrary, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Key {
    Unit,
    Number(i8, bool, char),
    Texts(Text, Text),
    Optional(Option<Text>, Option<Text>),
    Lists(Vec<Text>, Vec<(Text, Text)>),
    Nested(Vec<Vec<Option<Text>>>),
    Map(BTreeMap<Text, Text>),
    Pair(Box<Key>, Box<Key>),
    Untagged(Text, Untagged),
    Named {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        second: Option<Text>,
    },
}

#[derive(Arbitrary, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Untagged {
    Number(u8),
    Text(Text),
    Texts(Text, Text),
}

thread_local! {
    static SEEN: RefCell<HashMap<(Bytes, u32), (Text, Key)>> = RefCell::default();
}

/// No two keys, of one keyspace or of two, have the same name and mark in Redis.
pub fn key(data: &[u8]) {
    let Ok((keyspace, key)) = Unstructured::new(data).arbitrary::<(Text, Key)>() else { return };
    // As for a type whose untagged part goes unnoticed, so that each key must find its own.
    let names = Namespace::new::<()>("", &keyspace.0);
    let Name { text: name, mark } = names.name(&key).expect("every such key serialises");
    // A brace would choose its Cluster slot, or make it a stream's name.
    assert!(name.iter().all(|byte| *byte > b' ' && !b"{}".contains(byte)), "{name:?}");
    SEEN.with_borrow_mut(|seen| {
        if seen.len() > 500_000 {
            seen.clear();
        }
        let owner = (keyspace, key);
        assert_eq!(*seen.entry((name, mark)).or_insert_with(|| owner.clone()), owner);
    });
}
