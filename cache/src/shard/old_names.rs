//! Earlier names of the shard's calls, until the other crates have moved off them.

use pith_protocol::{Counters, Generation, Purge, Purged, Refusal};

use super::{Restored, Shard, StoredEntry, Verdict};
use crate::answer::Prepared;
pub use crate::redis_entry::{
    MAX_REDIS_KEY as MAX_PAIR_KEY, MAX_REDIS_VALUE as MAX_PAIR_VALUE,
    PreparedRedisKey as PreparedPair, RedisError as PairError, RedisKey as PairKey,
};

#[derive(Clone, Copy, Debug)]
pub enum Stored<'a> {
    Answer { namespace: u32, message: &'a [u8], as_of: u32 },
    Pair { database: u8, key: &'a [u8], value: &'a [u8], expires_at: Option<u32> },
}

#[derive(Debug)]
pub struct PurgeId(Generation);

impl Shard {
    pub fn counters(&self) -> Counters {
        self.statistics().counters()
    }

    pub fn walk(
        &mut self,
        cursor: u64,
        now: u32,
        mut visit: impl FnMut(Stored<'_>) -> Verdict,
    ) -> Option<u64> {
        self.scan(cursor, now, |entry| {
            visit(match entry {
                StoredEntry::Answer { namespace, message, as_of, .. } => {
                    Stored::Answer { namespace, message, as_of }
                }
                StoredEntry::Redis { database, key, value, expires_at, .. } => {
                    Stored::Pair { database, key, value, expires_at }
                }
            })
        })
    }

    pub fn begin_purge(&mut self, purge: Purge<'_>) -> PurgeId {
        self.start_purge(Generation(self.generation().0 + 1), [purge]);
        PurgeId(self.generation())
    }

    pub fn continue_purge(&mut self, id: &PurgeId, now: u32) -> Option<Purged> {
        self.sweep(now);
        self.purges.take_result(id.0)
    }

    pub fn restore(
        &mut self,
        key: Prepared<'_>,
        response: &[u8],
        as_of: u32,
        now: u32,
    ) -> Result<bool, Refusal> {
        Ok(self.restore_answer(key, response, as_of, 0, now) == Restored::Stored)
    }

    pub fn restore_pair(
        &mut self,
        key: PreparedPair<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        now: u32,
    ) -> bool {
        self.restore_redis(key, value, expires_at, 0, now) == Restored::Stored
    }

    pub fn prepare_pair<'a>(&self, key: &'a PairKey<'_>) -> PreparedPair<'a> {
        self.prepare_redis(key)
    }

    pub fn for_each_pair<'a, T>(
        &mut self,
        items: &'a [T],
        request_of: impl Fn(&'a T) -> (&'a PairKey<'a>, Option<&'a [u8]>),
        visit: impl FnMut(&mut Self, &'a T, PreparedPair<'a>),
    ) {
        self.for_each_redis(items, request_of, visit);
    }

    pub fn get_pair(&mut self, key: PreparedPair<'_>, now: u32) -> Option<&[u8]> {
        self.redis_get(key, now).map(|hit| hit.value)
    }

    pub fn pair_expiry(&self, key: PreparedPair<'_>, now: u32) -> Option<Option<u32>> {
        let mut keys = self.redis.keys.duplicate();
        let (_, meta) = self
            .store
            .find(key.probe, |entry| keys.is_entry_of(entry, &key).then_some(entry.meta))?;
        Some(crate::redis_entry::expiry_of(meta))
            .filter(|expiry| expiry.is_none_or(|second| second > now))
    }

    pub fn set_pair(
        &mut self,
        key: PreparedPair<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        now: u32,
    ) -> Result<(), PairError> {
        self.redis_set(key, value, expires_at, Generation::ANY, now)
    }

    pub fn expire_pair(
        &mut self,
        key: PreparedPair<'_>,
        expires_at: Option<u32>,
        now: u32,
    ) -> bool {
        self.redis_expire(key, expires_at, now)
    }

    pub fn delete_pair(&mut self, key: PreparedPair<'_>, now: u32) -> bool {
        self.redis_delete(key, now)
    }

    pub fn pair_count(&self, database: u8) -> usize {
        self.redis_count(database)
    }
}
