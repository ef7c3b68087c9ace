//! What every listener does with sockets before a core serves them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tracing::warn;

/// Keeps the kernel from holding megabytes for each peer that does not read.
const UNSENT_BYTES: u32 = 128 << 10;

/// Enough for a whole fleet that connects at once.
const PENDING_CONNECTIONS: u32 = 4096;

/// `check` may refuse the address before it is bound.
pub async fn bind_tcp(
    address: &str,
    check: impl FnOnce(SocketAddr) -> anyhow::Result<()>,
) -> anyhow::Result<TcpListener> {
    let context = || format!("cannot listen on {address:?}");
    let address = lookup_host(address)
        .await
        .context("give HOST:PORT")
        .with_context(context)?
        .next()
        .with_context(context)?;
    check(address)?;
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(PENDING_CONNECTIONS)
    };
    listen().with_context(context)
}

/// The next connection. Errors, such as running out of file descriptors, only make it wait.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    let mut has_warned = false;
    loop {
        match attempt().await {
            Ok(accepted) => return accepted,
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                warn!(%error, "cannot accept a connection")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// Sets a new connection up for short replies, and for noticing a peer that has vanished.
pub fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(Duration::from_secs(60))
            .with_interval(Duration::from_secs(10)),
    )
}

/// Moves a socket to the runtime of the calling thread, wherever it stands inside a TLS stream.
pub fn adopt(socket: &mut TcpStream) -> io::Result<()> {
    *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
    Ok(())
}
