//! The task behind one connection: it sends, receives, enforces the deadline and reconnects.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use pith_protocol::{ErrorCode, Request};
use tokio::io::AsyncWrite;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::calls::{Calls, TICKS_PER_DEADLINE, Tick};
use crate::node::Health;
use crate::wire::{Endpoint, Received, Wire};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(250);

/// Replies are handed out in so many shares, with a write after each. The server then works on one
/// share's next calls while the callers of another run.
const SHARES: usize = 4;
const MIN_SHARE: usize = 64;

pub struct Connection {
    pub endpoint: Endpoint,
    pub shard: u16,
    pub calls: Arc<Calls>,
    pub health: Arc<Health>,
}

impl Connection {
    /// Runs until the task is aborted.
    pub async fn run(self) -> Infallible {
        let mut retry = FIRST_RETRY;
        loop {
            // Replies that have arrived count before time does.
            let error = tokio::select! {
                biased;
                error = self.converse(&mut retry) => error,
                error = self.watch() => error,
            };
            // Any core serves any name, so a node with no room for more connections is not down.
            let is_spare = self.shard != 0
                && matches!(error, Error::Server { code: ErrorCode::Overloaded, .. });
            self.calls.is_turned_away.store(is_spare, Relaxed);
            if !is_spare {
                self.health.mark_down(&error);
            }
            self.calls.lock().fail(&error, true, self.calls.node);
            // A call shows that another connection has found the node again.
            let _ = timeout(retry, poll_fn(|cx| self.poll_called(cx))).await;
            retry = LAST_RETRY.min(retry * 2);
        }
    }

    async fn converse(&self, retry: &mut Duration) -> Error {
        let (wire, shards) = match self.endpoint.open(self.shard).await {
            Ok(opened) => opened,
            Err(error) => return error,
        };
        self.calls.is_turned_away.store(false, Relaxed);
        self.health.set_shards(shards);
        self.health.mark_up();
        *retry = FIRST_RETRY;
        let mut traffic = Traffic {
            wire,
            sending: Vec::new(),
            sent: 0,
            received: VecDeque::new(),
            has_stepped_back: false,
        };
        let Err(error) = poll_fn(|cx| self.poll_traffic(&mut traffic, cx)).await;
        error
    }

    fn poll_traffic(
        &self,
        traffic: &mut Traffic,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Infallible, Error>> {
        let node = self.calls.node;
        let reading = traffic.receive(cx);
        if !traffic.received.is_empty() {
            self.health.mark_up();
            let mut table = self.calls.lock();
            let share =
                if reading.is_ok() { MIN_SHARE.max(table.len() / SHARES) } else { usize::MAX };
            let mut replies = traffic.received.drain(..share.min(traffic.received.len()));
            replies.try_for_each(|received| table.deliver(received, node))?;
        }
        reading?;
        let sending = self.poll_sending(traffic, cx);
        if !traffic.received.is_empty() {
            traffic.step_back(cx);
        }
        sending
    }

    fn poll_sending(
        &self,
        traffic: &mut Traffic,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Infallible, Error>> {
        loop {
            let sent = ready!(traffic.poll_send(cx));
            sent.map_err(|error| Error::unreachable(self.calls.node, error))?;
            let mut table = self.calls.lock();
            if table.unsent.is_empty() {
                table.sender = Some(cx.waker().clone());
                return Poll::Pending;
            }
            if !std::mem::take(&mut traffic.has_stepped_back) {
                traffic.step_back(cx);
                return Poll::Pending;
            }
            std::mem::swap(&mut table.unsent, &mut traffic.sending);
        }
    }

    /// Fails calls at the deadline, and returns once the node has been silent for too long.
    async fn watch(&self) -> Error {
        let (node, deadline) = (self.calls.node, self.endpoint.config.deadline);
        // The timer rounds each sleep up to a millisecond.
        let tick = (deadline / TICKS_PER_DEADLINE)
            .saturating_sub(Duration::from_millis(1))
            .max(Duration::from_micros(500));
        let error = Error::Timeout { node };
        loop {
            poll_fn(|cx| self.poll_called(cx)).await;
            loop {
                sleep(tick).await;
                let mut table = self.calls.lock();
                match table.tick() {
                    Tick::Idle => break,
                    Tick::OnlyWaiters => table.send(&Request::Ping),
                    Tick::Awaiting { ticks }
                        if tick * ticks > deadline + self.endpoint.patience() =>
                    {
                        return error;
                    }
                    // The replies that are still owed are the probe.
                    Tick::Awaiting { ticks: TICKS_PER_DEADLINE.. } => {
                        self.health.mark_down(&error);
                        table.fail(&error, false, node);
                    }
                    Tick::Awaiting { .. } => {}
                }
            }
        }
    }

    fn poll_called(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut table = self.calls.lock();
        if table.is_owed_anything() {
            return Poll::Ready(());
        }
        table.sender = Some(cx.waker().clone());
        Poll::Pending
    }
}

/// Fails the calls of a node that has left the list, or of a runtime that is shutting down.
impl Drop for Connection {
    fn drop(&mut self) {
        let node = self.calls.node;
        self.calls.lock().close(Error::unreachable(node, "the client has let go of it"), node);
    }
}

struct Traffic {
    wire: Wire,
    sending: Vec<u8>,
    sent: usize,
    received: VecDeque<Received>,
    has_stepped_back: bool,
}

impl Traffic {
    /// Goes to the back of the run queue, so that the callers who are ready join the next write.
    fn step_back(&mut self, cx: &mut Context<'_>) {
        self.has_stepped_back = true;
        cx.waker().wake_by_ref();
    }

    fn receive(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        while let Poll::Ready(next) = self.wire.frames.poll_next_unpin(cx) {
            self.received.push_back(self.wire.check(next)?);
        }
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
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
