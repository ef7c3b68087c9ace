//! Reads a connection's frames. Those that concern one entry are answered in batches.

use std::fmt;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use pith_protocol::frame::{Frame, FrameError, MAX_REQUEST};
use pith_protocol::{ErrorCode, Reply, Request};

use super::answers::{self, Answerer};
use super::follow::Follower;
use super::slow::Job;
use super::{apply, redis_entries};
use crate::control::Node;
use crate::protocols::{FLUSH_AT, Next, Served, Session};
use crate::shards::{Batch, ConnectionId, Done, Notice};

/// A native connection, after its handshake.
pub struct NativeSession {
    node: Arc<Node>,
    peer: Peer,
    /// Of the batch that the input starts with, if the replies had to be sent before its end.
    done: Done,
    answerer: Answerer,
    follower: Follower,
}

/// Where a connection comes from. A Unix socket has no address.
#[derive(Clone, Copy)]
struct Peer(Option<SocketAddr>);

/// What came of answering the batch that the input starts with.
enum Batched {
    All {
        len: usize,
        requests: usize,
    },
    OutputIsFull,
    /// The input starts with no request that can join a batch.
    Nothing,
}

impl Session for NativeSession {
    fn serve(&mut self, input: &[u8], output: &mut Vec<u8>, now: Duration) -> Served {
        let mut served = Served { consumed: 0, requests: 0, next: Next::Continue };
        while served.consumed < input.len() {
            if output.len() >= FLUSH_AT {
                return served;
            }
            let rest = &input[served.consumed..];
            let (len, requests, next) = match self.answer_batch(rest, output, now.as_secs() as u32)
            {
                Batched::All { len, requests } => (len, requests, None),
                Batched::OutputIsFull => return served,
                Batched::Nothing => self.answer_one(rest, output, now),
            };
            served.consumed += len;
            served.requests += requests;
            if let Some(next) = next {
                return Served { next, ..served };
            }
        }
        Served { next: Next::Read { expected_len: 0 }, ..served }
    }

    fn handle_notice(&mut self, notice: Notice, output: &mut Vec<u8>, now: Duration) {
        match notice {
            Notice::LeaseEnded { request } => Reply::Wake.write(request, output),
            Notice::PurgeLogGrew => self.follower.reply_if_log_grew(&self.node, output, now),
        }
    }

    #[inline]
    fn timeout(&self) -> Option<Duration> {
        self.follower.deadline()
    }

    fn handle_timeout(&mut self, output: &mut Vec<u8>, now: Duration) -> ControlFlow<()> {
        self.follower.reply(&self.node, output, now);
        ControlFlow::Continue(())
    }
}

impl NativeSession {
    pub fn new(node: Arc<Node>, id: ConnectionId, peer: Option<SocketAddr>) -> Self {
        let (answerer, follower) = (Answerer::new(id), Follower::new(id));
        Self { node, peer: Peer(peer), done: Done::default(), answerer, follower }
    }

    #[inline]
    fn answer_batch(&mut self, input: &[u8], output: &mut Vec<u8>, now: u32) -> Batched {
        let (shards, mut batch) = (&*self.node.shards, Batch::new());
        let len = answers::gather(input, shards, &mut batch);
        if len == 0 {
            return self.answer_redis_batch(input, output, now);
        }
        let is_done = batch.run(shards, &mut self.done, |shard, group| {
            self.answerer.answer_group(shard, group, self.node.traffic.tap(), output, now)
        });
        self.end_batch(is_done, len, batch.len())
    }

    #[inline(never)]
    fn answer_redis_batch(&mut self, input: &[u8], output: &mut Vec<u8>, now: u32) -> Batched {
        let (shards, mut batch) = (&*self.node.shards, Batch::new());
        let len = redis_entries::gather(input, shards, &mut batch);
        if len == 0 {
            return Batched::Nothing;
        }
        let is_done = batch.run(shards, &mut self.done, |shard, group| {
            redis_entries::answer_group(shard, group, self.node.traffic.tap(), output, now)
        });
        self.end_batch(is_done, len, batch.len())
    }

    #[inline]
    fn end_batch(&mut self, is_done: bool, len: usize, requests: usize) -> Batched {
        if !is_done {
            return Batched::OutputIsFull;
        }
        self.done = Done::default();
        Batched::All { len, requests }
    }

    /// Takes the frame that `input` starts with. Returns its length, the number of requests that it
    /// was, and what the connection must do before it goes on, if anything.
    #[inline(never)]
    fn answer_one(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        now: Duration,
    ) -> (usize, usize, Option<Next>) {
        let frame = match Frame::peek(input, MAX_REQUEST) {
            Ok(Some(frame)) => frame,
            Ok(None) => return (0, 0, Some(Next::Read { expected_len: announced_len(input) })),
            Err(error) => {
                Reply::error(ErrorCode::BadFraming, error).write(0, output);
                return (0, 0, Some(Next::Close));
            }
        };
        let job = match Request::read(&frame) {
            Ok(request) => self.answer_control(request, frame.id, output, now),
            Err(error) => {
                let is_unknown = matches!(error, FrameError::UnknownOpcode { .. });
                let code =
                    if is_unknown { ErrorCode::UnknownOpcode } else { ErrorCode::BadRequest };
                Reply::error(code, error).write(frame.id, output);
                None
            }
        };
        (
            frame.wire_len(),
            1,
            job.map(|job| Next::Await(job.start(Arc::clone(&self.node), frame.id))),
        )
    }

    /// Answers a request that cannot join a batch, or returns the job that will.
    fn answer_control(
        &mut self,
        request: Request<'_>,
        id: u32,
        output: &mut Vec<u8>,
        now: Duration,
    ) -> Option<Job> {
        let reply = match request {
            Request::Ping => Reply::Done,
            Request::Describe => Reply::Node(self.node.describe(now)),
            Request::Stats => return Some(Job::Stats),
            Request::Snapshot => return Some(Job::Save),
            Request::Export { namespace, cursor } => {
                return Some(Job::Export { namespace, cursor });
            }
            Request::List { target, cursor } => {
                return Some(Job::List { target: Box::new(target.to_buf()), cursor });
            }
            Request::Watch { cursor } => {
                self.node.traffic.watch(cursor, now, |page| Reply::Samples(page).write(id, output));
                return None;
            }
            Request::Purge(purge) => {
                return Some(Job::FinishPurge(self.node.purges.apply_new(purge, self.peer)));
            }
            Request::ApplyPurge { record, wait } => {
                match apply::start(&self.node, record, wait, self.peer, now) {
                    ControlFlow::Break(reply) => reply,
                    ControlFlow::Continue(job) => return Some(job),
                }
            }
            Request::FollowPurges { after } => {
                self.follower.ask(&self.node, id, after, output, now);
                return None;
            }
            // A request with a valid key would have joined a batch, which leaves only a hello.
            _ => match redis_entries::key_of(&request) {
                Some(Err(error)) => Reply::error(ErrorCode::BadRequest, error),
                _ => Reply::error(ErrorCode::BadRequest, "the handshake is already done"),
            },
        };
        reply.write(id, output);
        None
    }
}

impl Drop for NativeSession {
    fn drop(&mut self) {
        self.answerer.disconnect(&self.node.shards);
        self.follower.disconnect(&self.node);
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("a Unix socket"),
        }
    }
}

/// How long an unfinished frame is, if its length has arrived.
fn announced_len(input: &[u8]) -> usize {
    input.first_chunk().map_or(0, |length| length.len() + u32::from_be_bytes(*length) as usize)
}
