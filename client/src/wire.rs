//! Opens connections, and cuts what arrives on them into replies.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use pith_protocol::frame::{Frame, HEADER_LEN, MAX_REPLY};
use pith_protocol::{Hello, Reply, Request};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::either::Either;

use crate::{Config, Error};

const READ_BUFFER: usize = 32 << 10;

/// A node that says nothing for this long is given a new connection.
const PATIENCE: Duration = Duration::from_secs(2);

/// One node, and how to be let in.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub host: ServerName<'static>,
    pub config: Arc<Config>,
}

/// A connection whose handshake is done.
pub struct Wire {
    pub frames: FramedRead<Either<TcpStream, Box<TlsStream<TcpStream>>>, Codec>,
    pub node: SocketAddr,
}

/// A frame from a server.
pub struct Received {
    opcode: u8,
    pub id: u32,
    pub body: Bytes,
}

pub struct Codec;

impl Endpoint {
    pub fn patience(&self) -> Duration {
        PATIENCE.max(self.config.deadline)
    }

    /// Connects to a shard's core. Also returns how many shards the node has.
    pub async fn open(&self, shard: u16) -> Result<(Wire, u16), Error> {
        let node = self.address;
        let opening = async {
            let mut wire = self.dial().await.map_err(|error| Error::unreachable(node, error))?;
            let token = self.config.current_token().await.unwrap_or_default();
            let token = token.as_bytes();
            match wire.ask(Request::Hello(Hello { shard, token })).await?.reply(node)? {
                Reply::Welcome { shards: shards @ 1.., .. } => Ok((wire, shards)),
                _ => Err(unexpected(node)),
            }
        };
        timeout(self.patience(), opening).await.unwrap_or(Err(Error::Timeout { node }))
    }

    async fn dial(&self) -> io::Result<Wire> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let stream = match &self.config.tls {
            None => Either::Left(socket),
            Some(tls) => {
                let name = self.config.tls_name.as_ref().unwrap_or(&self.host).clone();
                let connecting =
                    Box::pin(TlsConnector::from(Arc::clone(tls)).connect(name, socket));
                Either::Right(Box::new(connecting.await.map_err(explain_tls_failure)?))
            }
        };
        Ok(Wire {
            frames: FramedRead::with_capacity(stream, Codec, READ_BUFFER),
            node: self.address,
        })
    }
}

impl Wire {
    /// Sends one request, and waits for its reply.
    pub async fn ask(&mut self, request: Request<'_>) -> Result<Received, Error> {
        let mut bytes = Vec::new();
        request.write(0, &mut bytes);
        let stream = self.frames.get_mut();
        let sent = async { stream.write_all(&bytes).await.and(stream.flush().await) };
        sent.await.map_err(|error| Error::unreachable(self.node, error))?;
        let next = self.frames.next().await;
        self.check(next)
    }

    /// Turns the end of the stream, and its errors, into the client's.
    pub fn check(&self, next: Option<io::Result<Received>>) -> Result<Received, Error> {
        next.ok_or_else(|| Error::unreachable(self.node, "it closed the connection"))?.map_err(
            |error| match error.kind() {
                io::ErrorKind::InvalidData => Error::protocol(self.node, error),
                _ => Error::unreachable(self.node, error),
            },
        )
    }
}

impl Received {
    /// The reply, unless it is an error or a refusal.
    #[inline(always)]
    pub fn reply(&self, node: SocketAddr) -> Result<Reply<'_>, Error> {
        match Reply::read(&Frame { opcode: self.opcode, id: self.id, body: &self.body }) {
            Ok(Reply::Error { code, text }) => Err(Error::Server { node, code, text: text.into() }),
            Ok(Reply::Refused(refusal)) => Err(refusal.into()),
            Ok(reply) => Ok(reply),
            Err(error) => Err(Error::protocol(node, error)),
        }
    }

    /// The body's last `len` bytes, which is where replies have their messages.
    #[inline]
    pub fn into_tail(mut self, len: usize) -> Bytes {
        self.body.advance(self.body.len() - len);
        self.body
    }
}

pub fn unexpected(node: SocketAddr) -> Error {
    Error::protocol(node, "its reply does not fit the request")
}

impl Decoder for Codec {
    type Item = Received;
    type Error = io::Error;

    #[inline]
    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Received>> {
        let peeked = Frame::peek(input, MAX_REPLY)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let Some(Frame { opcode, id, body }) = peeked else {
            // Otherwise the next read would be as small as what is left of the buffer.
            input.reserve(READ_BUFFER / 2);
            return Ok(None);
        };
        let len = body.len();
        input.advance(HEADER_LEN);
        // An empty share of the buffer would still cost two atomic operations.
        let body = if len == 0 { Bytes::new() } else { input.split_to(len).freeze() };
        Ok(Some(Received { opcode, id, body }))
    }
}

fn explain_tls_failure(error: io::Error) -> io::Error {
    let hint = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(tokio_rustls::rustls::Error::InvalidMessage(_)) => ", and the node may not use it",
        _ => "",
    };
    io::Error::other(format!("TLS failed{hint}: {error}"))
}
