//! One socket to one server.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{self, Poll};
use std::time::Duration;

use pin_project::pin_project;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, Pipeline, Value};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Context;
use super::driver::Driver;
use crate::redis::StoreError;

/// Dropping it closes the socket, whatever is in flight.
pub(in crate::redis) struct Connection {
    multiplexed: MultiplexedConnection,
    driver: Driver,
    traffic: Arc<AtomicU64>,
    context: Arc<Context>,
    /// Where it leads.
    pub(super) address: ConnectionAddr,
}

impl Connection {
    /// Connects and logs in.
    pub(super) async fn open(context: &Arc<Context>, server: &ConnectionInfo) -> Result<Self, StoreError> {
        let opened = context.within(context.patience() * 2, async {
            match server.addr() {
                ConnectionAddr::Tcp(host, port) => Self::over(tcp(host, *port).await?, context, server).await,
                ConnectionAddr::TcpTls { host, port, .. } => {
                    let name = ServerName::try_from(host.clone()).map_err(StoreError::new)?;
                    let tls = context.settings.tls.connector().await?.connect(name, tcp(host, *port).await?).await;
                    let tls = tls.map_err(|error| StoreError::new(format_args!("TLS failed: {error}")))?;
                    Self::over(tls, context, server).await
                }
                #[cfg(unix)]
                ConnectionAddr::Unix(path) => {
                    let socket = tokio::net::UnixStream::connect(path).await.map_err(StoreError::new)?;
                    Self::over(socket, context, server).await
                }
                _ => Err(StoreError::new("this kind of address is not supported")),
            }
        });
        opened.await.map_err(|error| StoreError::new(format_args!("cannot connect to {}: {error}", server.addr())))
    }

    async fn over<S>(socket: S, context: &Arc<Context>, server: &ConnectionInfo) -> Result<Self, StoreError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let traffic = Arc::default();
        let socket = Metered { socket, traffic: Arc::clone(&traffic) };
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(server.redis_settings(), socket, config).await;
        let (multiplexed, driver) = opened.map_err(StoreError::new)?;
        let (context, address) = (context.clone(), server.addr().clone());
        Ok(Self { multiplexed, driver: Driver::new(driver), traffic, context, address })
    }

    /// One reply for each command, errors among them. The first poll queues them. It has no deadline,
    /// and must run inside [`drive`](Self::drive).
    pub(super) fn exchange(&self, pipeline: Pipeline) -> impl Future<Output = Result<Vec<Value>, StoreError>> + use<> {
        let mut multiplexed = self.multiplexed.clone();
        async move {
            let replies = multiplexed.send_packed_commands(&pipeline, 0, pipeline.len()).await;
            replies.map_err(|error| StoreError::new(format_args!("the connection to Redis broke: {error}")))
        }
    }

    /// Like [`exchange`](Self::exchange), with a deadline that allows for the server to block for `blocking`.
    pub(in crate::redis) async fn ask_all(
        &self,
        pipeline: Pipeline,
        blocking: Duration,
    ) -> Result<Vec<Value>, StoreError> {
        self.drive(self.context.within(blocking + self.context.patience(), self.exchange(pipeline))).await
    }

    pub(in crate::redis) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let mut pipeline = Pipeline::new();
        pipeline.add_command(command.clone());
        parse(self.ask_all(pipeline, Duration::ZERO).await?.pop().unwrap_or_default())
    }

    /// The bytes sent and received since the last call.
    pub(super) fn take_traffic(&self) -> u64 {
        self.traffic.swap(0, Relaxed)
    }

    /// Moves bytes for as long as `work` runs.
    pub(super) async fn drive<T>(&self, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        self.driver.alongside(work).await.unwrap_or_else(|| Err(StoreError::new("Redis closed the connection")))
    }

    /// Fails unless the answer to `HELLO` is that of a primary of the expected kind.
    pub(super) fn check_role(&self, hello: Value, clustered: bool) -> Result<(), StoreError> {
        // A proxy may not know the command.
        let hello: HashMap<String, Value> = parse(hello).unwrap_or_default();
        let field = |name| hello.get(name).and_then(|value| String::from_redis_value_ref(value).ok());
        let problem = match (field("mode").as_deref(), field("role").as_deref()) {
            (Some("sentinel"), _) => "a Sentinel: use RedisStore::sentinel",
            (Some("cluster"), _) if !clustered => "a Cluster node: use RedisStore::cluster",
            (_, Some("replica")) => "a replica, and only a primary is used",
            _ => return Ok(()),
        };
        Err(StoreError::new(format_args!("{} is {problem}", self.address)))
    }
}

pub(in crate::redis) fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    match reply {
        Value::ServerError(error) => Err(StoreError::refused(&error)),
        // The parser's own message would quote the reply.
        reply => T::from_redis_value(reply).map_err(|_| StoreError::new("Redis gave a reply of an unexpected shape")),
    }
}

async fn tcp(host: &str, port: u16) -> Result<TcpStream, StoreError> {
    let socket = TcpStream::connect((host, port)).await.map_err(StoreError::new)?;
    socket.set_nodelay(true).map_err(StoreError::new)?;
    Ok(socket)
}

/// Counts bytes, which tells a large transfer from a stall.
#[pin_project]
struct Metered<S> {
    #[pin]
    socket: S,
    traffic: Arc<AtomicU64>,
}

impl<S: AsyncRead> AsyncRead for Metered<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut task::Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, before) = (self.project(), buffer.filled().len());
        this.socket.poll_read(cx, buffer).map_ok(|()| {
            this.traffic.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        })
    }
}

impl<S: AsyncWrite> AsyncWrite for Metered<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut task::Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.project();
        this.socket.poll_write(cx, bytes).map_ok(|written| {
            this.traffic.fetch_add(written as u64, Relaxed);
            written
        })
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.project().socket.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.project().socket.poll_shutdown(cx)
    }
}
