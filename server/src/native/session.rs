//! Answers native requests in batches, with one lock for each shard that a batch touches.

use std::time::Duration;

use arrayvec::ArrayVec;
use pith_cache::{Caller, Prepared, Shard};
use pith_protocol::frame::{Frame, FrameError, MAX_REQUEST};
use pith_protocol::{Advice, ErrorCode, Key, Reply, Request};

use super::jobs;
use crate::connection::{FLUSH_AT, Next, Protocol, Served};
use crate::core::Core;

/// One bit of a `u64` for each request.
const BATCH: usize = 64;

pub struct Session<'a> {
    core: &'a Core,
    id: u64,
    /// Which requests of the next batch were answered before the replies had to be flushed.
    answered: u64,
    /// The shards on which the connection has held or awaited a lease.
    lease_shards: Vec<usize>,
}

/// A request that concerns one entry.
struct Keyed<'a> {
    request: Request<'a>,
    id: u32,
    shard: u16,
    bit: u8,
}

impl<'a> Keyed<'a> {
    #[inline(always)]
    fn key(&self) -> &Key<'a> {
        self.request.key().expect("only such requests join a batch")
    }

    #[inline(always)]
    fn response(&self) -> Option<&'a [u8]> {
        if let Request::Put { message, .. } = self.request { Some(message) } else { None }
    }
}

impl Protocol for Session<'_> {
    fn serve(&mut self, input: &[u8], output: &mut Vec<u8>, now: Duration) -> Served {
        let mut served = Served { consumed: 0, requests: 0, next: Next::Continue };
        while output.len() < FLUSH_AT {
            let rest = &input[served.consumed..];
            let mut batch = ArrayVec::new();
            let len = self.gather(rest, &mut batch);
            if !batch.is_empty() {
                if self.answer_batch(&batch, output, now.as_secs() as u32) {
                    served.consumed += len;
                    served.requests += batch.len();
                }
                if served.consumed < input.len() {
                    continue;
                }
            }
            served.next = match Frame::peek(&input[served.consumed..], MAX_REQUEST) {
                Ok(None) => Next::Read,
                Ok(Some(frame)) => {
                    served.consumed += frame.wire_len();
                    served.requests += 1;
                    let Some(next) = self.answer_other(&frame, output) else { continue };
                    next
                }
                Err(error) => {
                    Reply::error(ErrorCode::BadFraming, error).write(0, output);
                    Next::Close
                }
            };
            break;
        }
        served
    }
}

impl<'a> Session<'a> {
    pub fn new(core: &'a Core, id: u64) -> Self {
        Self { core, id, answered: 0, lease_shards: Vec::new() }
    }

    /// Reads the keyed requests that `input` starts with, and returns their length.
    #[inline]
    fn gather<'i>(&self, input: &'i [u8], batch: &mut ArrayVec<Keyed<'i>, BATCH>) -> usize {
        let (node, mut len) = (&*self.core.node, 0);
        while !batch.is_full()
            && let Ok(Some(frame)) = Frame::peek(&input[len..], MAX_REQUEST)
        {
            let is_keyed = Request::read_with(
                &frame,
                #[inline(always)]
                |request| {
                    let Some(name) = request.key().map(|key| key.question.name) else {
                        return false;
                    };
                    let shard = node.shard_of(name) as u16;
                    batch.push(Keyed { request, id: frame.id, shard, bit: batch.len() as u8 });
                    true
                },
            );
            if !matches!(is_keyed, Ok(true)) {
                break;
            }
            len += frame.wire_len();
        }
        len
    }

    /// Returns false if the replies must be flushed before the whole batch is answered.
    #[inline]
    fn answer_batch(&mut self, batch: &[Keyed<'_>], output: &mut Vec<u8>, now: u32) -> bool {
        let all = u64::MAX >> (BATCH - batch.len());
        while self.answered != all {
            if output.len() >= FLUSH_AT {
                return false;
            }
            let index = batch[self.answered.trailing_ones() as usize].shard;
            let is_due =
                |keyed: &&Keyed<'_>| keyed.shard == index && self.answered >> keyed.bit & 1 == 0;
            let group: ArrayVec<&Keyed<'_>, BATCH> = batch.iter().filter(is_due).collect();
            self.core.node.lock(index.into()).for_each_prepared(
                &group,
                |keyed| (keyed.key(), keyed.response()),
                |shard, keyed, key| {
                    if output.len() < FLUSH_AT {
                        self.answer(shard, keyed, key, output, now);
                        self.answered |= 1 << keyed.bit;
                    }
                },
            );
        }
        self.answered = 0;
        true
    }

    #[inline(always)]
    fn answer(
        &mut self,
        shard: &mut Shard,
        keyed: &Keyed<'_>,
        prepared: Prepared<'_>,
        output: &mut Vec<u8>,
        now: u32,
    ) {
        let id = keyed.id;
        match keyed.request {
            Request::Get { options, .. } => {
                let lookup = shard.lookup(
                    prepared,
                    options,
                    Caller { connection: self.id, request: id },
                    now,
                );
                if matches!(lookup.advice, Advice::Resolve(_) | Advice::Wait)
                    && !self.lease_shards.contains(&keyed.shard.into())
                {
                    self.lease_shards.push(keyed.shard.into());
                }
                lookup.write(id, output);
            }
            Request::Put { generation, message, .. } => {
                match shard.fill(prepared, message, generation, now) {
                    Ok(()) => Reply::Done.write(id, output),
                    Err(refusal) => Reply::Refused(refusal).write(id, output),
                }
            }
            ref other => answer_rare(shard, other, now).write(id, output),
        }
    }

    /// Answers a frame that cannot join a batch, or says what the connection must wait for.
    #[inline(never)]
    fn answer_other(&self, frame: &Frame<'_>, output: &mut Vec<u8>) -> Option<Next> {
        let reply = match Request::read(frame) {
            Ok(Request::Ping) => Reply::Done,
            Ok(request) => match jobs::start(&self.core.node, request, frame.id) {
                Some(reply) => return Some(Next::Await(reply)),
                None => Reply::error(ErrorCode::BadRequest, "the handshake is already done"),
            },
            Err(error @ FrameError::UnknownOpcode { .. }) => {
                Reply::error(ErrorCode::UnknownOpcode, error)
            }
            Err(error) => Reply::error(ErrorCode::BadRequest, error),
        };
        reply.write(frame.id, output);
        None
    }
}

/// Kept apart, so that telling a get from a put takes no jump table.
#[inline(never)]
fn answer_rare(shard: &mut Shard, request: &Request<'_>, now: u32) -> Reply<'static> {
    match *request {
        Request::Delete { ref key } => Reply::Deleted { existed: shard.delete(key, now) },
        Request::Release { ref key, lease, reason } => {
            shard.release(key, lease, reason, now);
            Reply::Done
        }
        _ => unreachable!("only keyed requests join a batch"),
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.lease_shards.iter().for_each(|&index| self.core.node.lock(index).disconnect(self.id));
    }
}

/// Tells a caller on this core that the lease which it was waiting for has ended.
pub fn wake(core: &Core, caller: Caller) {
    core.backlog
        .borrow()
        .send(caller.connection, |output| Reply::Wake.write(caller.request, output));
}
