//! Moves a connection's calls over its wire, in batches.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep_until};

use super::calls::Calls;
use super::wire::{Received, Wire};
use crate::error::Error;

/// Replies are handed out in so many shares, with a write after each. The server then works on one
/// share's next calls while the callers of another run.
const SHARES: usize = 4;
const MIN_SHARE: usize = 64;

/// Runs until the connection fails, then closes `calls`.
///
/// When it starts failing, `sibling` is suspected too, so that the next call to a frozen node does
/// not wait for a deadline of its own there.
pub async fn carry(wire: Wire, calls: &Calls, sibling: Option<&Calls>) -> Error {
    let mut traffic = Traffic {
        wire,
        calls,
        sibling,
        sending: Vec::new(),
        sent: 0,
        received: VecDeque::new(),
        has_stepped_back: false,
        alarm: Box::pin(sleep_until(Instant::now())),
    };
    let Err(error) = poll_fn(|cx| traffic.poll(cx)).await;
    calls.close(error.clone());
    error
}

struct Traffic<'a> {
    wire: Wire,
    calls: &'a Calls,
    sibling: Option<&'a Calls>,
    sending: Vec<u8>,
    sent: usize,
    received: VecDeque<Received>,
    has_stepped_back: bool,
    alarm: Pin<Box<Sleep>>,
}

impl Traffic<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Infallible, Error>> {
        self.receive(cx)?;
        self.send(cx)?;
        if self.received.is_empty() {
            // Replies that have arrived count before time does.
            self.enforce_deadlines(cx)?;
        } else {
            self.step_back(cx);
        }
        Poll::Pending
    }

    fn receive(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let mut reading = Ok(());
        while reading.is_ok()
            && let Poll::Ready(next) = self.wire.frames.poll_next_unpin(cx)
        {
            reading = self.wire.check(next).map(|received| self.received.push_back(received));
        }
        if !self.received.is_empty() {
            let now = Instant::now();
            self.calls.update(|table| {
                let share =
                    if reading.is_ok() { MIN_SHARE.max(table.len() / SHARES) } else { usize::MAX };
                let mut replies = self.received.drain(..share.min(self.received.len()));
                replies.try_for_each(|received| table.deliver(received, now))
            })?;
        }
        reading
    }

    fn send(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        loop {
            let written = self.poll_write(cx);
            let written = written.map_err(|error| Error::unreachable(&self.calls.node, error))?;
            let mut table = self.calls.lock();
            table.is_write_blocked = written.is_pending();
            if table.is_write_blocked || table.unsent.is_empty() {
                table.task = Some(cx.waker().clone());
                return Ok(());
            }
            if !std::mem::take(&mut self.has_stepped_back) {
                self.step_back(cx);
                return Ok(());
            }
            std::mem::swap(&mut table.unsent, &mut self.sending);
        }
    }

    fn enforce_deadlines(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let Some(check_at) = self.calls.lock().check_at else { return Ok(()) };
        if check_at != self.alarm.deadline() {
            self.alarm.as_mut().reset(check_at);
        }
        if self.alarm.as_mut().poll(cx).is_ready() {
            let was_usable = self.calls.is_usable();
            self.calls.update(|table| table.check(Instant::now()))?;
            if was_usable && let (Some(sibling), Some(error)) = (self.sibling, self.calls.failure())
            {
                sibling.suspect(error);
            }
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    /// Goes to the back of the run queue, so that the callers who are ready join the next write.
    fn step_back(&mut self, cx: &mut Context<'_>) {
        self.has_stepped_back = true;
        cx.waker().wake_by_ref();
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        let mut stream = Pin::new(self.wire.frames.get_mut());
        while self.sent < self.sending.len() {
            match ready!(stream.as_mut().poll_write(cx, &self.sending[self.sent..]))? {
                0 => return Poll::Ready(Err(std::io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        self.sending.clear();
        self.sent = 0;
        stream.poll_flush(cx)
    }
}
