//! Carries out Redis's commands on one key, through the tier.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pith_cache::MAX_REDIS_KEY;
use pith_client::{Bytes, Client};
use pith_protocol::{RedisKey, Value};
use pith_resp::{Action, Error, Reply};
use tokio::time::{Instant, timeout_at};

use super::counts::{Counts, Event};
use super::recent_reads::RecentReads;

/// A writer that gets this far ahead of the tier waits for it.
const MAX_BYTES_BEHIND: usize = 256 << 10;

/// One connection's way to the tier.
pub struct Keyed {
    tier: Client,
    counts: Arc<Counts>,
    patience: Duration,
    recent_reads: RecentReads,
    bytes_behind: usize,
}

/// A reply that owns its bytes.
pub enum Outcome {
    Value(Option<Bytes>),
    Status(&'static str),
    Integer(i64),
    TooLong { what: &'static str, len: usize, limit: usize },
    Failed(String),
}

impl Outcome {
    const OK: Self = Self::Status("OK");

    pub fn as_reply(&self) -> Reply<'_> {
        match *self {
            Self::Value(ref value) => value.as_deref().map_or(Reply::Null, Reply::Bulk),
            Self::Status(text) => Reply::Status(text),
            Self::Integer(number) => Reply::Integer(number),
            Self::TooLong { what, len, limit } => Reply::Error(Error::TooLong { what, len, limit }),
            Self::Failed(ref cause) => Reply::Error(Error::Failed(cause)),
        }
    }
}

impl Keyed {
    /// After this, a read is a miss. It leaves time to ask a second node when the first has failed.
    pub fn patience(deadline: Duration) -> Duration {
        deadline * 3 / 2
    }

    pub fn new(tier: Client, counts: Arc<Counts>, deadline: Duration) -> Self {
        Self {
            tier,
            counts,
            patience: Self::patience(deadline),
            recent_reads: RecentReads::default(),
            bytes_behind: 0,
        }
    }

    /// Reads several keys at once.
    pub async fn read_all(&mut self, keys: &[RedisKey<'_>]) -> Vec<Option<Value<Bytes>>> {
        let (mark, give_up_at) = (self.tier.purge_mark(), Instant::now() + self.patience);
        let reads = keys.iter().map(|&key| timeout_at(give_up_at, self.tier.get_value(key)));
        let results = join_all(reads).await;
        self.bytes_behind = 0;
        let settle = |(&key, result): (_, Result<Result<Option<_>, _>, _>)| {
            let (event, value) = match result {
                Ok(Ok(Some(value))) => (Event::Hit, Some(value)),
                Ok(Ok(None)) => (Event::Miss, None),
                _ => (Event::Failed, None),
            };
            self.counts.note(event);
            // Also after a hit, which Unbound may find expired.
            self.recent_reads.note(key, mark);
            value
        };
        keys.iter().zip(results).map(settle).collect()
    }

    pub async fn run(&mut self, key: RedisKey<'_>, action: Action<'_>) -> Outcome {
        match action {
            // Such a key cannot have been stored.
            _ if key.bytes.len() > MAX_REDIS_KEY => self.run_on(key, action, None).await,
            Action::Delete | Action::Expire { millis: ..=0 } => {
                self.delete(key, |existed| Outcome::Integer(existed.into())).await
            }
            Action::Set { value, millis, if_present: None } => {
                self.write(key, value, millis, Outcome::OK).await
            }
            _ => {
                let held = self.read_all(&[key]).await.pop().flatten();
                self.run_on(key, action, held).await
            }
        }
    }

    /// For the actions that depend on what the key holds.
    async fn run_on(
        &mut self,
        key: RedisKey<'_>,
        action: Action<'_>,
        held: Option<Value<Bytes>>,
    ) -> Outcome {
        let time_left =
            |held: Value<_>, unit| held.seconds_left.map_or(-1, |left| i64::from(left) * unit);
        match (action, held) {
            (Action::Get, held) => Outcome::Value(held.map(|held| held.bytes)),
            (Action::Set { value, millis, if_present }, held)
                if if_present.is_none_or(|wanted| wanted == held.is_some()) =>
            {
                self.write(key, value, millis, Outcome::OK).await
            }
            (Action::Set { .. }, _) => Outcome::Value(None),
            (Action::Expire { millis }, Some(held)) => {
                self.write(key, &held.bytes, Some(millis), Outcome::Integer(1)).await
            }
            (Action::Ttl, Some(held)) => Outcome::Integer(time_left(held, 1)),
            (Action::Pttl, Some(held)) => Outcome::Integer(time_left(held, 1000)),
            (Action::Ttl | Action::Pttl, None) => Outcome::Integer(-2),
            (Action::Type, held) => Outcome::Status(if held.is_some() { "string" } else { "none" }),
            (Action::Strlen, Some(held)) => Outcome::Integer(held.bytes.len() as i64),
            (_, held) => Outcome::Integer(held.is_some().into()),
        }
    }

    /// Gives `done` also when the tier is down: a cache may lose a write, and Unbound does not start
    /// if its first one is refused.
    async fn write(
        &mut self,
        key: RedisKey<'_>,
        bytes: &[u8],
        millis: Option<i64>,
        done: Outcome,
    ) -> Outcome {
        let room = Client::MAX_ENTRY.saturating_sub(key.bytes.len());
        let sizes = [("key", key.bytes.len(), MAX_REDIS_KEY), ("value", bytes.len(), room)];
        if let Some(&(what, len, limit)) = sizes.iter().find(|(_, len, limit)| len > limit) {
            return Outcome::TooLong { what, len, limit };
        }
        let seconds_left = millis.map(|millis| u32::try_from(millis / 1000).unwrap_or(u32::MAX));
        if seconds_left == Some(0) {
            return self.delete(key, |_| done).await;
        }
        let fetched = self.recent_reads.take(key).unwrap_or_else(|| self.tier.purge_mark());
        let is_queued =
            self.tier.set_value(key, Value { bytes, seconds_left }, fetched) == Ok(true);
        self.counts.note(if is_queued { Event::Stored } else { Event::Dropped });
        self.bytes_behind += key.bytes.len() + bytes.len();
        if self.bytes_behind > MAX_BYTES_BEHIND {
            self.bytes_behind = 0;
            self.tier.flush().await;
        }
        done
    }

    async fn delete(&self, key: RedisKey<'_>, reply: impl FnOnce(bool) -> Outcome) -> Outcome {
        match self.tier.delete_value(key).await {
            Ok(existed) => reply(existed),
            Err(error) => Outcome::Failed(format!("the key may still be held: {error}")),
        }
    }
}
