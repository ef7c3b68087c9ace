//! Runs calls in batches. A lookup waits for memory twice, for the index and then for the entry,
//! and a batch overlaps those waits. It also packs its writes together, which is quicker.

use arrayvec::ArrayVec;
use pith_protocol::{Generation, GetOptions, Key, Refusal};

use super::Shard;
use crate::answer::Prepared;
use crate::leases::Caller;
use crate::redis_entry::{PreparedRedisKey, RedisKey};
use crate::store::Probe;

/// How many keys are in flight. More would push the first out of the L1 cache.
const BATCH: usize = 32;
/// How many turns before its own the rest of an entry, and what it shares, start to load.
const LOOKAHEAD: usize = 4;

impl Shard {
    /// Looks up many keys, several times as fast as one by one. `found` gets each key's answer in turn.
    #[inline]
    pub fn get_many(&mut self, keys: &[Key<'_>], now: u32, mut found: impl FnMut(Option<&[u8]>)) {
        self.for_each_prepared(
            keys,
            |key| (key, None),
            |shard, _, key| {
                found(shard.lookup(key, GetOptions::default(), Caller::default(), now).answer);
            },
        );
    }

    /// Stores many responses, faster than one by one. `stored` gets each one's result in turn.
    #[inline]
    pub fn put_many(
        &mut self,
        responses: &[(Key<'_>, &[u8])],
        now: u32,
        mut stored: impl FnMut(Result<(), Refusal>),
    ) {
        self.for_each_prepared(
            responses,
            |(key, response)| (key, Some(response)),
            |shard, (_, response), key| stored(shard.fill(key, response, Generation::ANY, now)),
        );
    }

    /// Calls `visit` with each item and its prepared key.
    ///
    /// `request_of` gives the key, and the response if `visit` is likely to [`fill`](Self::fill) or
    /// [restore](Self::restore_answer) it, which is then quicker.
    #[inline]
    pub fn for_each_prepared<'a, T>(
        &mut self,
        items: &'a [T],
        request_of: impl Fn(&'a T) -> (&'a Key<'a>, Option<&'a [u8]>),
        visit: impl FnMut(&mut Self, &'a T, Prepared<'a>),
    ) {
        let prepare = |shard: &Self, item| shard.prepare(request_of(item).0);
        let pack = |shard: &mut Self, item, prepared: &mut Prepared<'a>| {
            let Self { answers, packer, parser, clock, .. } = shard;
            if let (key, Some(response)) = request_of(item) {
                prepared.ticket =
                    answers.encoder.pack_ahead(packer, parser, key, response, clock.0);
            }
        };
        self.in_batches(items, prepare, pack, |key| &mut key.probe, visit);
    }

    /// As [`for_each_prepared`](Self::for_each_prepared), for Redis keys and the values that
    /// `visit` may store.
    #[inline]
    pub fn for_each_redis<'a, T>(
        &mut self,
        items: &'a [T],
        request_of: impl Fn(&'a T) -> (&'a RedisKey<'a>, Option<&'a [u8]>),
        visit: impl FnMut(&mut Self, &'a T, PreparedRedisKey<'a>),
    ) {
        let prepare = |shard: &Self, item| shard.prepare_redis(request_of(item).0);
        let pack = |shard: &mut Self, item, key: &mut PreparedRedisKey<'a>| {
            let Self { redis, packer, parser, .. } = shard;
            if let (_, Some(value)) = request_of(item) {
                key.ticket = redis.encoder.pack_ahead(packer, parser, key, value);
            }
        };
        self.in_batches(items, prepare, pack, |key| &mut key.probe, visit);
    }

    #[inline]
    fn in_batches<'a, T, K: Copy>(
        &mut self,
        items: &'a [T],
        prepare: impl Fn(&Self, &'a T) -> K,
        pack_ahead: impl Fn(&mut Self, &'a T, &mut K),
        probe_of: impl Fn(&mut K) -> &mut Probe,
        mut visit: impl FnMut(&mut Self, &'a T, K),
    ) {
        for batch in items.chunks(BATCH) {
            self.packer.begin_batch();
            let mut keys = ArrayVec::<_, BATCH>::new();
            for item in batch {
                keys.push(prepare(self, item));
                pack_ahead(self, item, keys.last_mut().expect("it was just pushed"));
            }
            keys.iter_mut().for_each(|key| self.store.prefetch_entry(probe_of(key)));
            self.packer.finish();
            let looks_ahead = self.store.has_much_to_prefetch();
            if looks_ahead {
                keys.iter_mut()
                    .take(LOOKAHEAD)
                    .for_each(|key| self.store.prefetch_rest(probe_of(key)));
            }
            for (turn, item) in batch.iter().enumerate() {
                if looks_ahead && let Some(later) = keys.get_mut(turn + LOOKAHEAD) {
                    self.store.prefetch_rest(probe_of(later));
                }
                visit(self, item, keys[turn]);
            }
        }
        self.packer.end_batch();
    }
}
