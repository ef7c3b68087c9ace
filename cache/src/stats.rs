//! What a shard counts.

use pith_protocol::{Counters, Refusal};

use crate::Shard;

#[derive(Default)]
pub(crate) struct Events {
    pub hits: u64,
    pub stale_hits: u64,
    pub misses: u64,
    pub puts: u64,
    pub deletes: u64,
    pub purged: u64,
    pub refusals: [u64; Refusal::ALL.len()],
}

impl Shard {
    /// The shard's figures by name. Hits, misses and puts count answers and pairs alike.
    pub fn counters(&self) -> Counters {
        let (events, usage, contents) = (&self.events, self.store.usage(), &self.store.contents);
        let figures = [
            ("entries", self.len() as u64),
            ("redis_entries", contents.pairs.iter().sum::<usize>() as u64),
            ("hits", events.hits),
            ("stale_hits", events.stale_hits),
            ("misses", events.misses),
            ("puts", events.puts),
            ("deletes", events.deletes),
            ("purged", events.purged),
            ("evictions", self.store.evictions),
            ("expirations", self.store.expirations),
            ("refusals", events.refusals.iter().sum()),
            ("index_bytes", usage.index as u64),
            ("segment_bytes", usage.segments as u64),
            ("entry_bytes", usage.entries as u64),
            ("idle_bytes", usage.idle as u64),
        ];
        let refusals = Refusal::ALL.iter().zip(events.refusals);
        let refusals =
            refusals.map(|(refusal, count)| (format!("refused_{}", refusal.label()), count));
        let named = figures.into_iter().chain(self.leases.counters());
        named.map(|(name, value)| (name.to_owned(), value)).chain(refusals).collect()
    }
}
