//! Carries out a command on one key.

use std::time::Duration;

use pith_cache::{MAX_REDIS_KEY, MAX_REDIS_VALUE};
use pith_cache::{PreparedRedisKey, RedisError, RedisKey, Shard};
use pith_protocol::Generation;
use pith_resp::{Action, Error, Reply};

use crate::control::Tap;

const SECOND: i64 = 1000;

pub struct KeyedCommand<'a> {
    pub key: RedisKey<'a>,
    pub action: Action<'a>,
}

/// The time since the Unix epoch.
#[derive(Clone, Copy)]
pub struct Now {
    second: u32,
    millis: i64,
}

impl Now {
    #[inline]
    pub fn new(time: Duration) -> Self {
        let second = time.as_secs() as u32;
        Self { second, millis: i64::from(second) * SECOND + i64::from(time.subsec_millis()) }
    }

    /// The second at which a lifetime ends. It rounds down, so that expiry is never late.
    #[inline]
    fn plus(self, millis: i64) -> u32 {
        (self.millis.saturating_add(millis) / SECOND).clamp(0, u32::MAX.into()) as u32
    }
}

// Inlined, the prepared key and the reply stay in registers.
#[inline(always)]
pub fn run<'s>(
    command: &KeyedCommand<'_>,
    shard: &'s mut Shard,
    key: PreparedRedisKey<'_>,
    tap: Option<&mut Tap<'_>>,
    now: Now,
) -> Reply<'s> {
    match command.action {
        Action::Get => {
            let value = shard.redis_get(key, now.second).map(|hit| hit.value);
            if let Some(tap) = tap {
                tap.redis_lookup(command.key.as_bytes(), value);
            }
            value.map_or(Reply::Null, Reply::Bulk)
        }
        Action::Set { if_present: Some(wanted), .. } if exists(shard, key, now) != wanted => {
            Reply::Null
        }
        Action::Set { value, millis, .. } => {
            if let Some(tap) = tap {
                tap.redis_store(command.key.as_bytes(), value);
            }
            let expires_at = millis.map(|millis| now.plus(millis));
            let stored = shard.redis_set(key, value, expires_at, Generation::ANY, now.second);
            stored.map_or_else(refuse, |()| Reply::Ok)
        }
        Action::Delete => Reply::Integer(shard.redis_delete(key, now.second).into()),
        Action::Exists => Reply::Integer(exists(shard, key, now).into()),
        Action::Expire { millis } => {
            Reply::Integer(shard.redis_expire(key, Some(now.plus(millis)), now.second).into())
        }
        Action::Ttl => time_left(shard, key, now, |at| at - i64::from(now.second)),
        Action::Pttl => time_left(shard, key, now, |at| at * SECOND - now.millis),
        Action::Type => Reply::Status(if exists(shard, key, now) { "string" } else { "none" }),
        Action::Strlen => {
            Reply::Integer(shard.redis_get(key, now.second).map_or(0, |hit| hit.value.len()) as i64)
        }
    }
}

fn exists(shard: &mut Shard, key: PreparedRedisKey<'_>, now: Now) -> bool {
    shard.redis_expiry(key, now.second).is_some()
}

/// -2 for no such key, -1 for no expiry, and otherwise what `until` makes of the expiry's second.
fn time_left(
    shard: &mut Shard,
    key: PreparedRedisKey<'_>,
    now: Now,
    until: impl FnOnce(i64) -> i64,
) -> Reply<'static> {
    Reply::Integer(match shard.redis_expiry(key, now.second) {
        None => -2,
        Some(None) => -1,
        Some(Some(second)) => until(second.into()),
    })
}

#[cold]
fn refuse(error: RedisError) -> Reply<'static> {
    let (what, len, limit) = match error {
        RedisError::KeyTooLong { len } => ("key", len, MAX_REDIS_KEY),
        RedisError::ValueTooLong { len } => ("value", len, MAX_REDIS_VALUE),
        // As if the value had been stored just before the purge.
        RedisError::Purged => return Reply::Ok,
    };
    Reply::Error(Error::TooLong { what, len, limit })
}
