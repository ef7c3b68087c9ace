//! One connection as its callers see it.

use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, ready};

use pith_protocol::{Key, Request};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::table::{Caller, Owed, Table};
use super::wire::{Endpoint, Received};
use crate::address::NodeAddress;
use crate::error::Error;

pub struct Calls {
    pub node: NodeAddress,
    /// Notified when [`is_usable`](Self::is_usable) changes.
    pub changed: Notify,
    is_usable: AtomicBool,
    table: Mutex<Table>,
}

/// A request that has been queued. Dropping it forgets the reply.
pub struct Call<'k> {
    pub calls: Arc<Calls>,
    /// No later than when it was queued.
    pub asked_at: Instant,
    /// `None` once it is freed.
    slot: Option<usize>,
    /// A result that [`arrival`](Self::arrival) has taken out of the slot.
    arrived: Option<Result<Received, Error>>,
    lease_key: Option<&'k Key<'k>>,
}

impl Calls {
    pub fn new(endpoint: &Endpoint) -> Arc<Self> {
        Arc::new(Self {
            node: endpoint.address.clone(),
            changed: Notify::new(),
            is_usable: true.into(),
            table: Mutex::new(Table::new(endpoint)),
        })
    }

    /// Whether it is neither closed nor failing.
    #[inline]
    pub fn is_usable(&self) -> bool {
        self.is_usable.load(Relaxed)
    }

    pub fn failure(&self) -> Option<Error> {
        self.lock().failure.clone()
    }

    /// Queues a request. `lease_key` is its key, if it asks for a lease.
    #[inline]
    pub fn submit<'k>(
        self: &Arc<Self>,
        request: &Request<'_>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Call<'k>, Error> {
        self.start(request, Owed::Reply, lease_key)
    }

    /// Queues a request that has no deadline.
    pub fn submit_slow(self: &Arc<Self>, request: &Request<'_>) -> Result<Call<'static>, Error> {
        self.start(request, Owed::SlowReply, None)
    }

    /// Queues a request whose reply nobody waits for. Returns whether there was room.
    pub fn send(&self, request: &Request<'_>) -> bool {
        self.send_if(request, || true)
    }

    /// As [`send`](Self::send), if `is_wanted`. No other request is queued between the two.
    pub fn send_if(&self, request: &Request<'_>, is_wanted: impl FnOnce() -> bool) -> bool {
        let mut table = self.lock();
        is_wanted() && table.queue(request, Owed::Reply, Caller::Gone(None)).is_ok()
    }

    pub fn suspect(&self, error: Error) {
        self.update(|table| table.suspect(error));
    }

    pub fn close(&self, error: Error) {
        self.update(|table| table.close(error));
    }

    pub fn reopen(&self) {
        self.update(Table::reopen);
    }

    #[inline]
    fn start<'k>(
        self: &Arc<Self>,
        request: &Request<'_>,
        owed: Owed,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Call<'k>, Error> {
        let mut table = self.lock();
        let slot = Some(table.queue(request, owed, Caller::Present(None))?);
        Ok(Call { calls: Arc::clone(self), asked_at: table.clock, slot, arrived: None, lease_key })
    }

    /// For any change that may make the connection usable or not.
    #[inline]
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.lock();
        let result = change(&mut table);
        if table.failure.is_none() != self.is_usable() {
            self.is_usable.store(table.failure.is_none(), Relaxed);
            self.changed.notify_one();
        }
        result
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Call<'_> {
    /// The node's reply, which may be a refusal. An error means that none came.
    #[inline]
    pub async fn reply(&mut self) -> Result<Received, Error> {
        poll_fn(|cx| {
            if let Some(result) = self.arrived.take() {
                return Poll::Ready(result);
            }
            let slot = self.slot.expect("a call is answered once");
            let (result, is_freed) = ready!(self.calls.lock().poll_result(slot, cx));
            self.slot = self.slot.filter(|_| !is_freed);
            Poll::Ready(result)
        })
        .await
    }

    /// Returns once [`reply`](Self::reply) would. Call that next, with no wait between.
    #[inline]
    pub async fn arrival(&mut self) {
        self.arrived = Some(self.reply().await);
    }

    /// After a reply that advised waiting: returns once the lease has ended or the node has failed.
    pub async fn wake(&mut self) {
        if let Some(slot) = self.slot {
            poll_fn(|cx| self.calls.lock().poll_wake(slot, cx)).await;
        }
    }

    /// The same call, once its reply has been taken.
    pub fn detach(&mut self) -> Call<'static> {
        let (calls, slot) = (Arc::clone(&self.calls), self.slot.take());
        Call { calls, asked_at: self.asked_at, slot, arrived: None, lease_key: None }
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.calls.lock().abandon(slot, self.lease_key.map(|key| Box::new(key.to_buf())));
        }
    }
}

/// Fails a connection's calls when its task is aborted, or its runtime shuts down.
pub struct CloseOnDrop(pub Arc<Calls>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let let_go = || Error::unreachable(&self.0.node, "the client has let go of it");
        self.0.close(self.0.failure().unwrap_or_else(let_go));
    }
}
