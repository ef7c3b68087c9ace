//! The UDP sockets from which one thread asks upstream.
//!
//! A forger must guess a query's port as well as its id (RFC 5452, section 9.2), so each query has a
//! new socket, on a port that the kernel picks at random. Nobody outside the host can forge a reply
//! from loopback, so under load those queries share a socket, and its system calls. It is still
//! replaced often, because a resolver spreads its work over its threads by the asker's port.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{Domain, Type};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::datagrams::{self, BATCH};

/// To a loopback upstream, a thread opens one socket in this time, or `BURST` after a rest.
const OPENING_INTERVAL: Duration = Duration::from_millis(4);
const BURST: u32 = 128;
/// Keeps a free id easy to find, and the replies within the socket's buffer.
const MAX_SHARERS: usize = 1024;
const SHARED_BUFFER: usize = 2 << 20;
/// Messages with one query's id that are kept until it looks at them.
const MAX_UNREAD: usize = 16;

pub struct Sockets {
    newest: Mutex<HashMap<SocketAddr, Shared, foldhash::fast::RandomState>>,
    may_merge: bool,
}

/// The newest socket to a loopback upstream.
struct Shared {
    port: Arc<Port>,
    /// Each opening moves this on. None happens while it is in the future.
    next_opening: Instant,
}

/// A socket, which closes when its last query is dropped.
struct Port {
    queries: Arc<Queries>,
    task: AbortHandle,
}

#[derive(Default)]
struct Queries {
    table: Mutex<Table>,
    has_unsent: Notify,
}

#[derive(Default)]
struct Table {
    unsent: Vec<Vec<u8>>,
    by_id: HashMap<u16, Mailbox, foldhash::fast::RandomState>,
    /// Why the socket is of no more use, such as that nothing listens upstream.
    error: Option<io::ErrorKind>,
}

#[derive(Default)]
struct Mailbox {
    unread: VecDeque<Vec<u8>>,
    reader: Option<Waker>,
}

/// A query that has been queued.
pub struct Sent {
    pub id: u16,
    port: Arc<Port>,
}

impl Sockets {
    pub fn new(may_merge: bool) -> Self {
        Self { newest: Mutex::default(), may_merge }
    }

    /// Queues the datagram that `write` makes for a random id.
    pub fn send(
        &self,
        upstream: SocketAddr,
        write: impl FnOnce(u16) -> Vec<u8>,
    ) -> io::Result<Sent> {
        let port = match upstream.ip().to_canonical().is_loopback() {
            true => self.shared_port(upstream, Instant::now())?,
            false => Port::open(upstream, None, false)?,
        };
        let mut table = port.queries.table.lock();
        let id = loop {
            if let Entry::Vacant(free) = table.by_id.entry(rand::random()) {
                break *free.insert_entry(Mailbox::default()).key();
            }
        };
        if table.unsent.is_empty() {
            port.queries.has_unsent.notify_one();
        }
        table.unsent.push(write(id));
        drop(table);
        Ok(Sent { id, port })
    }

    fn shared_port(&self, upstream: SocketAddr, now: Instant) -> io::Result<Arc<Port>> {
        let mut newest = self.newest.lock();
        let mut opening = now.checked_sub(OPENING_INTERVAL * BURST).unwrap_or(now);
        if let Some(Shared { port, next_opening }) = newest.get(&upstream) {
            if *next_opening > now && port.has_room() {
                return Ok(Arc::clone(port));
            }
            opening = (*next_opening).clamp(opening, now);
        }
        let port = Port::open(upstream, Some(SHARED_BUFFER), self.may_merge)?;
        let next_opening = opening + OPENING_INTERVAL;
        newest.insert(upstream, Shared { port: Arc::clone(&port), next_opening });
        Ok(port)
    }
}

impl Port {
    fn open(upstream: SocketAddr, buffer: Option<usize>, may_merge: bool) -> io::Result<Arc<Self>> {
        let socket =
            socket2::Socket::new(Domain::for_address(upstream), Type::DGRAM.nonblocking(), None)?;
        buffer.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
        socket.connect(&upstream.into())?;
        let (socket, queries) =
            (datagrams::Socket::new(socket.into(), may_merge)?, Arc::<Queries>::default());
        let task = tokio::spawn(Arc::clone(&queries).carry(socket)).abort_handle();
        Ok(Arc::new(Self { queries, task }))
    }

    fn has_room(&self) -> bool {
        let table = self.queries.table.lock();
        table.error.is_none() && table.by_id.len() < MAX_SHARERS
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Queries {
    async fn carry(self: Arc<Self>, socket: datagrams::Socket) {
        let error = tokio::select! {
            biased;
            error = self.send_all(&socket) => error,
            error = self.receive_all(&socket) => error,
        };
        let mut table = self.table.lock();
        table.error = Some(error.kind());
        table.by_id.values_mut().filter_map(|mailbox| mailbox.reader.take()).for_each(Waker::wake);
    }

    async fn send_all(&self, socket: &datagrams::Socket) -> io::Error {
        let mut sending = Vec::new();
        loop {
            self.has_unsent.notified().await;
            std::mem::swap(&mut sending, &mut self.table.lock().unsent);
            if let Err(error) = socket.send(&sending, |query| (query, None)).await {
                return error;
            }
            sending.clear();
        }
    }

    async fn receive_all(&self, socket: &datagrams::Socket) -> io::Error {
        loop {
            let received = socket.receive(|batch| {
                let mut table = self.table.lock();
                batch.iter().for_each(|(message, _)| table.deliver(message));
            });
            match received.await {
                Ok(BATCH) => tokio::task::yield_now().await,
                Ok(_) => {}
                Err(error) => return error,
            }
        }
    }
}

impl Table {
    fn deliver(&mut self, message: &[u8]) {
        if let Some(&id) = message.first_chunk()
            && let Some(mailbox) = self.by_id.get_mut(&u16::from_be_bytes(id))
            && mailbox.unread.len() < MAX_UNREAD
        {
            mailbox.unread.push_back(message.to_vec());
            mailbox.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Sent {
    /// The next message from upstream's address that has this query's id.
    pub async fn receive(&self) -> io::Result<Vec<u8>> {
        poll_fn(|cx| {
            let Table { by_id, error, .. } = &mut *self.port.queries.table.lock();
            let mailbox = by_id.get_mut(&self.id).expect("it is removed only on drop");
            match (mailbox.unread.pop_front(), error) {
                (Some(message), _) => Poll::Ready(Ok(message)),
                (None, Some(kind)) => Poll::Ready(Err((*kind).into())),
                (None, None) => {
                    mailbox.reader = Some(cx.waker().clone());
                    Poll::Pending
                }
            }
        })
        .await
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        self.port.queries.table.lock().by_id.remove(&self.id);
    }
}
