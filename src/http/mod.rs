//! The layers on HTTP routes.

mod respond;

pub use self::respond::{Respond, RespondFuture, RespondLayer};
