//! The native protocol's listener, and its handshake.

mod jobs;
mod session;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pith_protocol::frame::{Frame, FrameError, MAX_HELLO};
use pith_protocol::{ErrorCode, Reply, Request};
pub use session::wake;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use crate::access::{self, HANDSHAKE_DEADLINE, Secrets};
use crate::node::Node;
use crate::options::Options;
use crate::{connection, listener};

/// What TLS may hold of a connection's replies. The rest waits where it is counted.
const TLS_BUFFER: usize = 16 << 10;

pub struct Listener {
    socket: TcpListener,
    tokens: Arc<Secrets>,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(options: &Options) -> anyhow::Result<Self> {
        let tokens = Secrets::read(options.token_file.as_deref())?;
        let tls = access::tls_acceptor(options.tls_cert.as_deref(), options.tls_key.as_deref())?;
        let guard = |address| tokens.guard(address, "--token-file", options.trusted_network);
        Ok(Self { socket: listener::bind_tcp(&options.listen, guard).await?, tokens, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn tokens(&self) -> Arc<Secrets> {
        Arc::clone(&self.tokens)
    }

    pub async fn serve(self, node: Arc<Node>) {
        loop {
            let (socket, peer) = listener::accept(|| self.socket.accept()).await;
            let Some(permit) = node.admit() else {
                turn_away(socket, self.tls.is_none());
                continue;
            };
            let door = Door { node: Arc::clone(&node), tokens: self.tokens(), permit };
            let entered = timeout(HANDSHAKE_DEADLINE, door.enter(socket, self.tls.clone()));
            tokio::spawn(async move {
                if let Err(error) = entered.await.unwrap_or_else(|late| Err(late.into())) {
                    debug!(%peer, %error, "no handshake");
                }
            });
        }
    }
}

/// Says why, if that takes neither a wait nor a TLS handshake.
fn turn_away(socket: TcpStream, is_plain: bool) {
    let mut reply = Vec::new();
    Reply::error(
        ErrorCode::Overloaded,
        "the server has as many connections as --max-connections allows",
    )
    .write(0, &mut reply);
    if is_plain && let Ok(mut socket) = socket.into_std() {
        let _ = io::Write::write(&mut socket, &reply);
    }
}

/// A connection that has yet to prove itself.
struct Door {
    node: Arc<Node>,
    tokens: Arc<Secrets>,
    permit: OwnedSemaphorePermit,
}

impl Door {
    async fn enter(self, socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<()> {
        listener::tune(&socket)?;
        let Some(tls) = tls else { return self.greet(socket, |socket| socket).await };
        let stream =
            Box::pin(tls.accept_with(socket, |session| session.set_buffer_limit(Some(TLS_BUFFER))))
                .await?;
        self.greet(Box::new(stream), |stream| stream.get_mut().0).await
    }

    /// Answers the hello, and hands the stream to the core that it asks for.
    async fn greet<S>(
        self,
        mut stream: S,
        socket_of: fn(&mut S) -> &mut TcpStream,
    ) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (id, reply) = self.answer(&read_first_frame(&mut stream).await?);
        let mut bytes = Vec::new();
        reply.write(id, &mut bytes);
        stream.write_all(&bytes).await?;
        stream.flush().await?;
        let Reply::Welcome { shard, .. } = reply else {
            connection::linger(&mut stream).await;
            return Err(io::Error::other(format!("{reply:?}")));
        };
        let permit = self.permit;
        self.node.post(shard.into(), move |core| {
            let core = Rc::clone(core);
            tokio::task::spawn_local(async move {
                let _permit = permit;
                if listener::adopt(socket_of(&mut stream)).is_ok() {
                    connection::serve(&core, stream, |id| session::Session::new(&core, id)).await;
                }
            });
        });
        Ok(())
    }

    fn answer(&self, bytes: &[u8]) -> (u32, Reply<'static>) {
        let frame = match Frame::peek(bytes, MAX_HELLO) {
            Ok(frame) => frame.expect("all of it has been read"),
            Err(error) => return (0, Reply::error(ErrorCode::BadFraming, error)),
        };
        let shards = self.node.shard_count() as u16;
        let reply = match Request::read(&frame) {
            Ok(Request::Hello(hello)) if self.tokens.accept(hello.token) => {
                Reply::Welcome { shards, shard: hello.shard % shards }
            }
            Ok(Request::Hello(_)) => {
                self.node.unauthorized.fetch_add(1, Relaxed);
                Reply::error(ErrorCode::Unauthorized, "the token is missing or wrong")
            }
            Ok(_) => Reply::error(ErrorCode::BadHandshake, "the first frame must be a hello"),
            Err(error @ FrameError::UnsupportedVersion { .. }) => {
                Reply::error(ErrorCode::UnsupportedVersion, error)
            }
            Err(error) => Reply::error(ErrorCode::BadHandshake, error),
        };
        (frame.id, reply)
    }
}

/// Reads one frame, or just its length if that is too long, and nothing of what follows.
async fn read_first_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    let mut bytes = length.to_be_bytes().to_vec();
    if Frame::peek(&bytes, MAX_HELLO).is_ok() {
        bytes.resize(4 + length as usize, 0);
        stream.read_exact(&mut bytes[4..]).await?;
    }
    Ok(bytes)
}
