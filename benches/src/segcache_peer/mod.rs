//! The `segcache` crate as a DNS cache.

mod clock;

use std::time::Duration;

use anyhow::Result;
use pith_loadgen::layouts::Cache;
use pith_loadgen::layouts::lifetime;
use pith_loadgen::layouts::wire::Codec;
use pith_loadgen::traffic::Entry;
use pith_protocol::Key;
use pith_protocol::dns::Parser;
use segcache::{Policy, Segcache, Value};

use crate::workload::STORED_AT;

/// Pelikan's defaults.
pub const MERGE: Policy = Policy::Merge { max: 8, merge: 4, compact: 2 };

const ITEM_HEADER: usize = 12;
/// One for merging into, and one that is kept free.
const SPARE_SEGMENTS: usize = 2;
const SLOT_BYTES: usize = 8;
/// Its table refuses a key whose two buckets are full, which becomes common above this load.
const MAX_LOAD: f64 = 0.8;

#[derive(Clone, Copy)]
pub struct Tuning {
    pub policy: Policy,
    pub segment_bytes: usize,
    /// Whether it is told each TTL, and so frees expired segments but keeps one open for each
    /// range of TTLs. The exact expiry is read from the value in either case.
    pub expires: bool,
}

pub struct Segments {
    cache: Segcache,
    heap_bytes: usize,
    expires: bool,
    parser: Parser,
    codec: Codec,
}

/// The sizes of a cache that is yet to be built.
#[derive(Clone, Copy)]
pub struct Plan {
    segments: usize,
    slots: usize,
    tuning: Tuning,
}

impl Plan {
    /// Just large enough for `entries`, since it makes its whole heap resident at once.
    pub fn fitting<'a>(entries: impl ExactSizeIterator<Item = Entry<'a>>) -> Self {
        let (count, segment_bytes) = (entries.len(), 128 << 10);
        let (mut segments, mut used) = (SPARE_SEGMENTS + 1, 0);
        for size in entries.map(item_bytes) {
            used += size;
            if used > segment_bytes - ITEM_HEADER {
                (segments, used) = (segments + 1, size);
            }
        }
        let tuning = Tuning { policy: MERGE, segment_bytes, expires: false };
        Self { segments, slots: slots_for(count as f64), tuning }
    }

    /// Divides `memory` between table and heap so that the most items of `mean_item` bytes fit.
    pub fn within(memory: usize, mean_item: f64, tuning: Tuning) -> Self {
        let heap = |slots: usize| memory.saturating_sub(slots * SLOT_BYTES);
        let fits = |slots: &usize| *slots >= slots_for(heap(*slots) as f64 / mean_item);
        let slots =
            (7..usize::BITS).map(|power| 1 << power).find(fits).expect("an empty heap fits");
        Self { segments: heap(slots) / tuning.segment_bytes, slots, tuning }
    }

    pub fn build(self) -> Result<Segments> {
        let Tuning { policy, segment_bytes, expires } = self.tuning;
        let heap_bytes = self.segments * segment_bytes;
        let builder = Segcache::builder()
            .hash_power(self.slots.ilog2() as u8)
            .segment_size(segment_bytes.try_into()?)
            .heap_size(heap_bytes)
            .eviction(policy);
        let cache = clock::at(STORED_AT, || builder.build())?;
        Ok(Segments { cache, heap_bytes, expires, parser: Parser::new(), codec: Codec::default() })
    }
}

pub fn item_bytes(Entry { key, response }: Entry<'_>) -> usize {
    let key = key.question.name.as_bytes().len() + Codec::KEY_EXTRA;
    // It pads with at least one byte.
    (ITEM_HEADER + key + response.len() + 1).next_multiple_of(8)
}

fn slots_for(items: f64) -> usize {
    ((items / MAX_LOAD) as usize).next_power_of_two().max(128)
}

impl Cache for Segments {
    #[inline]
    fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32) {
        // 0 is for ever. It rounds others down and counts them from a segment's first write, so
        // they get a margin, lest an entry go before its time.
        let message = self.expires.then(|| self.parser.parse(response).ok()).flatten();
        let ttl = message.map_or(0, |message| u64::from(lifetime(&message)) * 5 / 4 + 8);
        self.codec.set_key(key);
        self.codec.set_value(response, now);
        let (Codec { key, message }, ttl) = (&self.codec, Duration::from_secs(ttl));
        // A refusal shows as a miss later.
        let _ = clock::at(now, || self.cache.insert(key, &message[..], None, ttl));
    }

    #[inline]
    fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]> {
        self.codec.set_key(key);
        let item = clock::at(now, || self.cache.get(&self.codec.key))?;
        let Value::Bytes(value) = item.value() else { return None };
        self.codec.answer(key, value, now)
    }

    fn delete(&mut self, key: &Key<'_>, now: u32) {
        self.codec.set_key(key);
        clock::at(now, || self.cache.delete(&self.codec.key));
    }

    fn settle(&mut self, now: u32) {
        clock::at(now, || self.cache.expire());
    }

    fn mapped_bytes(&self) -> usize {
        self.heap_bytes
    }
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::Name;

    use super::*;
    use crate::workload::{OPAQUE, write_answer};

    #[test]
    fn segcache_expires_by_the_simulated_clock() {
        let tuning = Tuning { policy: MERGE, segment_bytes: 4096, expires: true };
        let mut segments = Plan::within(1 << 20, 100.0, tuning).build().unwrap();
        let (key, mut response) = (Key::new(Name::ROOT, OPAQUE), Vec::new());
        write_answer(&key, 300, b"data", &mut response);
        segments.put(&key, &response, STORED_AT);
        for (age, is_served, is_held) in
            [(299, true, true), (300, false, true), (400, false, false)]
        {
            assert_eq!(segments.get(&key, STORED_AT + age).is_some(), is_served, "age {age}");
            let item = clock::at(STORED_AT + age, || segments.cache.get(&segments.codec.key));
            assert_eq!(item.is_some(), is_held, "age {age}");
        }
    }
}
