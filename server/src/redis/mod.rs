//! The Redis listener: enough of Redis for the resolvers that keep their shared cache in it.
//!
//! A Redis client cannot choose a shard, so connections go to the cores in turn, and each core
//! borrows whichever shards a batch needs.

mod batch;
mod command;
mod control;
mod glob;
mod info;
mod inline;
mod keyed;
mod reply;
mod request;
mod scan;
mod session;
mod unix;

use std::cell::Cell;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, ensure};
pub use request::{Args, MAX_REQUEST, Progress, ProtocolError, Request, parse_request};
use socket2::Socket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tracing::debug;

use self::session::Session;
use crate::access::{HANDSHAKE_DEADLINE, Secrets};
use crate::core::Core;
use crate::node::Node;
use crate::{connection, listener};

#[derive(clap::Args, Debug)]
pub(crate) struct RedisOptions {
    /// Where to serve Redis clients, such as Unbound's cachedb: HOST:PORT, or a Unix socket's path
    #[arg(long, value_name = "ADDR|PATH")]
    redis_listen: Option<String>,

    /// One password that Redis clients must present, or two on two lines. It travels in clear, so
    /// do not reuse the token. SIGHUP reads it again
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    redis_password_file: Option<PathBuf>,
}

pub(crate) struct Listener {
    socket: Bound,
    passwords: Arc<Secrets>,
}

enum Bound {
    Tcp(TcpListener),
    Unix(unix::SocketFile),
}

impl Listener {
    pub async fn bind(
        options: &RedisOptions,
        trusted_network: bool,
    ) -> anyhow::Result<Option<Self>> {
        let Some(address) = &options.redis_listen else { return Ok(None) };
        let passwords = Secrets::read(options.redis_password_file.as_deref())?;
        ensure!(
            address.contains(['/', ':']),
            "--redis-listen {address:?} is neither HOST:PORT nor a path with a / in it"
        );
        let socket = if address.contains('/') {
            let file = unix::SocketFile::bind(Path::new(address)).await;
            Bound::Unix(file.with_context(|| format!("cannot listen on {address:?}"))?)
        } else {
            let guard = |tcp| passwords.guard(tcp, "--redis-password-file", trusted_network);
            Bound::Tcp(listener::bind_tcp(address, guard).await?)
        };
        Ok(Some(Self { socket, passwords }))
    }

    pub fn address(&self) -> io::Result<String> {
        match &self.socket {
            Bound::Tcp(socket) => Ok(socket.local_addr()?.to_string()),
            Bound::Unix(file) => Ok(file.path.display().to_string()),
        }
    }

    pub fn passwords(&self) -> Arc<Secrets> {
        Arc::clone(&self.passwords)
    }

    pub async fn serve(self, node: Arc<Node>) {
        let is_tcp = matches!(self.socket, Bound::Tcp(_));
        for index in (0..node.shard_count()).cycle() {
            let socket = listener::accept(|| self.socket.accept()).await;
            let Some(permit) = node.admit() else {
                let _ = Socket::from(socket).write(b"-ERR max number of clients reached\r\n");
                continue;
            };
            let passwords = self.passwords();
            node.post(index, move |core| {
                let core = Rc::clone(core);
                tokio::task::spawn_local(async move {
                    let _permit = permit;
                    if is_tcp {
                        serve(&core, TcpStream::from_std(socket.into())?, &passwords).await
                    } else {
                        serve(&core, UnixStream::from_std(socket.into())?, &passwords).await
                    }
                    io::Result::Ok(())
                });
            });
        }
    }
}

impl Bound {
    /// A socket that belongs to no runtime.
    async fn accept(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                listener::tune(&socket)?;
                Ok(socket.into_std()?.into())
            }
            Self::Unix(file) => Ok(file.listener.accept().await?.0.into_std()?.into()),
        }
    }
}

/// Serves a connection until it closes, or has taken too long to give the password.
async fn serve(core: &Core, stream: impl AsyncRead + AsyncWrite + Unpin, passwords: &Secrets) {
    let is_trusted = Cell::new(!passwords.are_required());
    let is_late = async {
        !is_trusted.get() && {
            Box::pin(tokio::time::sleep(HANDSHAKE_DEADLINE)).await;
            !is_trusted.get()
        }
    };
    let start = |id| Session::new(core, id, passwords, &is_trusted);
    tokio::select! {
        biased;
        () = connection::serve(core, stream, start) => {}
        true = is_late => debug!("a Redis client gave no password in time"),
    }
}
