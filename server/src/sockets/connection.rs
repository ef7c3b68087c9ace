//! Moves bytes between a socket and a session: usually one read and one write for each turn.
//!
//! The buffers belong to the core. A connection keeps bytes of its own only when a request is
//! unfinished or the socket is full, and it reads nothing more until its replies have been taken.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::backlog::{Held, Link};
use super::large_requests::{LARGE, LargeRequests, Reservation};
use super::stream::{self, Stream};
use super::worker::{Buffers, READ_SIZE, Worker};
use crate::control::Place;
use crate::protocols::{Next, Session};
use crate::shards::ConnectionId;

/// Enough to learn a request's length. See [`Connection::cautious_read_size`].
const SMALLEST_READ: usize = 256;

/// A write costs far more than a read. So a turn whose replies are this short, as those to a few
/// large puts are, reads again before it writes, up to this many times in all.
const FEW_REPLY_BYTES: usize = 1024;
const MAX_READS: usize = 4;

/// Serves a connection on this core until it closes.
pub fn spawn<S: Session + 'static>(
    worker: Rc<Worker>,
    id: ConnectionId,
    stream: Stream,
    session: S,
    large_requests: Rc<LargeRequests>,
    place: Place,
) {
    let mut connection = Connection {
        worker,
        stream,
        session,
        next: Next::Read { expected_len: 0 },
        timer: None,
        large_requests,
        reservation: None,
        cautious_read_size: SMALLEST_READ,
        _place: place,
    };
    tokio::task::spawn_local(async move {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let link = connection.worker.backlog.borrow_mut().open(id, waker);
        let end = loop {
            match poll_fn(|cx| connection.poll_and_charge(&link, cx)).await {
                Ok(Turn::Yield) => tokio::task::yield_now().await,
                end => break end,
            }
        };
        connection.worker.backlog.borrow_mut().close(&link);
        drop(link);
        if end.is_ok() {
            Box::pin(stream::linger(&mut connection.stream)).await;
        }
    });
}

struct Connection<S> {
    worker: Rc<Worker>,
    stream: Stream,
    session: S,
    next: Next,
    /// The session's timeout, and the timer that is set for it.
    timer: Option<(Duration, Pin<Box<Sleep>>)>,
    large_requests: Rc<LargeRequests>,
    /// For the unfinished request, if that is large.
    reservation: Option<Box<Reservation>>,
    /// How much to read while large requests wait for room. Any read may begin another, whose bytes
    /// would then be held until its turn. So it starts small, and grows while requests are small.
    cautious_read_size: usize,
    _place: Place,
}

enum Turn {
    /// There is more to do at once, but other connections come first.
    Yield,
    Close,
}

/// Where a turn's input lies.
enum Input {
    Held,
    /// In the core's buffer, with this many new bytes after those that were held.
    InBuffer {
        new: usize,
    },
}

impl Input {
    fn fills_the_buffer(&self) -> bool {
        matches!(self, Self::InBuffer { new: READ_SIZE })
    }
}

impl<S: Session> Connection<S> {
    fn poll_and_charge(&mut self, link: &Rc<Link>, cx: &mut Context<'_>) -> Poll<io::Result<Turn>> {
        if link.is_shed.get() {
            return Poll::Ready(Err(ErrorKind::OutOfMemory.into()));
        }
        let mut held = link.held.borrow_mut();
        let turn = self.poll_turn(&mut held, cx);
        let reserved = self.reservation.as_ref().map_or(0, |reservation| reservation.granted());
        let bytes = held.input.capacity().saturating_sub(reserved) + held.output.capacity();
        drop(held);
        let mut backlog = self.worker.backlog.borrow_mut();
        if backlog.charge(link, bytes) {
            self.worker.node.admission.note_shed(backlog.shed(self.worker.reserved()));
        }
        turn
    }

