//! Opens connections, and cuts what arrives on them into replies.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use pith_protocol::frame::{Frame, HEADER_LEN, MAX_REPLY};
use pith_protocol::{ErrorCode, Hello, NodeInfo, Reply, Request};
use pith_settings::tls::explain_handshake;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::codec::{Decoder, FramedRead};

use crate::address::NodeAddress;
use crate::config::Config;
use crate::error::Error;
use crate::transport::Stream;

const READ_BUFFER: usize = 32 << 10;

/// A node that says nothing for this long is given a new connection.
const PATIENCE: Duration = Duration::from_secs(2);

/// One node, and how to be let in.
#[derive(Clone)]
pub struct Endpoint {
    pub address: NodeAddress,
    /// What its certificate must name.
    pub host: ServerName<'static>,
    pub config: Arc<Config>,
}

/// A connection whose handshake is done.
pub struct Wire {
    pub frames: FramedRead<Box<dyn Stream>, Codec>,
    pub node: NodeAddress,
}

/// What a node says when a connection opens.
pub struct Greeting {
    pub shards: u16,
    pub info: NodeInfo<String>,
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

    /// Fails with a timeout if `work` takes longer than `limit`.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        timeout(limit, work).await.unwrap_or_else(|_| Err(Error::timeout(&self.address)))
    }

    /// Connects to a shard's core.
    pub async fn open(&self, shard: u16) -> Result<(Wire, Greeting), Error> {
        let node = &self.address;
        let opening = async {
            let token = self.config.current_token().await.unwrap_or_default();
            let mut wire = self.dial().await.map_err(|error| Error::unreachable(node, error))?;
            let welcome =
                wire.ask(Request::Hello(Hello { shard, token: token.as_bytes() })).await?;
            let Reply::Welcome { shards: shards @ 1.., .. } = welcome.reply(node)? else {
                return Err(Error::unexpected_reply(node));
            };
            match wire.ask(Request::Describe).await?.reply(node) {
                Ok(Reply::Node(info)) => Ok((wire, Greeting { shards, info: info.to_buf() })),
                Err(Error::Server { code: ErrorCode::UnknownOpcode, .. }) => {
                    Err(Error::unreachable(
                        node,
                        "it is older than this client; upgrade the nodes first",
                    ))
                }
                other => Err(other.err().unwrap_or_else(|| Error::unexpected_reply(node))),
            }
        };
        self.within(self.patience(), opening).await
    }

    async fn dial(&self) -> io::Result<Wire> {
        let tls = self.config.current_tls().await;
        let mut stream = (self.config.dialer)(self.address.clone()).await?;
        if let Some(tls) = tls {
            let name = self.config.tls_name.as_ref().unwrap_or(&self.host).clone();
            let connecting = Box::pin(TlsConnector::from(tls).connect(name, stream));
            stream = Box::new(connecting.await.map_err(explain_handshake)?);
        }
        let frames = FramedRead::with_capacity(stream, Codec, READ_BUFFER);
        Ok(Wire { frames, node: self.address.clone() })
    }
}

impl Wire {
    /// Sends one request, and waits for its reply.
    pub async fn ask(&mut self, request: Request<'_>) -> Result<Received, Error> {
        let mut bytes = Vec::new();
        request.write(1, &mut bytes);
        let stream = self.frames.get_mut();
        let sent = async { stream.write_all(&bytes).await.and(stream.flush().await) };
        sent.await.map_err(|error| Error::unreachable(&self.node, error))?;
        let next = self.frames.next().await;
        self.check(next)
    }

    /// Turns the end of the stream, and its errors, into the client's.
    pub fn check(&self, next: Option<io::Result<Received>>) -> Result<Received, Error> {
        let next = next.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
        next.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Error::unreachable(&self.node, "it closed the connection")
            }
            io::ErrorKind::InvalidData => Error::protocol(&self.node, error),
            _ => Error::unreachable(&self.node, error),
        })
    }
}

impl Received {
    /// The reply, unless it is an error or a refusal.
    #[inline(always)]
    pub fn reply(&self, node: &NodeAddress) -> Result<Reply<'_>, Error> {
        match Reply::read(&Frame { opcode: self.opcode, id: self.id, body: &self.body }) {
            Ok(Reply::Error { code, text }) => {
                Err(Error::Server { node: node.clone(), code, text: text.into() })
            }
            Ok(Reply::Refused(refusal)) => Err(refusal.into()),
            Ok(reply) => Ok(reply),
            Err(error) => Err(Error::protocol(node, error)),
        }
    }

    /// Checks that the reply is a plain Done.
    pub fn done(&self, node: &NodeAddress) -> Result<(), Error> {
        match self.reply(node)? {
            Reply::Done => Ok(()),
            _ => Err(Error::unexpected_reply(node)),
        }
    }

    /// The body's last `len` bytes, which is where replies have their messages.
    #[inline]
    pub fn into_tail(mut self, len: usize) -> Bytes {
        self.body.advance(self.body.len() - len);
        self.body
    }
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
