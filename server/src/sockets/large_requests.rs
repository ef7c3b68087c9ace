//! Makes large requests take turns, so that many of them at once are slowed and not dropped.
//!
//! A connection reserves room for all of a large request before it reads the rest. While it waits
//! for room, the bytes stay in the kernel and the peer is held back by its socket.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};

/// A request that is longer than this needs a reservation.
pub const LARGE: usize = 16 << 10;

/// While others wait for room, a peer that has some must send more within each of these times,
/// and all of its request within [`MAX_CHECKS`] of them.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_CHECKS: u32 = 40;

/// The room for one protocol's large requests on one core. It is given out first come, first served.
pub struct LargeRequests {
    free_bytes: Arc<Semaphore>,
    capacity: usize,
    waiting: Cell<usize>,
}

impl LargeRequests {
    pub fn new(capacity: usize) -> Self {
        Self { free_bytes: Arc::new(Semaphore::new(capacity)), capacity, waiting: 0.into() }
    }

    #[inline]
    pub fn has_queue(&self) -> bool {
        self.waiting.get() > 0
    }

    pub fn reserved(&self) -> usize {
        self.capacity - self.free_bytes.available_permits()
    }
}

/// One connection's claim to room for one request. Dropping it frees the room.
pub struct Reservation {
    room: Rc<LargeRequests>,
    len: usize,
    state: State,
}

enum State {
    Waiting(Pin<Box<dyn Future<Output = Option<OwnedSemaphorePermit>>>>),
    Granted { _permit: Option<OwnedSemaphorePermit>, arrival: Arrival },
}

/// Watches how fast a request arrives.
struct Arrival {
    next_check: Pin<Box<Sleep>>,
    checks: u32,
    len_at_last_check: usize,
}

impl Reservation {
    /// A request that is longer than all the room gets it to itself.
    pub fn new(room: &Rc<LargeRequests>, len: usize) -> Box<Self> {
        let permit = Arc::clone(&room.free_bytes).acquire_many_owned(len.min(room.capacity) as u32);
        room.waiting.update(|count| count + 1);
        let state = State::Waiting(Box::pin(async { permit.await.ok() }));
        Box::new(Self { room: Rc::clone(room), len, state })
    }

    /// How many bytes the connection may hold under this reservation.
    pub fn granted(&self) -> usize {
        if matches!(self.state, State::Granted { .. }) { self.len } else { 0 }
    }

    pub fn poll_granted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let State::Waiting(permit) = &mut self.state {
            let permit = ready!(permit.as_mut().poll(cx));
            self.room.waiting.update(|count| count - 1);
            let next_check = Box::pin(sleep(CHECK_INTERVAL));
            let arrival = Arrival { next_check, checks: 0, len_at_last_check: 0 };
            self.state = State::Granted { _permit: permit, arrival };
        }
        Poll::Ready(())
    }

    /// Ready if the peer, which has sent `len` bytes and has no more just now, is keeping others
    /// waiting for too long.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>, len: usize) -> Poll<()> {
        let State::Granted { arrival, .. } = &mut self.state else { return Poll::Pending };
        loop {
            ready!(arrival.next_check.as_mut().poll(cx));
            let has_grown = len > std::mem::replace(&mut arrival.len_at_last_check, len);
            arrival.checks = arrival.checks.saturating_add(1);
            if self.room.has_queue() && (!has_grown || arrival.checks >= MAX_CHECKS) {
                return Poll::Ready(());
            }
            arrival.next_check.as_mut().reset(Instant::now() + CHECK_INTERVAL);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if matches!(self.state, State::Waiting(_)) {
            self.room.waiting.update(|count| count - 1);
        }
    }
}
