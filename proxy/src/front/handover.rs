//! Passes listening sockets from a running sidecar to the one that replaces it.
//!
//! Both then serve the very same sockets until the old one is stopped, so no query is left in a queue
//! that nobody reads. Each address is offered on an abstract Unix socket that is named after it, and
//! only to the same user. The new sidecar takes them only from one with related settings.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::path::{Path, absolute};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::cmsg_space;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg, sockopt,
};
use nix::unistd::geteuid;
use pith_daemon::flags::config_file;
use pith_resp::SocketFile;
use socket2::Socket;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tracing::{info, warn};
use xxhash_rust::xxh3::xxh3_64;

use crate::options::Options;

const PATIENCE: Duration = Duration::from_secs(5);
/// The port that the kernel chooses for TCP may be taken for UDP.
const PORT_TRIES: usize = 16;

/// Offers this sidecar's sockets until it is dropped.
pub struct Handover {
    description: watch::Sender<String>,
    offers: JoinSet<()>,
}

impl Handover {
    pub fn new(options: &Options) -> Self {
        Self { description: watch::Sender::new(describe(options)), offers: JoinSet::new() }
    }

    pub fn reload(&self, options: &Options) {
        self.description.send_replace(describe(options));
    }

    /// The sockets for an address. `open` gets those of the sidecar that has the address, if any, and
    /// adds what is missing.
    pub fn obtain(
        &mut self,
        address: SocketAddr,
        open: impl Fn(&mut Vec<Socket>) -> io::Result<()>,
    ) -> anyhow::Result<Vec<Socket>> {
        let complete = |mut sockets| open(&mut sockets).map(|()| sockets);
        let mut opened = complete(Vec::new());
        for _ in 0..if address.port() == 0 { PORT_TRIES } else { 0 } {
            opened = opened.or_else(|_| complete(Vec::new()));
        }
        let obtained = opened.map(|sockets| (sockets, None)).or_else(|error| {
            let (sockets, listener) = self.take_over(&address.to_string(), error)?;
            anyhow::Ok((complete(sockets)?, Some(listener)))
        });
        let (sockets, listener) =
            obtained.with_context(|| format!("cannot listen on {address}"))?;
        let bound = sockets[0].local_addr()?.as_socket().unwrap_or(address);
        self.offer(&bound.to_string(), &sockets, listener);
        Ok(sockets)
    }

    /// A listener at a path. Its socket is not handed over: a new one takes the path in one step.
    pub async fn obtain_file(&mut self, path: &Path) -> anyhow::Result<SocketFile> {
        let address = absolute(path)?.display().to_string();
        let (file, listener) = match SocketFile::bind(path).await {
            Ok(file) => (file, None),
            Err(error) => {
                let (_, listener) = self.take_over(&address, error)?;
                let mut file = SocketFile::bind(&path.with_added_extension("new")).await?;
                std::fs::rename(std::mem::replace(&mut file.path, path.into()), path)?;
                (file, Some(listener))
            }
        };
        self.offer(&address, &[], listener);
        Ok(file)
    }

    /// After binding has failed with `error`: the sockets of the sidecar that has the address, and
    /// the listener on which it offers them, whose name cannot be bound twice.
    fn take_over(&self, address: &str, error: io::Error) -> anyhow::Result<(Vec<Socket>, Socket)> {
        let in_use = error.kind() == io::ErrorKind::AddrInUse;
        let (mut sockets, theirs) = in_use.then(|| receive(address).ok()).flatten().ok_or(error)?;
        ensure!(
            is_related(&self.description.borrow(), &theirs),
            "the address is in use by a pith-proxy with another config file, and other upstreams, \
             nodes or namespace"
        );
        info!(address, "serving beside the sidecar that has this address; stop that one now");
        let listener = sockets.pop().context("the sidecar that has the address sent no sockets")?;
        Ok((sockets, listener))
    }

