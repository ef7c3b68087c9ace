//! A connection's request for the next records of the purge log, which may have to wait for one.

use std::time::Duration;

use pith_protocol::{Generation, PurgePage, Reply};

use crate::control::Node;
use crate::shards::ConnectionId;

pub struct Follower {
    connection: ConnectionId,
    waiting: Option<Waiting>,
}

struct Waiting {
    request: u32,
    after: Generation,
    until: Duration,
}

impl Follower {
    pub fn new(connection: ConnectionId) -> Self {
        Self { connection, waiting: None }
    }

    /// Replies at once, unless the log ends at `after`. Only one request waits, so this ends the
    /// wait of any earlier one.
    pub fn ask(
        &mut self,
        node: &Node,
        id: u32,
        after: Generation,
        out: &mut Vec<u8>,
        now: Duration,
    ) {
        self.reply(node, out, now);
        self.waiting = Some(Waiting { request: id, after, until: now + PurgePage::LONGEST_WAIT });
        self.reply_if_log_grew(node, out, now);
    }

    pub fn reply_if_log_grew(&mut self, node: &Node, output: &mut Vec<u8>, now: Duration) {
        let has_news = |waiting: &Waiting| !node.purges.follow(waiting.after, self.connection);
        if self.waiting.as_ref().is_some_and(has_news) {
            self.reply(node, output, now);
        }
    }

    /// Ends the wait, if there is one, with whatever records the log has.
    pub fn reply(&mut self, node: &Node, output: &mut Vec<u8>, now: Duration) {
        let Some(Waiting { request, after, .. }) = self.waiting.take() else { return };
        node.purges.unfollow(self.connection);
        let write = |page: PurgePage<'_>| Reply::Purges(page).write(request, output);
        node.purges.read_page(after, now.as_millis() as u64, write);
    }

    /// When the waiting request must be answered.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        self.waiting.as_ref().map(|waiting| waiting.until)
    }

    pub fn disconnect(&self, node: &Node) {
        if self.waiting.is_some() {
            node.purges.unfollow(self.connection);
        }
    }
}