    fn poll_turn(&mut self, held: &mut Held, cx: &mut Context<'_>) -> Poll<io::Result<Turn>> {
        let mut has_more = false;
        loop {
            self.check_timeout(&mut held.output, cx)?;
            self.check_slow_reply(&mut held.output, cx);
            if self.poll_send(&mut held.output, cx)?.is_pending() {
                // A peer that does not read must not keep the room from others.
                self.reservation = None;
                return Poll::Pending;
            }
            self.reserve_if_large(held.input.len());
            if !held.notices.is_empty() {
                let now = self.worker.node.shards.clock.now();
                for notice in std::mem::take(&mut held.notices) {
                    self.session.handle_notice(notice, &mut held.output, now);
                }
                continue;
            }
            let input = match self.next {
                Next::Close => return Poll::Ready(Ok(Turn::Close)),
                Next::Await(_) => return Poll::Pending,
                _ if has_more => return Poll::Ready(Ok(Turn::Yield)),
                Next::Continue => Input::Held,
                Next::Read { expected_len } if self.reservation.is_some() => {
                    ready!(self.poll_read_large(&mut held.input, expected_len, cx))?
                }
                Next::Read { .. } => ready!(self.poll_read(cx))?,
            };
            has_more = self.serve_and_send(input, held, cx)? || matches!(self.next, Next::Continue);
        }
    }

    /// Gives the session its input, and sends what it can of the replies. Returns whether the last
    /// read filled the buffer, so that more input is likely to be waiting.
    #[inline]
    fn serve_and_send(
        &mut self,
        input: Input,
        held: &mut Held,
        cx: &mut Context<'_>,
    ) -> io::Result<bool> {
        self.worker.buffers.borrow_mut().output.clear();
        let (mut is_full, mut reads) = (input.fills_the_buffer(), 1);
        self.serve(input, held);
        // An error shows again at the next read, once the replies have gone.
        while is_full
            && reads < MAX_READS
            && self.has_few_replies(held)
            && let Poll::Ready(Ok(more)) = self.poll_read(cx)
        {
            (is_full, reads) = (more.fills_the_buffer(), reads + 1);
            self.serve(more, held);
        }
        let output = &self.worker.buffers.borrow().output;
        let sent = write_some(&mut self.stream, cx, output)?;
        held.output.extend_from_slice(&output[sent..]);
        Ok(is_full)
    }

    /// Whether the replies so far are too few to be worth a write, and another small request is next.
    #[inline]
    fn has_few_replies(&self, held: &Held) -> bool {
        let is_small = |expected_len: usize| expected_len.max(held.input.len()) <= LARGE;
        self.worker.buffers.borrow().output.len() < FEW_REPLY_BYTES
            && matches!(self.next, Next::Read { expected_len } if is_small(expected_len))
    }

    /// Gives the session its input, and adds the replies to the core's buffer.
    #[inline]
    fn serve(&mut self, input: Input, held: &mut Held) {
        let Worker { node, index, buffers, busy_poll, .. } = &*self.worker;
        let Buffers { input: buffer, output } = &mut *buffers.borrow_mut();
        let bytes = match input {
            Input::Held => &held.input[..],
            Input::InBuffer { new } => {
                let start = LARGE - held.input.len();
                buffer[start..LARGE].copy_from_slice(&held.input);
                &buffer[start..LARGE + new]
            }
        };
        let started = node.shards.clock.now();
        let served = self.session.serve(bytes, output, started);
        let ended = node.shards.clock.now();
        node.threads.latency(*index).record(ended - started, served.requests as u64);
        busy_poll.note_turn(started, ended);

        if served.consumed > 0 {
            let small_bytes = if self.reservation.take().is_some() { 0 } else { served.consumed };
            self.cautious_read_size = (2 * small_bytes).clamp(SMALLEST_READ, READ_SIZE);
        }
        match input {
            Input::InBuffer { .. } => held.input = bytes[served.consumed..].to_vec(),
            Input::Held if served.consumed > 0 => drop_front(&mut held.input, served.consumed),
            Input::Held => {}
        }
        self.next = served.next;
    }