    fn offer(&mut self, address: &str, sockets: &[Socket], listener: Option<Socket>) {
        let bind = || Ok(UnixListener::bind_addr(&name_for(address)?)?.into());
        if let Err(error) = listener.map_or_else(bind, Ok).and_then(|it| self.offer_on(it, sockets))
        {
            warn!(address, %error, "a new sidecar will not be able to start beside this one");
        }
    }

    fn offer_on(&mut self, listener: Socket, sockets: &[Socket]) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let offered: Vec<_> =
            sockets.iter().chain([&listener]).map(Socket::try_clone).collect::<Result<_, _>>()?;
        let offered = Arc::new(offered);
        let listener = tokio::net::UnixListener::from_std(listener.into())?;
        let description = self.description.subscribe();
        self.offers.spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    continue;
                };
                let (offered, description) = (offered.clone(), description.borrow().clone());
                // The taker reports what goes wrong.
                let _ =
                    spawn_blocking(move || send(stream.into_std()?, &offered, &description)).await;
            }
        });
        Ok(())
    }
}

/// A line for the config file, for each upstream with the namespace, and for each node.
fn describe(options: &Options) -> String {
    let file = config_file().filter(|path| path.is_file()).and_then(|path| absolute(path).ok());
    let mut lines: Vec<_> = file.iter().map(|file| format!("config {file:?}")).collect();
    let upstreams = options.upstream.iter().map(SocketAddr::to_string);
    let upstreams = upstreams.chain(options.upstream.is_empty().then(String::new));
    lines.extend(upstreams.map(|upstream| format!("upstream {} {upstream}", options.namespace)));
    lines.extend(options.server.iter().map(|server| format!("node {server:?}")));
    lines.join("\n")
}

fn is_related(ours: &str, theirs: &str) -> bool {
    let share = |kind| {
        ours.lines().any(|line| line.starts_with(kind) && theirs.lines().any(|other| other == line))
    };
    share("config") || (share("upstream") && share("node"))
}

/// The address is hashed, since a path may be longer than a name can be.
fn name_for(address: &str) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!("pith-proxy/{:016x}", xxh3_64(address.as_bytes())))
}

/// Sends a byte with each socket, then a byte with none, then the description of the settings.
fn send(mut stream: UnixStream, sockets: &[Socket], description: &str) -> io::Result<()> {
    prepare(&stream)?;
    for socket in sockets {
        let (byte, fd) = ([IoSlice::new(&[1])], [socket.as_raw_fd()]);
        let rights = [ControlMessage::ScmRights(&fd)];
        sendmsg::<()>(stream.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    }
    write!(stream, "\0{description}")
}

fn receive(address: &str) -> io::Result<(Vec<Socket>, String)> {
    let mut stream = UnixStream::connect_addr(&name_for(address)?)?;
    prepare(&stream)?;
    let (mut sockets, mut description) = (Vec::new(), String::new());
    while let Some(socket) = receive_socket(&stream)? {
        sockets.push(socket);
    }
    stream.read_to_string(&mut description)?;
    if description.is_empty() {
        Err(io::ErrorKind::UnexpectedEof.into())
    } else {
        Ok((sockets, description))
    }
}

fn receive_socket(stream: &UnixStream) -> io::Result<Option<Socket>> {
    let (mut byte, mut control) = ([0], cmsg_space!(i32));
    let (mut buffers, flags) = ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
    let Some(ControlMessageOwned::ScmRights(fds)) = message.cmsgs()?.next() else {
        return Ok(None);
    };
    // SAFETY: the kernel has just made this descriptor for this process, and nothing else holds it.
    Ok(fds.first().map(|&fd| unsafe { Socket::from_raw_fd(fd) }))
}

/// Any local user can bind or reach an abstract name, so each side checks who the other is.
fn prepare(stream: &UnixStream) -> io::Result<()> {
    if getsockopt(stream, sockopt::PeerCredentials)?.uid() != geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))
}
