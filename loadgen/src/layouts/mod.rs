//! Caches that allocate for each entry, behind one interface with pith's shard.
//!
//! `ab --layout` measures them under each allocator, and `pith-benches` against pith.

pub mod cloudflare;
pub mod wire;

use pith_cache::Shard;
use pith_protocol::Key;
use pith_protocol::dns::{Message, Record, rtype};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Cloudflare's starting layout: growable lists of parsed records
    Start,
    /// With boxed slices
    Step1,
    /// With one list for all sections
    Step2,
    /// With the owner left out where it is the asked name
    Step3,
    /// With large kinds of record data boxed
    Step4,
    /// With wire bytes in one box
    Step5,
    /// A hash map of whole messages
    Map,
}

pub trait Cache {
    /// Whether the calls for many keys are more than loops.
    const BATCHES: bool = false;

    /// Stores a well-formed, cacheable response if there is room.
    fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32);

    /// A whole response with aged TTLs.
    fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]>;

    fn delete(&mut self, key: &Key<'_>, now: u32);

    fn put_many(&mut self, entries: &[(Key<'_>, &[u8])], now: u32) {
        entries.iter().for_each(|(key, response)| self.put(key, response, now));
    }

    fn get_many(&mut self, keys: &[Key<'_>], now: u32, mut found: impl FnMut(Option<&[u8]>)) {
        keys.iter().for_each(|key| found(self.get(key, now)));
    }

    /// Does all the background work that is waiting.
    fn settle(&mut self, _now: u32) {}

    /// Bytes that it has mapped without the global allocator.
    fn mapped_bytes(&self) -> usize {
        0
    }
}

impl Cache for Shard {
    const BATCHES: bool = true;

    #[inline]
    fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32) {
        self.put(key, response, now).expect("the response is cacheable");
    }

    #[inline]
    fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]> {
        self.get(key, now)
    }

    fn delete(&mut self, key: &Key<'_>, now: u32) {
        self.delete(key, now);
    }

    #[inline]
    fn put_many(&mut self, entries: &[(Key<'_>, &[u8])], now: u32) {
        self.put_many(entries, now, |result| result.expect("the response is cacheable"));
    }

    #[inline]
    fn get_many(&mut self, keys: &[Key<'_>], now: u32, found: impl FnMut(Option<&[u8]>)) {
        self.get_many(keys, now, found);
    }

    fn settle(&mut self, now: u32) {
        while self.upkeep(now) {}
    }
}

/// The records that belong to the answer, and not to the hop.
pub fn records<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a Record> + use<'a> {
    message.records().iter().filter(|record| record.rtype != rtype::OPT)
}

/// The smallest TTL.
pub fn lifetime(message: &Message<'_>) -> u32 {
    records(message).map(|record| record.ttl).min().unwrap_or(0)
}
