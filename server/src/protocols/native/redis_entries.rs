//! The native requests that concern one Redis entry, which a sidecar sends for its Redis clients.

use std::num::NonZeroU32;

use pith_cache::{DATABASES, MAX_REDIS_KEY, PreparedRedisKey, RedisError, RedisKey, Shard};
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Refusal, Reply, Request, Value};

use super::answers::write_stored;
use crate::control::Tap;
use crate::protocols::OUTPUT_LIMIT;
use crate::shards::{Batch, Queued, Shards};

pub struct ValueRequest<'a> {
    request: Request<'a>,
    key: RedisKey<'a>,
    id: u32,
}

impl<'a> ValueRequest<'a> {
    fn value(&self) -> Option<&'a [u8]> {
        if let Request::SetValue { value, .. } = self.request { Some(value) } else { None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BadKey {
    #[error("there is no database {0}; they are 0 to {last}", last = DATABASES - 1)]
    Database(u8),
    #[error("the key is {0} bytes but the limit is {MAX_REDIS_KEY}")]
    TooLong(usize),
}

/// The request's key, if it concerns a Redis entry.
pub fn key_of<'a>(request: &Request<'a>) -> Option<Result<pith_protocol::RedisKey<'a>, BadKey>> {
    let (Request::GetValue { key, .. }
    | Request::SetValue { key, .. }
    | Request::DeleteValue { key }) = *request
    else {
        return None;
    };
    Some(match (usize::from(key.database), key.bytes.len()) {
        (DATABASES.., _) => Err(BadKey::Database(key.database)),
        (_, ..=MAX_REDIS_KEY) => Ok(key),
        (_, len) => Err(BadKey::TooLong(len)),
    })
}

/// Reads the valid requests of this kind that `input` starts with, and returns their length.
pub fn gather<'a>(input: &'a [u8], shards: &Shards, batch: &mut Batch<ValueRequest<'a>>) -> usize {
    let mut len = 0;
    while !batch.is_full()
        && let Ok(Some(frame)) = Frame::peek(&input[len..], MAX_REQUEST)
        && let Ok(request) = Request::read(&frame)
        && let Some(Ok(key)) = key_of(&request)
    {
        let (shard, key) = (shards.of_redis_key(key.bytes), RedisKey::new(key.database, key.bytes));
        batch.push(shard, ValueRequest { request, key, id: frame.id });
        len += frame.wire_len();
    }
    len
}

/// Answers one shard's requests until the output is full, and returns how many.
pub fn answer_group(
    shard: &mut Shard,
    group: &[&Queued<ValueRequest<'_>>],
    mut tap: Option<Tap<'_>>,
    output: &mut Vec<u8>,
    now: u32,
) -> usize {
    let mut count = 0;
    shard.for_each_redis(
        group,
        |queued| (&queued.item.key, queued.item.value()),
        |shard, queued, key| {
            if output.len() < OUTPUT_LIMIT {
                answer(shard, &queued.item, key, tap.as_mut(), output, now);
                count += 1;
            }
        },
    );
    count
}

fn answer(
    shard: &mut Shard,
    &ValueRequest { request, id, .. }: &ValueRequest<'_>,
    key: PreparedRedisKey<'_>,
    tap: Option<&mut Tap<'_>>,
    output: &mut Vec<u8>,
    now: u32,
) {
    match request {
        Request::GetValue { key: asked, is_copy } => {
            let hit =
                if is_copy { shard.redis_get_copy(key, now) } else { shard.redis_get(key, now) };
            if let Some(tap) = tap.filter(|_| !is_copy) {
                tap.redis_lookup(asked.bytes, hit.map(|hit| hit.value));
            }
            let value = hit.map(|hit| Value {
                bytes: hit.value,
                seconds_left: hit.expires_at.map(|second| second - now),
            });
            Reply::Value(value).write(id, output);
        }
        Request::SetValue { key: asked, generation, expires_at, value } => {
            if let Some(tap) = tap {
                tap.redis_store(asked.bytes, value);
            }
            let stored =
                shard.redis_set(key, value, expires_at.map(NonZeroU32::get), generation, now);
            let refusal = |error| match error {
                RedisError::Purged => Refusal::Purged,
                RedisError::KeyTooLong { .. } | RedisError::ValueTooLong { .. } => {
                    Refusal::TooLarge
                }
            };
            write_stored(stored.map_err(refusal), id, output);
        }
        _ => Reply::Deleted { existed: shard.redis_delete(key, now) }.write(id, output),
    }
}
