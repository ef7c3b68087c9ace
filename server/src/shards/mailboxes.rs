//! Carries news from any thread to a connection that is waiting for it.

use crossbeam::queue::SegQueue;
use tokio::sync::Notify;

/// Unique in the process. The index of the core that serves the connection is in its top bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u64);

impl ConnectionId {
    const SERIAL_BITS: u32 = 48;

    pub fn new(core: usize, serial: u64) -> Self {
        Self((core as u64) << Self::SERIAL_BITS | serial)
    }

    fn core(self) -> usize {
        (self.0 >> Self::SERIAL_BITS) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The lease that this request was told to wait for has ended.
    LeaseEnded { request: u32 },
    /// The purge log has a new record.
    PurgeLogGrew,
}

/// One for each core.
pub struct Mailboxes(Box<[Mailbox]>);

#[derive(Default)]
struct Mailbox {
    notices: SegQueue<(ConnectionId, Notice)>,
    has_notices: Notify,
}

impl Mailboxes {
    pub fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| Mailbox::default()).collect())
    }

    pub fn post(&self, connection: ConnectionId, notice: Notice) {
        let mailbox = &self.0[connection.core()];
        mailbox.notices.push((connection, notice));
        mailbox.has_notices.notify_one();
    }

    /// Takes the notices for a core's connections, some of which may have closed.
    pub fn take(&self, core: usize) -> impl Iterator<Item = (ConnectionId, Notice)> {
        std::iter::from_fn(move || self.0[core].notices.pop())
    }

    /// Returns once there may be something to [`take`](Self::take).
    pub async fn wait(&self, core: usize) {
        self.0[core].has_notices.notified().await;
    }
}
