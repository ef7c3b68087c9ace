//! The shards, which any thread may borrow. It uses no other module of the server.

mod batch;
mod mailboxes;
mod walk;

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard};

pub use batch::{BATCH, Batch, Done, Queued};
use crossbeam::utils::CachePadded;
pub use mailboxes::{ConnectionId, Mailboxes, Notice};
use pith_cache::Shard;
pub use pith_daemon::Clock;
use pith_protocol::dns::Name;
use pith_protocol::route::Route;

/// About as long as another core holds a shard for one batch. Sleeping and waking takes longer.
const SPINS: usize = 1000;

pub struct Shards {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    pub clock: Clock,
    pub mailboxes: Mailboxes,
}

impl Shards {
    pub fn new(shards: Vec<Shard>, clock: Clock) -> Self {
        Self {
            mailboxes: Mailboxes::new(shards.len()),
            shards: shards.into_iter().map(Mutex::new).map(CachePadded::new).collect(),
            clock,
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// The shard that holds the answers for a name.
    #[inline]
    pub fn of_name(&self, name: Name<'_>) -> usize {
        if self.count() == 1 { 0 } else { Route::of(name).shard(self.count()) }
    }

    #[inline]
    pub fn of_redis_key(&self, key: &[u8]) -> usize {
        if self.count() == 1 { 0 } else { Route::of_redis_key(key).shard(self.count()) }
    }

    /// Borrows a shard. Hold it for one batch or slice, and never across an await.
    #[inline]
    pub fn lock(&self, index: usize) -> ShardGuard<'_> {
        for _ in 0..SPINS {
            if let Some(guard) = self.try_lock(index) {
                return guard;
            }
            std::hint::spin_loop();
        }
        let shard = self.shards[index].lock().expect("a shard is not used after a panic");
        ShardGuard { shard, mailboxes: &self.mailboxes }
    }

    #[inline]
    fn try_lock(&self, index: usize) -> Option<ShardGuard<'_>> {
        Some(ShardGuard { shard: self.shards[index].try_lock().ok()?, mailboxes: &self.mailboxes })
    }

    /// Borrows each shard in turn. Let go of one before taking the next.
    pub fn each(&self) -> impl Iterator<Item = ShardGuard<'_>> {
        (0..self.count()).map(|index| self.lock(index))
    }

    /// Calls `slice` with a shard and the time until it gives a result. The thread serves the
    /// requests that have arrived between the calls.
    pub async fn in_slices<T>(
        &self,
        index: usize,
        mut slice: impl FnMut(&mut Shard, u32) -> Option<T>,
    ) -> T {
        loop {
            if let Some(result) = slice(&mut self.lock(index), self.clock.seconds()) {
                return result;
            }
            tokio::task::yield_now().await;
        }
    }
}

/// A locked shard. Letting go of it posts a notice to each caller whose wait for a lease has ended.
pub struct ShardGuard<'a> {
    shard: MutexGuard<'a, Shard>,
    mailboxes: &'a Mailboxes,
}

impl Drop for ShardGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        for caller in self.shard.take_woken() {
            let notice = Notice::LeaseEnded { request: caller.request };
            self.mailboxes.post(ConnectionId(caller.connection), notice);
        }
    }
}

impl Deref for ShardGuard<'_> {
    type Target = Shard;

    #[inline]
    fn deref(&self) -> &Shard {
        &self.shard
    }
}

impl DerefMut for ShardGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Shard {
        &mut self.shard
    }
}
