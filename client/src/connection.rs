//! The task behind one connection: it sends, receives, enforces the deadline and reconnects.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use pith_protocol::Request;
use tokio::io::AsyncWrite;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::calls::{Calls, TICKS_PER_DEADLINE, Tick};
use crate::node::Health;
use crate::wire::{Endpoint, Received, Wire};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(250);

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
            self.health.mark_down(&error);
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
        self.health.set_shards(shards);
        self.health.mark_up();
        *retry = FIRST_RETRY;
        let mut traffic = Traffic {
            wire,
            sending: Vec::new(),
            sent: 0,
            received: Vec::new(),
            has_yielded: false,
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
            traffic.received.drain(..).try_for_each(|received| table.deliver(received, node))?;
        }
        reading?;
        loop {
            ready!(traffic.poll_send(cx)).map_err(|error| Error::unreachable(node, error))?;
            let mut table = self.calls.lock();
            if table.unsent.is_empty() {
                table.sender = Some(cx.waker().clone());
                return Poll::Pending;
            }
            // Goes to the back of the run queue once, so that callers who are ready join this write.
            traffic.has_yielded = !traffic.has_yielded;
            if traffic.has_yielded {
                cx.waker().wake_by_ref();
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
    received: Vec<Received>,
    has_yielded: bool,
}

impl Traffic {
    fn receive(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        while let Poll::Ready(next) = self.wire.frames.poll_next_unpin(cx) {
            self.received.push(self.wire.check(next)?);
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
