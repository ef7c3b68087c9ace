//! The shard's state, and the calls that concern all of it.

use pith_protocol::Generation;
use pith_protocol::dns::Parser;

use crate::batch::Staged;
use crate::contents::Bodies;
use crate::leases::Leases;
use crate::pack::{self, Buffer, Packer};
use crate::restore::Superseded;
use crate::stats::Events;
use crate::store::{Place, Store};
use crate::walk::Purges;
use crate::{Config, ConfigError};

/// At their longest: the packer's two buffers, one to unpack in, an entry that moves between
/// segments, and the parser's lists.
const SCRATCH_BYTES: usize = 4 * size_of::<Buffer>() + (192 << 10);

/// A cache for one thread at a time. Use one for each core, and route names with
/// [`Route`](pith_protocol::route::Route).
pub struct Shard {
    pub(crate) store: Store<Bodies>,
    pub(crate) leases: Leases,
    pub(crate) purges: Purges,
    pub(crate) superseded: Superseded,
    pub(crate) generation: Generation,
    pub(crate) max_ttl: u32,
    pub(crate) last_write: u32,
    pub(crate) events: Events,
    pub(crate) parser: Parser,
    pub(crate) packer: Packer,
    pub(crate) staged: Staged,
    /// A message or value on its way out.
    pub(crate) unpacked: Box<Buffer>,
    pub(crate) places: Vec<Place>,
}

impl Shard {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        config.check()?;
        let leases = Leases::new(config.memory);
        // A thousandth goes to the lists of pages and segments.
        let budget = config.memory - config.memory / 1024 - leases.max_bytes() - SCRATCH_BYTES;
        let bodies = Bodies::new(&config);
        Ok(Self {
            // Unlike any before a restart, and without giving the secret away.
            generation: Generation(Config::new(0).secret >> 1 | 1),
            store: Store::new(budget, bodies),
            leases,
            superseded: Superseded::new(config.memory),
            purges: Purges::default(),
            max_ttl: config.max_ttl,
            last_write: 0,
            events: Events::default(),
            parser: Parser::new(),
            packer: Packer::new(),
            staged: Staged::default(),
            unpacked: pack::buffer(),
            places: Vec::new(),
        })
    }

    /// How many answers and pairs are held, stale ones included.
    pub fn len(&self) -> usize {
        self.store.len() - self.store.contents.directories
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Does some 25 µs of expiry, compaction or index work, and returns whether more is waiting.
    ///
    /// Writes do what they need themselves, so the memory limit holds without this call.
    pub fn upkeep(&mut self, now: u32) -> bool {
        self.leases.expire(now);
        self.store.upkeep(now)
    }
}
