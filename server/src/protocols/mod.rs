//! The two protocols. Each has a [`Session`], which turns a connection's bytes into
//! replies. It is given the time, and knows no socket or thread.

pub mod native;
pub mod redis;

use std::ops::ControlFlow;
use std::pin::Pin;
use std::time::Duration;

use crate::shards::Notice;

/// Once its replies reach this size, a session begins no more work and returns [`Next::Continue`].
const FLUSH_AT: usize = 64 << 10;

/// At this size it also stops in the middle of a batch.
const OUTPUT_LIMIT: usize = FLUSH_AT + FLUSH_AT / 2;

/// One connection's side of a protocol. `now` is the time on the node's clock.
pub trait Session {
    /// Answers the whole requests at the start of `input`, by appending to `output`.
    fn serve(&mut self, input: &[u8], output: &mut Vec<u8>, now: Duration) -> Served;

    /// Writes the reply that was waiting for a notice from the core's mailbox.
    fn handle_notice(&mut self, _notice: Notice, _output: &mut Vec<u8>, _now: Duration) {}

    /// When to call [`handle_timeout`](Self::handle_timeout). Any other call may change it.
    fn timeout(&self) -> Option<Duration>;

    /// `Break` closes the connection.
    fn handle_timeout(&mut self, output: &mut Vec<u8>, now: Duration) -> ControlFlow<()>;
}

pub struct Served {
    /// The rest of the input must be offered again.
    pub consumed: usize,
    /// For the latency histogram.
    pub requests: usize,
    pub next: Next,
}

/// What to do once the replies so far are sent.
pub enum Next {
    /// No whole request is left. If one has begun, it will be about `expected_len` bytes long.
    Read {
        expected_len: usize,
    },
    /// Offer the rest of the input as it is, without waiting for more.
    Continue,
    /// Wait for a slow reply, send it, and continue.
    Await(SlowReply),
    Close,
}

pub type SlowReply = Pin<Box<dyn Future<Output = Vec<u8>>>>;
