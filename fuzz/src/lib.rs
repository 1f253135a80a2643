//! Fuzzes the crate's parsers. They are private, so their files are compiled here a second time,
//! under the module names that they expect.

#![allow(dead_code, unused_imports, reason = "only the parsing parts of those files are used")]

pub mod http;
pub mod redis;

mod call {
    /// Unlike the crate's, this lets the fuzzer see a panic.
    pub(crate) fn caught<T>(run: impl FnOnce() -> T) -> Result<T, ()> {
        Ok(run())
    }
}