    /// Joins the queue for room before yielding, so that the next connections read cautiously.
    #[inline]
    fn reserve_if_large(&mut self, held_len: usize) {
        if let Next::Read { expected_len } = self.next
            && let len = expected_len.max(held_len)
            && len > LARGE
        {
            self.reservation.get_or_insert_with(|| Reservation::new(&self.large_requests, len));
        }
    }

    #[inline]
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Input>> {
        let is_crowded = self.large_requests.has_queue();
        let size = if is_crowded { self.cautious_read_size } else { READ_SIZE };
        let mut buffers = self.worker.buffers.borrow_mut();
        let mut read = ReadBuf::new(&mut buffers.input[LARGE..LARGE + size]);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut read))?;
        Poll::Ready(not_at_end(read.filled().len()).map(|new| Input::InBuffer { new }))
    }

    /// Reads more of a large request straight into the connection's own buffer, once it has room.
    #[cold]
    fn poll_read_large(
        &mut self,
        input: &mut Vec<u8>,
        expected_len: usize,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Input>> {
        let reservation = self.reservation.as_mut().expect("a large request has one");
        ready!(reservation.poll_granted(cx));
        match expected_len.saturating_sub(input.len()) {
            0 => input.reserve(SMALLEST_READ),
            missing => input.reserve_exact(missing),
        }
        if let Poll::Ready(count) = pin!(self.stream.read_buf(input)).poll(cx) {
            return Poll::Ready(not_at_end(count?).map(|_| Input::Held));
        }
        ready!(reservation.poll_stalled(cx, input.len()));
        self.worker.node.admission.note_shed(1);
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }

    /// Ready once the socket has taken all the replies so far.
    #[inline]
    fn poll_send(&mut self, output: &mut Vec<u8>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !output.is_empty() {
            let sent = write_some(&mut self.stream, cx, output)?;
            drop_front(output, sent);
            if !output.is_empty() {
                return Poll::Pending;
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Lets slow work go on even while the socket is full, since others may be waiting for its turn.
    #[inline]
    fn check_slow_reply(&mut self, output: &mut Vec<u8>, cx: &mut Context<'_>) {
        if let Next::Await(reply) = &mut self.next
            && let Poll::Ready(bytes) = reply.as_mut().poll(cx)
        {
            *output = if output.is_empty() { bytes } else { [&output[..], &bytes].concat() };
            self.next = Next::Continue;
        }
    }

    /// Keeps the timer at the session's timeout, and tells the session when that has come.
    #[inline]
    fn check_timeout(&mut self, output: &mut Vec<u8>, cx: &mut Context<'_>) -> io::Result<()> {
        let Some(timeout) = self.session.timeout() else {
            self.timer = None;
            return Ok(());
        };
        let clock = &self.worker.node.shards.clock;
        self.timer.take_if(|(set_for, _)| *set_for != timeout);
        let new_timer = || (timeout, Box::pin(sleep(timeout.saturating_sub(clock.now()))));
        let has_come = self.timer.get_or_insert_with(new_timer).1.as_mut().poll(cx).is_ready();
        if has_come && self.session.handle_timeout(output, clock.now()).is_break() {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

fn not_at_end(bytes_read: usize) -> io::Result<usize> {
    if bytes_read == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(bytes_read) }
}

/// Writes until the socket is full, and returns how much it took.
#[inline]
fn write_some(stream: &mut Stream, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize> {
    let mut sent = 0;
    while sent < bytes.len() {
        match Pin::new(&mut *stream).poll_write(cx, &bytes[sent..])? {
            Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
            Poll::Ready(count) => sent += count,
            Poll::Pending => break,
        }
    }
    Ok(sent)
}

/// Drops the first bytes, and gives back the memory that the rest do not need.
fn drop_front(bytes: &mut Vec<u8>, count: usize) {
    bytes.drain(..count);
    if bytes.len() <= bytes.capacity() / 4 {
        bytes.shrink_to_fit();
    }
}
