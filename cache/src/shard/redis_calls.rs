//! Gets, sets and expiry of Redis entries.

use pith_protocol::Generation;

use super::{RedisEntries, Restored, Shard};
use crate::pack::EntryId;
use crate::purges::WriteCheck;
use crate::redis_entry::{self, PreparedRedisKey, RedisError, RedisKey};
use crate::restore_filter::SHORT_LIVED;
use crate::store::{MAX_HITS, Meta, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RedisHit<'a> {
    pub value: &'a [u8],
    /// The second at which the entry expires, if it does.
    pub expires_at: Option<u32>,
}

impl Shard {
    /// Hashes a Redis key, and starts loading its part of the index.
    #[inline(always)]
    pub fn prepare_redis<'a>(&self, key: &'a RedisKey<'_>) -> PreparedRedisKey<'a> {
        let prepared = self.redis.keys.prepare(key);
        self.store.prefetch_bucket(prepared.probe);
        prepared
    }

    /// It counts as a stale hit if the value is past the expiry in Unbound's trailer.
    #[inline]
    pub fn redis_get(&mut self, key: PreparedRedisKey<'_>, now: u32) -> Option<RedisHit<'_>> {
        let now = self.clock.advance(now);
        self.remove_purged_redis(&key, now);
        let hot = key
            .hot_key()
            .and_then(|hot_key| self.store.hot_replies.find(key.probe.hash, &hot_key, now));
        let Some(reply) = hot else { return self.unpack_redis_hit(&key, now) };
        self.counts.redis.hits += 1;
        Some(RedisHit { value: self.store.hot_replies.bytes(&reply), expires_at: reply.expires_at })
    }

    #[inline(never)]
    fn unpack_redis_hit(&mut self, key: &PreparedRedisKey<'_>, now: u32) -> Option<RedisHit<'_>> {
        let hash = || [key.probe.hash];
        let Some((place, entry)) = self.redis.keys.find(&self.store, key) else {
            self.counts.redis.misses += 1;
            self.store.misses.count_absent(hash, now);
            return None;
        };
        let (meta, times) = (entry.meta, redis_entry::times_of(entry.body, entry.meta));
        if times.gone_at <= now {
            self.counts.redis.misses += 1;
            self.store.misses.count_expired(hash);
            return None;
        }
        match times.stale_at > now {
            true => self.counts.redis.hits += 1,
            false => self.counts.redis.stale_hits += 1,
        }
        self.redis.unpacker.unpack(entry);
        if meta.hits == MAX_HITS
            && times.stale_at > now
            && let Some(hot_key) = key.hot_key()
        {
            let (value, expires_at) = (self.redis.unpacker.value(), redis_entry::expiry_of(meta));
            self.store.hot_replies.offer(key.probe.hash, &hot_key, value, expires_at, now);
        }
        Some(self.redis_hit(place, meta))
    }

    /// As [`lookup_copy`](Self::lookup_copy), for a Redis entry.
    pub fn redis_get_copy(&mut self, key: PreparedRedisKey<'_>, now: u32) -> Option<RedisHit<'_>> {
        let place = self.find_live_redis(&key, now)?;
        let entry = self.store.entry(place);
        self.redis.unpacker.unpack(entry);
        Some(self.redis_hit(place, entry.meta))
    }

    /// Stores an entry, which is served until just before the second `expires_at`. It is refused if
    /// a purge after `generation` covers it.
    pub fn redis_set(
        &mut self,
        key: PreparedRedisKey<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        generation: Generation,
        now: u32,
    ) -> Result<(), RedisError> {
        let now = self.clock.advance(now);
        let entry = self.redis.encoder.pack(&mut self.packer, &mut self.parser, &key, value)?;
        match self.purges.check_write(value, generation, &mut self.parser) {
            WriteCheck::Purged => return Err(RedisError::Purged),
            WriteCheck::Refill => self.purges.note_refill(key.probe.hash),
            WriteCheck::Clear => {}
        }
        self.replace_redis(key, entry, expires_at, now);
        self.counts.puts += 1;
        Ok(())
    }

    /// `None` if there is no such entry, or else the second at which it expires, if it does.
    pub fn redis_expiry(&mut self, key: PreparedRedisKey<'_>, now: u32) -> Option<Option<u32>> {
        let place = self.find_live_redis(&key, now)?;
        Some(redis_entry::expiry_of(self.store.entry(place).meta))
    }

    /// Changes when an entry expires, and returns whether there is one.
    pub fn redis_expire(
        &mut self,
        key: PreparedRedisKey<'_>,
        expires_at: Option<u32>,
        now: u32,
    ) -> bool {
        let now = self.clock.advance(now);
        let Some(place) = self.find_live_redis(&key, now) else {
            self.exclude_if_short_lived(&key, expires_at, now);
            return false;
        };
        let RedisEntries { unpacker, encoder, .. } = &mut self.redis;
        unpacker.unpack(self.store.entry(place));
        let entry = encoder.pack(&mut self.packer, &mut self.parser, &key, unpacker.value());
        self.replace_redis(key, entry.expect("it was stored before"), expires_at, now);
        true
    }

    /// Returns whether there was such an entry.
    pub fn redis_delete(&mut self, key: PreparedRedisKey<'_>, now: u32) -> bool {
        self.restore_filter.exclude(key.probe.hash);
        let Some(place) = self.find_live_redis(&key, now) else { return false };
        self.store.remove(place);
        self.counts.deletes += 1;
        true
    }

    /// How many entries a database holds, with expired ones that upkeep has yet to remove.
    pub fn redis_count(&self, database: u8) -> usize {
        self.store.contents().redis_entries()[usize::from(database)]
    }

    /// As [`restore_answer`](Self::restore_answer), for a Redis entry.
    pub fn restore_redis(
        &mut self,
        key: PreparedRedisKey<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        hits: u8,
        now: u32,
    ) -> Restored {
        let now = self.clock.advance(now);
        if expires_at.is_some_and(|second| second <= now)
            || self.find_live_redis(&key, now).is_some()
        {
            return Restored::Outdated;
        }
        if let Some(unwanted) = self.screen_restore(key.probe.hash, value, hits) {
            return unwanted;
        }
        let Ok(entry) = self.redis.encoder.pack(&mut self.packer, &mut self.parser, &key, value)
        else {
            return Restored::Refused;
        };
        self.store_redis(&key, entry, expires_at, hits, now);
        Restored::Stored
    }

    /// Counts a hit on the entry that has just been unpacked.
    #[inline]
    fn redis_hit(&mut self, place: Place, meta: Meta) -> RedisHit<'_> {
        self.store.count_hit(place, meta.hits);
        RedisHit { value: self.redis.unpacker.value(), expires_at: redis_entry::expiry_of(meta) }
    }

    /// Removes the key's entry if a pending purge covers it.
    #[inline(always)]
    fn remove_purged_redis(&mut self, key: &PreparedRedisKey<'_>, now: u32) {
        if self.purges.are_pending()
            && let Some((place, _)) = self.redis.keys.find(&self.store, key)
        {
            self.remove_if_purged(place, now);
        }
    }

    fn find_live_redis(&mut self, key: &PreparedRedisKey<'_>, now: u32) -> Option<Place> {
        let now = self.clock.advance(now);
        self.remove_purged_redis(key, now);
        let (place, _) = self.redis.keys.find(&self.store, key)?;
        (self.store.times(place).gone_at > now).then_some(place)
    }

    #[inline]
    fn replace_redis(
        &mut self,
        key: PreparedRedisKey<'_>,
        entry: EntryId,
        expires_at: Option<u32>,
        now: u32,
    ) {
        self.exclude_if_short_lived(&key, expires_at, now);
        match expires_at {
            Some(second) if second <= now => _ = self.redis_delete(key, now),
            _ => self.store_redis(&key, entry, expires_at, 0, now),
        }
    }

    #[inline]
    fn store_redis(
        &mut self,
        key: &PreparedRedisKey<'_>,
        entry: EntryId,
        expires_at: Option<u32>,
        hits: u8,
        now: u32,
    ) {
        let (body, meta) = redis_entry::stored_form(self.packer.body(entry), expires_at, hits);
        self.store
            .put(key.probe, body, meta, now, |old| self.redis.keys.is_replaced_by(old, key, body));
    }

    #[inline]
    fn exclude_if_short_lived(
        &mut self,
        key: &PreparedRedisKey<'_>,
        expires_at: Option<u32>,
        now: u32,
    ) {
        if expires_at.is_some_and(|second| second < now + SHORT_LIVED) {
            self.restore_filter.exclude(key.probe.hash);
        }
    }
}
