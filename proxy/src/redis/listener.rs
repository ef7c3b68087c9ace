//! Accepts Redis clients, and deals them out to the workers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use pith_client::{Client, Stream};
use pith_daemon::Secrets;
use pith_daemon::monitor::Metrics;
use pith_resp::{Error, Reply, SocketFile};
use pith_settings::parse::Socket;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::warn;

use super::connection::Connection;
use super::counts::{self, Counts, Event};
use super::keyed::Keyed;
use crate::answer::state;
use crate::front::handover::Handover;
use crate::front::listen;
use crate::front::stop::Stop;

/// How long Unbound waits for a reply, unless its `redis-timeout` says otherwise.
const UNBOUND_TIMEOUT: Duration = Duration::from_millis(100);

/// After a failure to accept, such as a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const PATH_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub enum RedisSocket {
    Tcp(TcpListener),
    Unix(SocketFile),
}

enum Accepted {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

pub struct RedisFront {
    passwords: Arc<ArcSwap<Secrets>>,
    workers: Vec<Worker>,
    deadline: Duration,
    places: Arc<Semaphore>,
}

struct Worker {
    runtime: Handle,
    tier: Client,
    counts: Arc<Counts>,
}

impl RedisSocket {
    pub async fn bind(socket: &Socket, handover: &mut Handover) -> anyhow::Result<Self> {
        match socket {
            Socket::Ip(address) => listen::for_tcp(*address, handover).map(Self::Tcp),
            Socket::Unix(path) => {
                let file = handover.obtain_file(path).await;
                file.map(Self::Unix).with_context(|| format!("cannot listen on {socket}"))
            }
        }
    }

    pub fn address(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(Socket::Ip),
            Self::Unix(file) => Ok(Socket::Unix(file.path.clone())),
        }
    }

    /// A path that a newer sidecar took is taken back once nobody listens there.
    async fn accept(&mut self) -> io::Result<Accepted> {
        let file = match self {
            Self::Tcp(listener) => return listener.accept().await?.0.into_std().map(Accepted::Tcp),
            Self::Unix(file) => file,
        };
        loop {
            if let Ok(accepted) = timeout(PATH_CHECK_INTERVAL, file.listener.accept()).await {
                return accepted?.0.into_std().map(Accepted::Unix);
            }
            if !file.has_path()
                && let Ok(new) = SocketFile::bind(&file.path).await
            {
                warn!(path = ?file.path, "nobody was listening at the Redis socket, so it was made again");
                *file = new;
            }
        }
    }
}

impl Accepted {
    /// Joins the runtime that calls it.
    fn into_stream(self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Tcp(socket) => {
                socket.set_nodelay(true)?;
                Ok(Box::new(TcpStream::from_std(socket)?))
            }
            Self::Unix(socket) => Ok(Box::new(UnixStream::from_std(socket)?)),
        }
    }
}

impl RedisFront {
    pub fn new(
        passwords: Secrets,
        workers: &[Arc<state::Worker>],
        deadline: Duration,
        max_connections: usize,
    ) -> Arc<Self> {
        if Keyed::patience(deadline) >= UNBOUND_TIMEOUT {
            warn!(
                "with this --deadline, a frozen node can outlast Unbound's default redis-timeout of 100 ms"
            );
        }
        let worker = |thread: &Arc<state::Worker>| Worker {
            runtime: thread.runtime.clone(),
            tier: thread.client.clone(),
            counts: Arc::default(),
        };
        Arc::new(Self {
            passwords: ArcSwap::from_pointee(passwords).into(),
            workers: workers.iter().map(worker).collect(),
            deadline,
            places: Semaphore::new(max_connections).into(),
        })
    }

    /// A reload may change the passwords, but must not open a listener that had them.
    pub fn check_successor(&self, passwords: &Secrets) -> anyhow::Result<()> {
        let opens = self.passwords.load().are_required() && !passwords.are_required();
        ensure!(!opens, "removing --redis-password-file needs a restart");
        Ok(())
    }

    /// For later logins. Clients that have logged in stay.
    pub fn set_passwords(&self, passwords: Secrets) {
        self.passwords.store(passwords.into());
    }

    pub async fn serve(self: Arc<Self>, mut socket: RedisSocket, mut stop: Stop) {
        for (id, worker) in (1..).zip(self.workers.iter().cycle()) {
            match stop.unless_requested(socket.accept()).await {
                None => return,
                Some(Ok(accepted)) => {
                    worker.runtime.spawn(self.attend(id, accepted, worker, stop.clone()));
                }
                Some(Err(error)) => {
                    warn!(%error, "cannot accept a Redis client");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    pub fn report(&self, metrics: &mut Metrics) {
        counts::report(self.workers.iter().map(|worker| &*worker.counts), metrics);
    }

    fn attend(
        &self,
        id: u64,
        accepted: Accepted,
        worker: &Worker,
        stop: Stop,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let (place, passwords) =
            (Arc::clone(&self.places).try_acquire_owned(), Arc::clone(&self.passwords));
        let counts = Arc::clone(&worker.counts);
        let keyed = Keyed::new(worker.tier.clone(), Arc::clone(&counts), self.deadline);
        async move {
            let mut stream = accepted.into_stream()?;
            let Ok(_place) = place else {
                counts.note(Event::TurnedAway);
                return stream
                    .write_all(&Reply::encode([Reply::Error(Error::TooManyClients)]))
                    .await;
            };
            Connection::new(id, stream, passwords, counts, keyed).serve(stop).await
        }
    }
}
