//! A connection's bytes: over TCP or a Unix socket, with or without TLS.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// What TLS may hold of a connection's replies. The rest waits where it is counted.
const TLS_BUFFER: usize = 16 << 10;

/// How long a peer has to take the last words of a connection that is closing.
const LINGER: Duration = Duration::from_secs(1);

pub type Socket = Either<TcpStream, UnixStream>;
pub type Stream = Either<Socket, Box<TlsStream<Socket>>>;

/// Does the TLS handshake, if there is to be one.
pub async fn secure(socket: Socket, tls: Option<TlsAcceptor>) -> io::Result<Stream> {
    let Some(tls) = tls else { return Ok(Either::Left(socket)) };
    let handshake = tls.accept_with(socket, |session| session.set_buffer_limit(Some(TLS_BUFFER)));
    Ok(Either::Right(Box::new(Box::pin(handshake).await?)))
}

/// Moves a stream to the runtime of the calling thread.
pub fn adopt(stream: &mut Stream) -> io::Result<()> {
    let socket = match stream {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_mut().0,
    };
    match socket {
        Either::Left(tcp) => *tcp = TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())?,
        Either::Right(unix) => {
            *unix = UnixStream::from_std(unix.as_fd().try_clone_to_owned()?.into())?;
        }
    }
    Ok(())
}

/// Waits briefly for the peer to close too. Closing a socket with unread input resets it, which
/// could destroy the last reply on its way.
pub async fn linger(stream: &mut Stream) {
    let drain = async {
        stream.shutdown().await?;
        while stream.read(&mut [0; 256]).await? > 0 {}
        io::Result::Ok(())
    };
    let _ = tokio::time::timeout(LINGER, drain).await;
}
