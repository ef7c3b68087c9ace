//! The requests that concern one DNS answer: get, put, delete and release.

use pith_cache::{Caller, Prepared, Shard};
use pith_protocol::dns::Parser;
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Advice, Key, Refusal, Reply, Request};

use crate::control::Tap;
use crate::protocols::OUTPUT_LIMIT;
use crate::shards::{Batch, ConnectionId, Queued, Shards};

pub struct AnswerRequest<'a> {
    request: Request<'a>,
    id: u32,
}

impl<'a> AnswerRequest<'a> {
    #[inline]
    fn key(&self) -> &Key<'a> {
        self.request.key().expect("only such requests join a batch")
    }

    #[inline]
    fn response(&self) -> Option<&'a [u8]> {
        match self.request {
            Request::Put { message, .. } | Request::Store { message, .. } => Some(message),
            _ => None,
        }
    }
}

/// Reads the requests of this kind that `input` starts with, and returns their length.
#[inline]
pub fn gather<'a>(input: &'a [u8], shards: &Shards, batch: &mut Batch<AnswerRequest<'a>>) -> usize {
    let mut len = 0;
    while !batch.is_full()
        && let Ok(Some(frame)) = Frame::peek(&input[len..], MAX_REQUEST)
    {
        // As a call, this would copy each request, which stalls the CPU.
        let has_joined = Request::read_with(
            &frame,
            #[inline(always)]
            |request| {
                let Some(name) = request.key().map(|key| key.question.name) else { return false };
                batch.push(shards.of_name(name), AnswerRequest { request, id: frame.id });
                true
            },
        );
        if !matches!(has_joined, Ok(true)) {
            break;
        }
        len += frame.wire_len();
    }
    len
}

/// Answers one connection's requests, and remembers where it has leases.
pub struct Answerer {
    connection: ConnectionId,
    /// The shards on which the connection has held or awaited a lease.
    lease_shards: Vec<usize>,
}

impl Answerer {
    pub fn new(connection: ConnectionId) -> Self {
        Self { connection, lease_shards: Vec::new() }
    }

    /// Answers one shard's requests until the output is full, and returns how many.
    #[inline]
    pub fn answer_group(
        &mut self,
        shard: &mut Shard,
        group: &[&Queued<AnswerRequest<'_>>],
        mut tap: Option<Tap<'_>>,
        output: &mut Vec<u8>,
        now: u32,
    ) -> usize {
        let mut count = 0;
        shard.for_each_prepared(
            if output.len() < OUTPUT_LIMIT { group } else { &[] },
            |queued| (queued.item.key(), queued.item.response()),
            |shard, queued, key| {
                if output.len() < OUTPUT_LIMIT {
                    self.answer(shard, queued, key, tap.as_mut(), output, now);
                    count += 1;
                }
            },
        );
        count
    }

    /// Ends the connection's leases, and its waits for those of others.
    pub fn disconnect(&self, shards: &Shards) {
        for &index in &self.lease_shards {
            shards.lock(index).disconnect(self.connection.0);
        }
    }

    #[inline]
    fn answer(
        &mut self,
        shard: &mut Shard,
        queued: &Queued<AnswerRequest<'_>>,
        key: Prepared<'_>,
        tap: Option<&mut Tap<'_>>,
        output: &mut Vec<u8>,
        now: u32,
    ) {
        let (id, connection) = (queued.item.id, self.connection.0);
        let (generation, as_of, message) = match queued.item.request {
            Request::Get { key: ref asked, options } => {
                let lookup = shard.lookup(key, options, Caller { connection, request: id }, now);
                if matches!(lookup.advice, Advice::Resolve(_) | Advice::Wait)
                    && !self.lease_shards.contains(&queued.shard())
                {
                    self.lease_shards.push(queued.shard());
                }
                if let Some(tap) = tap {
                    tap.answer_lookup(asked, &lookup);
                }
                return lookup.write(id, output);
            }
            Request::Put { generation, message, .. } => (generation, now, message),
            Request::Store { generation, as_of, message, .. } => (generation, as_of, message),
            ref other => return answer_rare(shard, other, key, now).write(id, output),
        };
        if let Some(tap) = tap {
            tap.answer_store(queued.item.key(), message);
        }
        // A response is often a second old when it arrives, since time counts in whole seconds.
        let age = now.saturating_sub(as_of);
        let stored = if age > 1
            && let Some(expired) = zeroed_if_expired(message, age)
        {
            shard.fill_from(connection, key, &expired, generation, now)
        } else {
            shard.fill_from(connection, key, message, generation, now - age)
        };
        write_stored(stored, id, output);
    }
}

/// The response with TTL 0 for each record that it has outlived, if any. A shard refuses that.
#[cold]
fn zeroed_if_expired(response: &[u8], age: u32) -> Option<Vec<u8>> {
    Parser::new().parse(response).ok()?.with_ttls(|ttl| if ttl <= age { 0 } else { ttl })
}

#[inline]
pub fn write_stored(stored: Result<(), Refusal>, id: u32, output: &mut Vec<u8>) {
    match stored {
        Ok(()) => Reply::Done.write(id, output),
        Err(refusal) => Reply::Refused(refusal).write(id, output),
    }
}

/// Kept apart, so that telling a get from a put takes no jump table.
#[inline(never)]
fn answer_rare<'s>(
    shard: &'s mut Shard,
    request: &Request<'_>,
    prepared: Prepared<'_>,
    now: u32,
) -> Reply<'s> {
    match *request {
        Request::GetCopy { .. } => Reply::Lookup(shard.lookup_copy(prepared, now)),
        Request::Delete { ref key } => Reply::Deleted { existed: shard.delete(key, now) },
        Request::Release { ref key, lease, reason } => {
            shard.release(key, lease, reason, now);
            Reply::Done
        }
        _ => unreachable!("only requests with a key join a batch"),
    }
}
