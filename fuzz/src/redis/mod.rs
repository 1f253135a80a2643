//! What is read from Redis, and the names that it is kept under.

mod entry;
#[path = "../../../src/redis/invalidation/event.rs"]
mod event;
#[path = "../../../src/redis/format/mod.rs"]
mod format;
mod key;
mod stream_event;

pub use self::entry::entry;
pub use self::key::key;
pub use self::stream_event::stream_event;

/// Stands in for the client, and keeps the arguments of a script.
mod client {
    use bytes::Bytes;

    pub(super) struct Request(pub(super) Vec<Bytes>);

    impl Request {
        pub(super) fn script(_: &str, _: Bytes, args: impl Into<Vec<Bytes>>) -> Self {
            Self(args.into())
        }

        pub(super) fn overtaking(self) -> Self {
            self
        }
    }

    macro_rules! each_key {
        ($($script:tt)*) => {
            ""
        };
    }
    pub(super) use each_key;
}
