//! DNS over one TCP connection (RFC 7766). Queries are pipelined, and each is answered as soon as it
//! can be. While the peer does not take its replies, no more of its queries are looked at.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use pith_protocol::message_file;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Notify, Semaphore};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::stop::Stop;
use super::udp::report_missing_header;
use crate::answer::intake::{Incoming, Replies};
use crate::answer::state::Worker;
use crate::answer::{Delivery, Mailbox};
use crate::asker::{Asker, HeaderError};
use crate::datagrams::Peer;
use crate::message::query::Transport;

/// For the next whole query, and for the peer to take a reply.
const PATIENCE: Duration = Duration::from_secs(10);
/// After a stop, queries that were already on their way are still read for this long.
const LAST_CALL: Duration = Duration::from_millis(250);
const MAX_QUERY: usize = 4096;
/// A connection is not read while this many of its queries wait.
const MAX_WAITING: usize = 256;
/// Replies are written once there are this many bytes of them. The kernel holds about as many unsent.
const WRITE_SIZE: usize = 16 << 10;
/// About thirty queries.
const MANY_QUERY_BYTES: usize = 1024;
/// For all the replies that peers have not taken. Past it, a peer that falls behind is dropped.
const MAX_UNSENT: usize = 32 << 20;

/// The replies that peers have not taken.
pub struct Backlogs {
    bytes: Semaphore,
    is_crowded: Notify,
}

struct Connection<'a> {
    socket: TcpStream,
    worker: &'a Arc<Worker>,
    backlogs: &'a Backlogs,
    asker: Asker,
    input: Vec<u8>,
    replies: Replies,
    mailbox: Mailbox,
    deliveries: UnboundedReceiver<Delivery>,
    /// Deliveries that have not been made into replies.
    delivered: VecDeque<Delivery>,
    /// Queries that have been read and have no reply yet.
    waiting: usize,
}

impl Backlogs {
    pub fn new() -> Self {
        Self { bytes: Semaphore::new(MAX_UNSENT), is_crowded: Notify::new() }
    }

    /// Closes the connection that has been stuck for longest, and returns whether there is one.
    pub fn close_one(&self) -> bool {
        let is_any_stuck = self.bytes.available_permits() < MAX_UNSENT;
        if is_any_stuck {
            self.is_crowded.notify_one();
        }
        is_any_stuck
    }
}

pub async fn serve(
    socket: TcpStream,
    worker: &Arc<Worker>,
    backlogs: &Backlogs,
    stop: Stop,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_notsent_lowat(WRITE_SIZE as u32)?;
    let (mailbox, deliveries) = unbounded_channel();
    let mut connection = Connection {
        asker: Asker::new(socket.peer_addr()?, socket.local_addr()?, Transport::Tcp),
        socket,
        worker,
        backlogs,
        input: Vec::new(),
        replies: Replies::default(),
        mailbox,
        deliveries,
        delivered: VecDeque::new(),
        waiting: 0,
    };
    if worker.shared.live.load().policy.is_forwarder(connection.asker.address.ip()) {
        timeout(PATIENCE, connection.read_header()).await??;
    }
    connection.converse(stop).await
}

