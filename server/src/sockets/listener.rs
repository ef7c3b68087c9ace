//! Binds a TCP or Unix socket, and accepts its connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use pith_resp::SocketFile;
use pith_settings::parse;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::warn;

use super::stream::Socket;

/// Keeps the kernel from holding megabytes for each peer that does not read.
const UNSENT_BYTES: u32 = 128 << 10;

/// Enough for a whole fleet that connects at once.
const PENDING_CONNECTIONS: u32 = 4096;

pub enum Listener {
    Tcp(TcpListener),
    Unix(SocketFile),
}

impl Listener {
    pub async fn bind(address: &parse::Socket) -> anyhow::Result<Self> {
        let bound = match address {
            parse::Socket::Ip(address) => bind_tcp(*address).map(Self::Tcp),
            parse::Socket::Unix(path) => SocketFile::bind(path).await.map(Self::Unix),
        };
        bound.with_context(|| format!("cannot listen on {:?}", address.to_string()))
    }

    /// With the port that was chosen.
    pub fn address(&self) -> io::Result<String> {
        match self {
            Self::Tcp(listener) => Ok(listener.local_addr()?.to_string()),
            Self::Unix(file) => Ok(file.path.display().to_string()),
        }
    }

    /// The next connection, and where it comes from if that is an address. Errors, such as running
    /// out of file descriptors, only make it wait.
    pub(super) async fn accept(&self) -> (Socket, Option<SocketAddr>) {
        let mut has_warned = false;
        loop {
            match self.try_accept().await {
                Ok(accepted) => return accepted,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    warn!(%error, "cannot accept a connection")
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    async fn try_accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        match self {
            Self::Tcp(listener) => {
                let (socket, peer) = listener.accept().await?;
                tune(&socket)?;
                Ok((Socket::Left(socket), Some(peer)))
            }
            Self::Unix(file) => Ok((Socket::Right(file.listener.accept().await?.0), None)),
        }
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(PENDING_CONNECTIONS)
}

/// Sets a new connection up for short replies, and for noticing a peer that has vanished.
fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(Duration::from_secs(60))
            .with_interval(Duration::from_secs(10)),
    )
}
