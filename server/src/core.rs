//! One thread's own state, and its loop.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Receiver;
use pith_cache::Shard;

use crate::backlog::Backlog;
use crate::connection::Buffers;
use crate::node::{Job, Node, ShardGuard};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

/// A connection's id has its core's index above this many bits.
const CONNECTION_BITS: u32 = 48;

pub struct Core {
    pub node: Arc<Node>,
    /// Also that of its shard.
    pub index: usize,
    /// Lent to whichever connection is being served.
    pub buffers: RefCell<Buffers>,
    pub backlog: RefCell<Backlog>,
}

impl Core {
    pub fn new(node: Arc<Node>, index: usize, backlog: usize) -> Rc<Self> {
        let backlog = RefCell::new(Backlog::new(backlog, (index as u64) << CONNECTION_BITS));
        Rc::new(Self { node, index, buffers: RefCell::new(Buffers::new()), backlog })
    }

    pub fn shard(&self) -> ShardGuard<'_> {
        self.node.lock(self.index)
    }

    /// Calls `slice` with this core's shard and the time until it gives a result. Requests that
    /// have arrived are served between the calls.
    pub async fn in_slices<T>(&self, mut slice: impl FnMut(&mut Shard, u32) -> Option<T>) -> T {
        loop {
            if let Some(result) = slice(&mut self.shard(), self.node.clock.seconds()) {
                return result;
            }
            tokio::task::yield_now().await;
        }
    }
}

/// The core that serves a connection.
pub fn index_of(connection: u64) -> usize {
    (connection >> CONNECTION_BITS) as usize
}

pub async fn run(core: Rc<Core>, jobs: Receiver<Job>) {
    tokio::task::spawn_local(upkeep(Rc::clone(&core)));
    loop {
        core.node.has_jobs(core.index).await;
        jobs.try_iter().for_each(|job| job(&core));
    }
}

async fn upkeep(core: Rc<Core>) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        core.in_slices(|shard, now| (!shard.upkeep(now)).then_some(())).await;
    }
}