impl Connection<'_> {
    async fn read_header(&mut self) -> io::Result<()> {
        loop {
            match self.asker.behind_header(&self.input) {
                Ok((asker, len)) => {
                    self.asker = asker;
                    self.input.drain(..len);
                    return Ok(());
                }
                Err(HeaderError::Incomplete) if self.input.len() < MAX_QUERY => {
                    if read_more(&mut self.socket, &mut self.input).await? == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                }
                Err(_) => {
                    report_missing_header(self.worker, &self.asker);
                    return Err(ErrorKind::InvalidData.into());
                }
            }
        }
    }

    async fn converse(&mut self, mut stop: Stop) -> io::Result<()> {
        let (mut is_open, mut closing_at, mut active_at) = (true, None, Instant::now());
        let mut last_write_len = 0;
        loop {
            if last_write_len >= WRITE_SIZE || self.has_much_work() {
                self.wait_for_a_turn().await;
            }
            is_open &= self.make_replies();
            last_write_len = self.replies.framed.len();
            if last_write_len > 0 {
                self.write_replies().await?;
                active_at = Instant::now();
                continue;
            }
            is_open &= closing_at.is_none_or(|closing_at| Instant::now() < closing_at);
            if !is_open && self.waiting == 0 {
                return Ok(());
            }
            let may_read = is_open && self.waiting < MAX_WAITING;
            tokio::select! {
                biased;
                Some(delivery) = self.deliveries.recv() => self.delivered.push_back(delivery),
                () = stop.requested(), if closing_at.is_none() => {
                    closing_at = Some(Instant::now() + LAST_CALL);
                }
                count = read_more(&mut self.socket, &mut self.input), if may_read => is_open = count? > 0,
                () = sleep_until(closing_at.unwrap_or(active_at + PATIENCE)), if self.waiting == 0 => {
                    return Ok(());
                }
            }
        }
    }

    fn has_much_work(&self) -> bool {
        self.input.len() >= MANY_QUERY_BYTES
            || self.delivered.front().is_some_and(|next| response_len(next) >= WRITE_SIZE)
    }

    /// Lets the thread's other work run between any two busy connections. If each of them only
    /// yielded, a thousand would still come before the next query over UDP.
    async fn wait_for_a_turn(&self) {
        let _turn = self.worker.tcp_turn.acquire().await;
        yield_now().await;
    }

    /// Makes replies until there are enough to write. Returns false if a query is too long.
    fn make_replies(&mut self) -> bool {
        self.delivered.extend(std::iter::from_fn(|| self.deliveries.try_recv().ok()));
        let (live, mut unread) = (self.worker.shared.live.load(), &self.input[..]);
        let (now, peer) =
            (Instant::now().into(), Peer { address: self.asker.address, local: None });
        let is_too_long = |bytes: &[u8]| {
            bytes.first_chunk().is_some_and(|&len| usize::from(u16::from_be_bytes(len)) > MAX_QUERY)
        };
        while self.replies.framed.len() < WRITE_SIZE {
            if let Some(delivery) = self.delivered.pop_front() {
                self.worker.finish(&delivery, now, &mut self.replies);
                self.waiting -= 1;
            } else if self.waiting < MAX_WAITING
                && !is_too_long(unread)
                && let Some(wire) = message_file::split(&mut unread)
            {
                let query = [Incoming { wire, asker: self.asker, peer }];
                self.waiting +=
                    self.worker.take_in(&query, &live, &self.mailbox, &mut self.replies);
            } else {
                break;
            }
        }
        let (is_fine, taken) = (!is_too_long(unread), self.input.len() - unread.len());
        self.input.drain(..taken);
        is_fine
    }

    async fn write_replies(&mut self) -> io::Result<()> {
        let len = self.replies.framed.len();
        let sent = match self.socket.try_write(&self.replies.framed) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            sent => sent?,
        };
        if sent < len {
            self.write_rest(sent).await?;
        }
        self.replies.clear();
        if len >= WRITE_SIZE {
            self.replies.framed.shrink_to(WRITE_SIZE);
        }
        Ok(())
    }

    /// Waits for a peer that has fallen behind. All that is held for it meanwhile is counted.
    async fn write_rest(&mut self, sent: usize) -> io::Result<()> {
        let reserve =
            |len: usize| self.backlogs.bytes.try_acquire_many(len as u32).map_err(io::Error::other);
        let delivered_len: usize = self.delivered.iter().map(response_len).sum();
        let mut held = reserve(self.replies.framed.len() + delivered_len)?;
        let writing = self.socket.write_all(&self.replies.framed[sent..]);
        let (is_crowded, is_late) = (self.backlogs.is_crowded.notified(), sleep(PATIENCE));
        tokio::pin!(writing, is_crowded, is_late);
        loop {
            tokio::select! {
                biased;
                written = &mut writing => return written,
                Some(delivery) = self.deliveries.recv() => {
                    held.merge(reserve(response_len(&delivery))?);
                    self.delivered.push_back(delivery);
                }
                () = &mut is_crowded => return Err(ErrorKind::QuotaExceeded.into()),
                () = &mut is_late => return Err(ErrorKind::TimedOut.into()),
            }
        }
    }
}

fn response_len(delivery: &Delivery) -> usize {
    delivery.response.as_ref().map_or(0, |bytes| bytes.len())
}

async fn read_more(socket: &mut TcpStream, input: &mut Vec<u8>) -> io::Result<usize> {
    input.reserve(MAX_QUERY / 2);
    socket.read_buf(input).await
}
