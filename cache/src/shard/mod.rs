//! The shard's public calls. Each hands its work to the parts that own the state.

mod answer_calls;
mod batches;
mod redis_calls;
mod scans;

use pith_protocol::dns::Parser;

pub use self::redis_calls::RedisHit;
pub use self::scans::{StoredEntry, Verdict};
use crate::answer::{AnswerKeys, AnswerWriter, Encoder, Finder, Renderer};
use crate::config::{Config, ConfigError};
use crate::contents::BothKinds;
use crate::hashing::KeyHasher;
use crate::leases::Leases;
use crate::pack::{Buffer, Packer};
use crate::purges::Purges;
use crate::redis_entry::{RedisEncoder, RedisKeys, ValueUnpacker};
use crate::restore_filter::RestoreFilter;
use crate::statistics::Statistics;
use crate::store::Store;

/// At their longest: the packer's two buffers, a Redis value, a response, an entry that moves
/// between segments, and the parser's lists. The buffers for names are hardly touched.
const SCRATCH_BYTES: usize = 4 * size_of::<Buffer>() + (256 << 10);

/// A cache for one thread at a time. Use one for each core, and route names with
/// [`Route`](pith_protocol::route::Route).
pub struct Shard {
    store: Store<BothKinds>,
    answers: Answers,
    redis: RedisEntries,
    leases: Leases,
    purges: Purges,
    restore_filter: RestoreFilter,
    parser: Parser,
    packer: Packer,
    clock: Clock,
    /// The figures that no other part keeps.
    counts: Statistics,
}

struct Answers {
    finder: Finder,
    renderer: Renderer,
    encoder: Encoder,
    writer: AnswerWriter,
}

struct RedisEntries {
    keys: RedisKeys,
    unpacker: ValueUnpacker,
    encoder: RedisEncoder,
}

/// The latest time that any call has brought. Threads that share a shard read the clock at slightly
/// different moments, and a step back would make a TTL grow.
#[derive(Default)]
struct Clock(u32);

impl Clock {
    #[inline]
    fn advance(&mut self, now: u32) -> u32 {
        self.0 = self.0.max(now);
        self.0
    }
}

/// What became of an entry that a restore offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restored {
    Stored,
    /// It has expired or been purged, or something newer is known for its key.
    Outdated,
    /// The shard is full, and the entry is not popular enough to push another out.
    NoRoom,
    /// It breaks the rules of caching, or is too long.
    Refused,
}

impl Shard {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        config.check()?;
        let Config { memory, unbound_secret, .. } = config;
        let (hasher, leases) = (KeyHasher::new(config.secret), Leases::new(memory));
        // A thousandth goes to the lists of pages and segments.
        let budget = memory - memory / 1024 - leases.max_bytes() - SCRATCH_BYTES;
        Ok(Self {
            store: Store::new(budget, hasher.clone(), BothKinds::new(&config)),
            answers: Answers {
                finder: Finder::new(AnswerKeys::new(hasher.clone()), memory, config.stale_for),
                renderer: Renderer::new(),
                encoder: Encoder::new(config.max_ttl),
                writer: AnswerWriter::new(),
            },
            redis: RedisEntries {
                keys: RedisKeys::new(hasher, unbound_secret),
                unpacker: ValueUnpacker::new(),
                encoder: RedisEncoder { unbound_secret },
            },
            leases,
            purges: Purges::new(config.generation, memory),
            restore_filter: RestoreFilter::new(memory),
            parser: Parser::new(),
            packer: Packer::new(),
            clock: Clock::default(),
            counts: Statistics::default(),
        })
    }

    /// How many answers and Redis entries are held, stale ones included.
    pub fn len(&self) -> usize {
        self.store.len() - self.store.contents().scope_lists()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            entries: self.len() as u64,
            redis_entries: self.store.contents().redis_entries().iter().sum::<usize>() as u64,
            miss_causes: self.store.misses.counts(),
            evictions: self.store.evictions(),
            expirations: self.store.expirations(),
            memory: self.store.memory_use(),
            leases: self.leases.statistics(),
            ..self.counts
        }
    }

    /// Does some 25 µs of purging, expiry, compaction or index work, and returns whether more is
    /// waiting.
    ///
    /// Writes do what they need themselves, so the memory limit holds without this call.
    pub fn upkeep(&mut self, now: u32) -> bool {
        let now = self.clock.advance(now);
        self.leases.expire(now);
        if self.purges.are_pending() {
            self.sweep(now);
            return true;
        }
        self.store.upkeep(now)
    }

    /// Starts a restore of older entries, such as a snapshot's, beside live traffic. From now until
    /// [`end_restore`](Self::end_restore), what is deleted is not restored.
    pub fn begin_restore(&mut self) {
        self.restore_filter.begin();
        self.store.set_restoring(true);
    }

    pub fn end_restore(&mut self) {
        self.restore_filter.end();
        self.store.set_restoring(false);
    }
}
