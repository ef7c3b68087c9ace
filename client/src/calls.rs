//! The calls that are under way on one connection.
//!
//! Callers write their requests straight into one buffer, which the connection's task sends whole.
//! A call costs no allocation, timer or clock reading: deadlines are counted in the task's ticks.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use pith_protocol::{Advice, Key, KeyBuf, Lookup, Release, Reply, Request};
use slab::Slab;

use crate::Error;
use crate::wire::Received;

/// A call is overdue after this many ticks.
pub const TICKS_PER_DEADLINE: u32 = 4;

const MAX_CALLS: usize = 1 << 18;
const MAX_UNSENT: usize = 32 << 20;

pub struct Calls {
    pub node: SocketAddr,
    /// While the node has no room for this connection, its calls go on the first.
    pub is_turned_away: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
pub struct Table {
    pub unsent: Vec<u8>,
    /// The connection's task, while it has nothing to send.
    pub sender: Option<Waker>,
    /// A call's id is its key here, which is not reused while the server may still answer it.
    slots: Slab<Slot>,
    tick: u32,
    closed: Option<Error>,
}

struct Slot {
    owed: Owed,
    since: u32,
    caller: Caller,
    result: Option<Result<Received, Error>>,
}

/// What the server has yet to send for a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owed {
    Reply,
    Wake,
    Nothing,
}

enum Caller {
    Present(Option<Waker>),
    /// With the key, if a lease on it may still be granted, and must then be given back.
    Gone(Option<Box<KeyBuf>>),
}

/// A request that has been queued. Dropping it forgets the reply.
pub struct Call<'k> {
    pub calls: Arc<Calls>,
    /// `None` once the slot is freed.
    id: Option<usize>,
    lease_key: Option<&'k Key<'k>>,
}

impl Calls {
    pub fn new(node: SocketAddr) -> Arc<Self> {
        Arc::new(Self { node, is_turned_away: false.into(), table: Mutex::default() })
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a request. `lease_key` is its key, if it asks for a lease.
    #[inline]
    pub fn submit<'k>(
        self: &Arc<Self>,
        request: &Request<'_>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Call<'k>, Error> {
        let mut table = self.lock();
        if let Some(error) = &table.closed {
            return Err(error.clone());
        }
        if table.slots.len() >= MAX_CALLS || table.unsent.len() >= MAX_UNSENT {
            return Err(Error::Busy { node: self.node });
        }
        let id = table.queue(request, Caller::Present(None));
        drop(table);
        Ok(Call { calls: Arc::clone(self), id: Some(id), lease_key })
    }
}

impl Table {
    /// Queues a request whose reply nobody waits for.
    pub fn send(&mut self, request: &Request<'_>) {
        self.queue(request, Caller::Gone(None));
    }

    /// Hands a reply to its call. A frame that answers no call is the connection's last error.
    #[inline]
    pub fn deliver(&mut self, received: Received, node: SocketAddr) -> Result<(), Error> {
        let (id, reply) = (received.id as usize, received.reply(node));
        let Some(slot) = self.slots.get_mut(id).filter(|slot| slot.owed != Owed::Nothing) else {
            return Err(reply.err().unwrap_or_else(|| crate::wire::unexpected(node)));
        };
        let must_wait = matches!(reply, Ok(Reply::Lookup(Lookup { advice: Advice::Wait, .. })));
        drop(reply);
        if slot.owed == Owed::Reply {
            slot.result = Some(Ok(received));
        }
        slot.owed = if must_wait { Owed::Wake } else { Owed::Nothing };
        self.notify(id, node);
        Ok(())
    }

