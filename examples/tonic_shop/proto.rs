//! What `tonic-prost-build` would generate from `shop.proto`, written out so that no `protoc` is needed.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use prost::Message;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::{Service, service_fn};

use crate::shop::Shop;

pub const GET_ITEM: &str = "/shop.Shop/GetItem";
pub const GET_QUOTE: &str = "/shop.Shop/GetQuote";
pub const SET_PRICE: &str = "/shop.Shop/SetPrice";

#[derive(Clone, Message)]
pub struct ItemId {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

#[derive(Clone, Message)]
pub struct Item {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub cents: u64,
}

#[derive(Clone, Message)]
pub struct Order {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub quantity: u64,
}

#[derive(Clone, Message)]
pub struct Quote {
    #[prost(uint64, tag = "1")]
    pub cents: u64,
}

impl NamedService for Shop {
    const NAME: &str = "shop.Shop";
}

impl Service<http::Request<Body>> for Shop {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let shop = self.clone();
        Box::pin(async move {
            Ok(match request.uri().path() {
                GET_ITEM => serve(request, |id| shop.get_item(id)).await,
                GET_QUOTE => serve(request, |order| shop.get_quote(order)).await,
                SET_PRICE => serve(request, |item| shop.set_price(item)).await,
                _ => Status::unimplemented("no such method").into_http(),
            })
        })
    }
}

async fn serve<In, Out, F>(request: http::Request<Body>, method: impl Fn(In) -> F) -> http::Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Out, Status>>,
{
    let method = service_fn(|request: Request<In>| {
        let answer = method(request.into_inner());
        async { answer.await.map(Response::new) }
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await
}

pub async fn call<Out>(channel: &Channel, method: &'static str, message: impl Message + 'static) -> Result<Out, Status>
where
    Out: Message + Default + 'static,
{
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let method = http::uri::PathAndQuery::from_static(method);
    Ok(client.unary(Request::new(message), method, ProstCodec::default()).await?.into_inner())
}
