//! The layers on HTTP routes.

mod body;
mod conditional;
pub(crate) mod directives;
mod fetch;
pub(crate) mod fields;
mod future;
mod key;
mod layer;
pub(crate) mod origin;
mod policy;
mod respond;
mod service;
pub(crate) mod sharing;
mod write;

pub use self::body::ResponseBody;
pub use self::fields::remove_hop_by_hop;
pub use self::future::ResponseFuture;
pub use self::key::UriKey;
pub use self::layer::HttpCacheLayer;
pub use self::origin::HttpService;
pub use self::respond::{Respond, RespondFuture, RespondLayer};
pub use self::service::HttpCache;
pub use self::sharing::{Forward, Keyed, KeyedLayer, ResponseStats, StoredResponse};