    /// Moves time on by a tick, and says what the calls need.
    pub fn tick(&mut self) -> Tick {
        self.tick = self.tick.wrapping_add(1);
        let replies = self.slots.iter().filter(|(_, slot)| slot.owed == Owed::Reply);
        match replies.map(|(_, slot)| self.tick.wrapping_sub(slot.since)).max() {
            Some(oldest) => Tick::Awaiting { ticks: oldest },
            None if self.slots.iter().any(|(_, slot)| slot.owed == Owed::Wake) => Tick::OnlyWaiters,
            None => {
                // Otherwise every later tick would walk the slots of the largest burst.
                self.slots.shrink_to_fit();
                Tick::Idle
            }
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_owed_anything(&self) -> bool {
        self.slots.iter().any(|(_, slot)| slot.owed != Owed::Nothing)
    }

    /// Fails these calls and all later ones: the connection's task has ended.
    pub fn close(&mut self, error: Error, node: SocketAddr) {
        self.fail(&error, true, node);
        self.closed = Some(error);
    }

    /// Fails every call that is still waiting. If the connection is gone, so is all that it owed.
    pub fn fail(&mut self, error: &Error, is_closed: bool, node: SocketAddr) {
        let owing: Vec<usize> = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.owed != Owed::Nothing)
            .map(|(id, _)| id)
            .collect();
        for id in owing {
            let slot = &mut self.slots[id];
            slot.result.get_or_insert_with(|| Err(error.clone()));
            if is_closed {
                slot.owed = Owed::Nothing;
            }
            self.notify(id, node);
        }
        if is_closed {
            self.unsent.clear();
        }
    }

    #[inline]
    fn queue(&mut self, request: &Request<'_>, caller: Caller) -> usize {
        let id =
            self.slots.insert(Slot { owed: Owed::Reply, since: self.tick, caller, result: None });
        request.write(id as u32, &mut self.unsent);
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
        id
    }

    /// Wakes a call's caller, or does what is left to do for one that has gone.
    #[inline]
    fn notify(&mut self, id: usize, node: SocketAddr) {
        let slot = &mut self.slots[id];
        match &mut slot.caller {
            Caller::Present(waker) => waker.take().into_iter().for_each(Waker::wake),
            Caller::Gone(_) if slot.owed != Owed::Nothing => {}
            Caller::Gone(_) => {
                if let Slot { caller: Caller::Gone(Some(key)), result: Some(Ok(received)), .. } =
                    self.slots.remove(id)
                    && let Ok(Reply::Lookup(Lookup { advice: Advice::Resolve(lease), .. })) =
                        received.reply(node)
                {
                    self.send(&Request::Release {
                        key: key.as_key(),
                        lease,
                        reason: Release::Abandoned,
                    });
                }
            }
        }
    }
}

pub enum Tick {
    Idle,
    /// The oldest reply has been owed for this long.
    Awaiting {
        ticks: u32,
    },
    /// Only wakes are owed, which have no deadline, so a frozen node would go unnoticed.
    OnlyWaiters,
}

impl Call<'_> {
    #[inline]
    pub async fn reply(&mut self) -> Result<Received, Error> {
        self.wait_for(|slot| slot.result.take()).await
    }

    /// After a reply that advised waiting: returns once the lease has ended or the node has failed.
    pub async fn wake(&mut self) {
        if self.id.is_some() {
            self.wait_for(|slot| {
                (slot.owed == Owed::Nothing || slot.result.is_some()).then_some(())
            })
            .await;
        }
    }

    /// The same call, once its reply has been taken.
    pub fn detach(mut self) -> Call<'static> {
        Call { calls: Arc::clone(&self.calls), id: self.id.take(), lease_key: None }
    }

    #[inline]
    fn wait_for<T>(
        &mut self,
        mut take: impl FnMut(&mut Slot) -> Option<T>,
    ) -> impl Future<Output = T> {
        poll_fn(move |cx| {
            let id = self.id.expect("a call is answered once");
            let mut table = self.calls.lock();
            let slot = &mut table.slots[id];
            let Some(taken) = take(slot) else {
                slot.caller = Caller::Present(Some(cx.waker().clone()));
                return Poll::Pending;
            };
            if slot.owed == Owed::Nothing {
                table.slots.remove(id);
                self.id = None;
            }
            Poll::Ready(taken)
        })
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut table = self.calls.lock();
            table.slots[id].caller = Caller::Gone(self.lease_key.map(|key| Box::new(key.to_buf())));
            table.notify(id, self.calls.node);
        }
    }
}
