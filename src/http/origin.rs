//! The service beneath an adapter.

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, Service};

use super::ResponseBody;
use crate::Error;
use crate::call::Call;

pub(crate) type Reply = Result<Response<ResponseBody>, Error>;

/// What the adapters wrap. Every `Clone + Send + Sync` service from `Request<B>` to a `Response`
/// with a body of `Bytes` is one, such as an axum route or tonic's routes.
#[diagnostic::on_unimplemented(
    note = "the service beneath must be `Clone + Send + Sync`, and answer `http::Response` with a body of `Bytes`"
)]
pub trait HttpService<B>: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn send(&self, request: Request<B>) -> BoxFuture<'static, Reply>;
}

impl<S, B, R> HttpService<B> for S
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
    R::Error: Into<BoxError>,
{
    fn send(&self, request: Request<B>) -> BoxFuture<'static, Reply> {
        Call::lazy(self.clone(), request).map_ok(|response| response.map(ResponseBody::passing)).boxed()
    }
}
