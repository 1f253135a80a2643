//! A server whose answers the caller scripts, and a client for it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BufMut;
use futures::future::BoxFuture;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::sync::watch;
use tonic::body::Body;
use tonic::codec::{Codec, EncodeBuf, Encoder};
use tonic::server::NamedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use tonic_prost::{ProstCodec, ProstDecoder};
use tower::{Service, service_fn};
use tower_levee::grpc::{GrpcCacheLayer, GrpcKey};
use tower_levee::http::StoredResponse;
use tower_levee::{Error, Keyspace, LocalHotCacheLayer};

pub const GET: &str = "/test.Shop/Get";
pub const FIND: &str = "/test.Shop/Find";
pub const UNLISTED: &str = "/test.Shop/Put";
pub const TTL: Duration = Duration::from_secs(600);

#[derive(Clone, Message)]
pub struct Query {
    #[prost(string, tag = "1")]
    pub script: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub filters: BTreeMap<String, String>,
}

pub fn query(script: &str) -> Vec<u8> {
    Query { script: script.into(), ..Query::default() }.encode_to_vec()
}

pub struct Answers {
    pub keyspace: Keyspace<GrpcKey, StoredResponse>,
    pub local: LocalHotCacheLayer<GrpcKey, StoredResponse>,
}

impl Answers {
    pub fn new() -> Self {
        let keyspace = Keyspace::new("answers").load_timeout(Duration::from_secs(60));
        Self { local: LocalHotCacheLayer::new(&keyspace, TTL), keyspace }
    }

    pub fn layer(&self) -> GrpcCacheLayer {
        GrpcCacheLayer::new(&self.keyspace, self.local.clone(), [GET, FIND])
    }
}

/// Answers each call with its number, unless the query's script says otherwise.
#[derive(Clone)]
pub struct Shop {
    calls: Arc<AtomicU64>,
    /// Calls wait while it is false.
    pub open: watch::Sender<bool>,
}

impl Shop {
    pub fn new() -> Self {
        Self { calls: Arc::default(), open: watch::Sender::new(true) }
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(SeqCst)
    }

    async fn answer(self, request: http::Request<Body>) -> http::Response<Body> {
        let call = self.calls.fetch_add(1, SeqCst) + 1;
        self.open.subscribe().wait_for(|open| *open).await.unwrap();
        let mut script = String::new();
        let method = service_fn(|request: Request<Query>| {
            script = request.into_inner().script;
            std::future::ready(match &*script {
                "status 14 in the headers" => Err(Status::unavailable("down")),
                "absent" => Err(Error::not_found().into()),
                "origin error" => Err(Error::new(io::Error::other("password=hunter2")).into()),
                "panic" => panic!("password=hunter2"),
                _ => Ok(Response::new(call)),
            })
        });
        let mut response = tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await;
        let trailers: &[_] = match &*script {
            "status 13 in the trailers" => &[("grpc-status", "13")],
            "no status" => &[],
            "trailers" => &[("grpc-status", "0"), ("x-cost", "7")],
            "late cookie" => &[("grpc-status", "0"), ("set-cookie", "a=b")],
            "late private" => &[("grpc-status", "0"), ("cache-control", "private")],
            "cookie" => {
                response.headers_mut().insert("set-cookie", "a=b".parse().unwrap());
                return response;
            }
            "vary" => {
                response.headers_mut().insert("vary", "x-language".parse().unwrap());
                return response;
            }
            _ => return response,
        };
        let trailers: HeaderMap =
            trailers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let (head, body) = response.into_parts();
        let data = Full::new(body.collect().await.unwrap().to_bytes());
        // Late, as after slow work.
        let trailers = async {
            tokio::task::yield_now().await;
            (!trailers.is_empty()).then_some(Ok(trailers))
        };
        http::Response::from_parts(head, Body::new(data.with_trailers(trailers)))
    }
}

impl NamedService for Shop {
    const NAME: &str = "test.Shop";
}

impl Service<http::Request<Body>> for Shop {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let answer = self.clone().answer(request);
        Box::pin(async { Ok(answer.await) })
    }
}

/// Serves a new shop behind `RespondLayer` and these layers, and gives it with a client.
macro_rules! serve {
    ($($layer:expr),*) => {{
        let shop = $crate::server::Shop::new();
        let incoming = tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let client = $crate::server::Client(format!("http://{}", incoming.local_addr().unwrap()));
        let layers = tower::ServiceBuilder::new().layer(tower_levee::http::RespondLayer::grpc())$(.layer($layer))*;
        let server = tonic::transport::Server::builder().layer(layers).add_service(shop.clone());
        tokio::spawn(server.serve_with_incoming(incoming.with_nodelay(Some(true))));
        (shop, client)
    }};
}
pub(crate) use serve;

/// Each call has a connection of its own.
pub struct Client(pub String);

impl Client {
    pub async fn call(
        &self,
        method: &'static str,
        message: Vec<u8>,
        metadata: &[(&'static str, &str)],
    ) -> Result<Response<u64>, Status> {
        let mut client =
            tonic::client::Grpc::new(Channel::from_shared(self.0.clone()).unwrap().connect().await.unwrap());
        let mut request = Request::new(message);
        for (name, value) in metadata {
            request.metadata_mut().append(*name, value.parse().unwrap());
        }
        client.ready().await.unwrap();
        client.unary(request, http::uri::PathAndQuery::from_static(method), Encoded).await
    }

    /// The number of the call that answered.
    pub async fn number(&self, method: &'static str, message: Vec<u8>, metadata: &[(&'static str, &str)]) -> u64 {
        self.call(method, message, metadata).await.unwrap().into_inner()
    }

    pub async fn code(&self, script: &str) -> tonic::Code {
        self.call(GET, query(script), &[]).await.map_or_else(|status| status.code(), |_| tonic::Code::Ok)
    }
}

/// Sends a message that is already encoded, so that a test chooses its bytes.
struct Encoded;

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = u64;
    type Encoder = Self;
    type Decoder = ProstDecoder<u64>;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::default()
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}
