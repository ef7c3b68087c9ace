//! The state that one core's connections share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::spawn_local;

use super::backlog::Backlog;
use super::busy_poll::BusyPoll;
use super::large_requests::{LARGE, LargeRequests};
use crate::control::Node;
use crate::shards::ConnectionId;
use crate::sizing::Sizing;

/// The most that one turn reads.
pub const READ_SIZE: usize = 32 << 10;

pub struct Worker {
    pub node: Arc<Node>,
    /// Also that of its shard.
    pub index: usize,
    /// Lent to whichever connection is being served.
    pub buffers: RefCell<Buffers>,
    pub backlog: RefCell<Backlog>,
    /// Each protocol has its own, so that a slow Redis client cannot hold up a sidecar's calls.
    pub large_native_requests: Rc<LargeRequests>,
    pub large_redis_requests: Rc<LargeRequests>,
    pub busy_poll: BusyPoll,
    connections_opened: Cell<u64>,
}

pub struct Buffers {
    /// Reads go after the first [`LARGE`] bytes. The start of a request that an earlier read left
    /// unfinished is put just before them, so the new bytes need not be copied to join it.
    pub input: Box<[u8]>,
    pub output: Vec<u8>,
}

impl Worker {
    /// Call it on the core's own runtime.
    pub fn start(node: Arc<Node>, index: usize, sizing: &Sizing) -> Rc<Self> {
        let buffers = Buffers { input: vec![0; LARGE + READ_SIZE].into(), output: Vec::new() };
        let worker = Rc::new(Self {
            node,
            index,
            buffers: buffers.into(),
            backlog: Backlog::new(sizing.backlog).into(),
            large_native_requests: LargeRequests::new(sizing.backlog / 4).into(),
            large_redis_requests: LargeRequests::new(sizing.backlog / 3).into(),
            busy_poll: BusyPoll::new(sizing.busy_poll),
            connections_opened: 0.into(),
        });
        let poller = Rc::clone(&worker);
        spawn_local(async move { poller.busy_poll.run(&poller.node.shards.clock).await });
        spawn_local(Rc::clone(&worker).deliver_notices());
        worker
    }

    /// How many bytes the large requests of both protocols have reserved.
    pub fn reserved(&self) -> usize {
        self.large_native_requests.reserved() + self.large_redis_requests.reserved()
    }

    pub fn next_connection_id(&self) -> ConnectionId {
        self.connections_opened.update(|count| count + 1);
        ConnectionId::new(self.index, self.connections_opened.get())
    }

    async fn deliver_notices(self: Rc<Self>) {
        let mailboxes = &self.node.shards.mailboxes;
        loop {
            mailboxes.wait(self.index).await;
            let backlog = self.backlog.borrow();
            mailboxes.take(self.index).for_each(|(id, notice)| backlog.deliver(id, notice));
        }
    }
}
