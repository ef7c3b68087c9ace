//! What a shard counts, and the names that its figures have in `pith stats` and the metrics.

use pith_protocol::{Counters, Refusal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Answers and Redis entries that are held, stale ones included.
    pub entries: u64,
    pub redis_entries: u64,
    pub native: Lookups,
    pub redis: Lookups,
    /// Of the misses of both kinds.
    pub miss_causes: MissCauses,
    pub puts: u64,
    pub deletes: u64,
    pub purged: u64,
    pub evictions: u64,
    pub expirations: u64,
    /// In the order of [`Refusal::ALL`].
    pub refusals: [u64; Refusal::ALL.len()],
    pub memory: MemoryUse,
    pub leases: LeaseStatistics,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lookups {
    pub hits: u64,
    pub stale_hits: u64,
    pub misses: u64,
}

/// Every miss is counted once. The split is estimated from a sample of the keys that have left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MissCauses {
    /// The answer's TTL had run out.
    pub expired: u64,
    /// The answer would still have been fresh. These are the misses that more memory could save.
    pub evicted: u64,
    /// It was never stored, was deleted or purged, or expired too long ago to be remembered.
    pub never_stored: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub index_bytes: u64,
    /// The pages that hold entries and the data that they share.
    pub segment_bytes: u64,
    /// The part of `segment_bytes` that is in use.
    pub entry_bytes: u64,
    /// The part of `entry_bytes` that entries share.
    pub shared_bytes: u64,
    /// Pages that have been touched, but are free for reuse.
    pub idle_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseStatistics {
    pub open: u64,
    /// Callers that are waiting now.
    pub waiters: u64,
    pub grants: u64,
    pub waits: u64,
    pub timeouts: u64,
    /// Callers that were told to resolve alone because the table was full.
    pub overflows: u64,
}

impl Statistics {
    /// How many puts were refused for this reason.
    pub fn refused(&self, refusal: Refusal) -> u64 {
        self.refusals[refusal as usize - 1]
    }

    pub(crate) fn count_refusal(&mut self, refusal: Refusal) {
        self.refusals[refusal as usize - 1] += 1;
    }

    /// The figures by name.
    pub fn counters(&self) -> Counters {
        let Self { native, redis, miss_causes, memory, leases, .. } = self;
        let figures = [
            ("entries", self.entries),
            ("redis_entries", self.redis_entries),
            ("hits", native.hits + redis.hits),
            ("stale_hits", native.stale_hits + redis.stale_hits),
            ("misses", native.misses + redis.misses),
            ("native_hits", native.hits),
            ("native_stale_hits", native.stale_hits),
            ("native_misses", native.misses),
            ("redis_hits", redis.hits),
            ("redis_stale_hits", redis.stale_hits),
            ("redis_misses", redis.misses),
            ("misses_expired", miss_causes.expired),
            ("misses_evicted", miss_causes.evicted),
            ("misses_never_stored", miss_causes.never_stored),
            ("puts", self.puts),
            ("deletes", self.deletes),
            ("purged", self.purged),
            ("evictions", self.evictions),
            ("expirations", self.expirations),
            ("refusals", self.refusals.iter().sum()),
            ("index_bytes", memory.index_bytes),
            ("segment_bytes", memory.segment_bytes),
            ("entry_bytes", memory.entry_bytes),
            ("shared_bytes", memory.shared_bytes),
            ("idle_bytes", memory.idle_bytes),
            ("leases", leases.open),
            ("lease_waiters", leases.waiters),
            ("lease_grants", leases.grants),
            ("lease_waits", leases.waits),
            ("lease_timeouts", leases.timeouts),
            ("lease_overflows", leases.overflows),
        ];
        let refusals = Refusal::ALL
            .map(|refusal| (format!("refused_{}", refusal.label()), self.refused(refusal)));
        figures.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(refusals).collect()
    }
}
