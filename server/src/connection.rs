//! Moves bytes between a socket and a protocol: one read, one batch and one write for each turn.
//!
//! The buffers belong to the core. A connection keeps bytes of its own only when a request is
//! unfinished or the socket is full, and it reads nothing more until its replies have been taken.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::backlog::{Held, Link};
use crate::core::Core;

/// The most that one turn reads.
const READ_SIZE: usize = 32 << 10;

/// A protocol stops answering once its replies reach this size, and returns [`Next::Continue`].
pub const FLUSH_AT: usize = 64 << 10;

/// How long a peer has to take the last words of a connection that is closing.
const LINGER: Duration = Duration::from_secs(1);

pub trait Protocol {
    /// Answers the whole requests at the start of `input`, by appending to `output`.
    fn serve(&mut self, input: &[u8], output: &mut Vec<u8>, now: Duration) -> Served;
}

pub struct Served {
    /// The rest of the input is offered again, with whatever arrives after it.
    pub consumed: usize,
    /// For the latency histogram.
    pub requests: usize,
    pub next: Next,
}

/// What to do once the replies so far are sent.
pub enum Next {
    /// No whole request is left.
    Read,
    /// Offer the rest of the input without waiting for more.
    Continue,
    /// Wait for a slow reply, send it, and continue.
    Await(Pin<Box<dyn Future<Output = Vec<u8>>>>),
    Close,
}

pub struct Buffers {
    input: Box<[u8]>,
    output: Vec<u8>,
}

impl Buffers {
    pub fn new() -> Self {
        Self { input: vec![0; READ_SIZE].into(), output: Vec::new() }
    }
}

/// Serves a connection until it closes. `start` gets the connection's id.
pub async fn serve<P: Protocol>(
    core: &Core,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    start: impl FnOnce(u64) -> P,
) {
    let link = poll_fn(|cx| Poll::Ready(core.backlog.borrow_mut().open(cx.waker().clone()))).await;
    let mut connection =
        Connection { core, protocol: start(link.id), link, stream, next: Next::Read };
    loop {
        match poll_fn(|cx| connection.poll_settled(cx)).await {
            Ok(Turn::Yield) => tokio::task::yield_now().await,
            Ok(Turn::Close) => return Box::pin(linger(&mut connection.stream)).await,
            Err(_) => return,
        }
    }
}

/// Closing a socket with unread input resets it, which could destroy the last reply on its way.
pub async fn linger(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    let drain = async {
        stream.shutdown().await?;
        poll_fn(|cx| {
            loop {
                let mut unread = [0; 4096];
                let mut unread = ReadBuf::new(&mut unread);
                ready!(Pin::new(&mut *stream).poll_read(cx, &mut unread))?;
                if unread.filled().is_empty() {
                    return Poll::Ready(io::Result::Ok(()));
                }
            }
        })
        .await
    };
    let _ = tokio::time::timeout(LINGER, drain).await;
}

struct Connection<'a, S, P> {
    core: &'a Core,
    link: Rc<Link>,
    stream: S,
    protocol: P,
    next: Next,
}

enum Turn {
    /// There is more to do at once, but other connections come first.
    Yield,
    Close,
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Connection<'_, S, P> {
    fn poll_settled(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Turn>> {
        if self.link.is_shed.get() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let turn = self.poll_turn(cx);
        let shed = self.core.backlog.borrow_mut().settle(&self.link);
        if shed > 0 {
            self.core.node.shed.fetch_add(shed, Relaxed);
        }
        turn
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Turn>> {
        let Self { core, link, stream, protocol, next } = self;
        let Held { input: held_input, output: held_output } = &mut *link.held.borrow_mut();
        let Buffers { input: read_buffer, output } = &mut *core.buffers.borrow_mut();
        let mut is_busy = false;
        loop {
            if !held_output.is_empty() {
                let sent = write_some(stream, cx, held_output)?;
                consume(held_output, sent);
                if !held_output.is_empty() {
                    return Poll::Pending;
                }
            }
            ready!(Pin::new(&mut *stream).poll_flush(cx))?;

            let mut read = ReadBuf::new(read_buffer);
            match next {
                Next::Close => return Poll::Ready(Ok(Turn::Close)),
                Next::Await(reply) => {
                    *held_output = ready!(reply.as_mut().poll(cx));
                    *next = Next::Continue;
                    continue;
                }
                _ if is_busy => return Poll::Ready(Ok(Turn::Yield)),
                Next::Continue => {}
                Next::Read => {
                    ready!(Pin::new(&mut *stream).poll_read(cx, &mut read))?;
                    if read.filled().is_empty() {
                        return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                    }
                }
            }

            let (arrived, started) = (read.filled(), core.node.clock.now());
            output.clear();
            let served = if held_input.is_empty() {
                let served = protocol.serve(arrived, output, started);
                held_input.extend_from_slice(&arrived[served.consumed..]);
                served
            } else {
                held_input.extend_from_slice(arrived);
                let served = protocol.serve(held_input, output, started);
                consume(held_input, served.consumed);
                served
            };
            let finished = core.node.clock.now();
            let sent = write_some(stream, cx, output)?;
            held_output.extend_from_slice(&output[sent..]);
            core.node.latency(core.index).record(finished - started, served.requests as u64);
            is_busy = arrived.len() == READ_SIZE || matches!(served.next, Next::Continue);
            *next = served.next;
        }
    }
}

impl<S, P> Drop for Connection<'_, S, P> {
    fn drop(&mut self) {
        self.core.backlog.borrow_mut().close(&self.link);
    }
}

/// Writes until the socket is full, and returns how much it took.
#[inline]
fn write_some(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    bytes: &[u8],
) -> io::Result<usize> {
    let mut sent = 0;
    while sent < bytes.len() {
        match Pin::new(&mut *stream).poll_write(cx, &bytes[sent..])? {
            Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
            Poll::Ready(count) => sent += count,
            Poll::Pending => break,
        }
    }
    Ok(sent)
}

/// Drops the first bytes, and gives back the memory that the rest do not need.
fn consume(bytes: &mut Vec<u8>, count: usize) {
    bytes.drain(..count);
    if bytes.len() <= bytes.capacity() / 4 {
        bytes.shrink_to_fit();
    }
}
