//! Holds byte strings with deadlines inside a memory budget. It knows nothing of DNS.

mod bucket;
mod entry;
mod eviction;
mod ghosts;
mod holes;
mod hot_replies;
mod index;
mod log;
mod miss_causes;
mod pages;
mod put;
mod segment;
mod shared;
mod table;

use std::ops::Range;

use self::entry::LogEntry;
pub use self::entry::{MAX_HITS, Meta, NEVER};
use self::eviction::Reclaimer;
use self::ghosts::Ghosts;
use self::hot_replies::HotReplies;
pub use self::hot_replies::HotReply;
use self::index::Index;
use self::log::Log;
pub use self::log::Place;
use self::miss_causes::MissClassifier;
use self::pages::{PAGE, Pool, prefetch};
pub use self::segment::Times;
use self::shared::{CellIds, Cells, SharedPieces};
use crate::hashing::KeyHasher;
use crate::piece::Piece;
use crate::statistics::MemoryUse;

/// The longest body that fits in a segment, with room for any header and padding.
pub const MAX_BODY: usize = PAGE - 512;

/// About as much of each as a slice of a scan covers, to take some 25 µs.
const SLICE_ENTRIES: usize = 96;
const SLICE_BYTES: usize = 64 << 10;
const SLICE_BUCKETS: usize = 1024;

/// Above this mean size, entries often reach past the lines that are always prefetched.
const LARGE_ENTRY: usize = 192;
/// This many pages are likely to be in the CPU's cache anyway.
const CACHED_PAGES: usize = 8;

/// The most of an entry that is prefetched. The hardware takes over from there.
const MAX_PREFETCH: usize = 2048;

/// Shared pieces may take this share of the pages, after those that the log and index always need.
const SHARED_PERCENT: usize = 45;
const ESSENTIAL_PAGES: usize = 18;

/// A stored entry.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub meta: Meta,
    /// Without its shared pieces.
    pub body: &'a [u8],
    cell_ids: CellIds,
    cells: &'a Cells,
}

impl<'a> Entry<'a> {
    #[inline]
    fn new(LogEntry { meta, cells: cell_ids, body }: LogEntry<'a>, cells: &'a Cells) -> Self {
        Self { meta, body, cell_ids, cells }
    }

    /// Empty if the piece is not shared.
    #[inline]
    pub fn shared(&self, piece: Piece) -> &'a [u8] {
        self.cell_ids[piece as usize].map_or(&[], |id| self.cells.get(id))
    }
}

/// What the store needs to know about the entries in it.
pub trait Contents {
    /// The hash that the entry was stored under.
    fn hash(&mut self, entry: Entry<'_>) -> u64;
    fn times(&self, body: &[u8], meta: Meta) -> Times;
    /// Notes that a key has come (1) or gone (-1).
    fn count(&mut self, body: &[u8], change: isize);
}

pub struct Store<C> {
    contents: C,
    index: Index,
    log: Log,
    shared: SharedPieces,
    pub ghosts: Ghosts,
    pub hot_replies: HotReplies,
    pub misses: MissClassifier,
    pool: Pool,
    reclaimer: Reclaimer,
}

/// A key's hash, and what the index last said of it.
#[derive(Clone, Copy)]
pub struct Probe {
    pub hash: u64,
    /// The first entry that may have the hash, while that part of the index has this version.
    first: Option<Place>,
    version: u64,
}

impl Probe {
    #[inline]
    pub fn new(hash: u64) -> Self {
        Self { hash, first: None, version: u64::MAX }
    }
}

impl<C: Contents> Store<C> {
    pub fn new(budget: usize, hasher: KeyHasher, contents: C) -> Self {
        let hot_replies = HotReplies::new(budget);
        let usable = budget - hot_replies.max_bytes();
        let sample_bytes = (budget / 256).clamp(64 << 10, 512 << 10);
        let recent_bytes = (budget / 256).max(32 << 10);
        let pages = (usable - budget / 48 - sample_bytes - recent_bytes) / PAGE;
        let ghost_bytes = usable - sample_bytes - recent_bytes - pages * PAGE;
        let shared_pages = pages.saturating_sub(ESSENTIAL_PAGES) * SHARED_PERCENT / 100;
        let mut pool = Pool::new(pages);
        Self {
            contents,
            index: Index::new(budget, &mut pool),
            log: Log::new(pages),
            // Ghosts take their memory only once entries are evicted, which a restore seldom does.
            shared: SharedPieces::new(hasher, shared_pages, recent_bytes, ghost_bytes / 2),
            ghosts: Ghosts::new(ghost_bytes),
            hot_replies,
            misses: MissClassifier::new(sample_bytes),
            pool,
            reclaimer: Reclaimer::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn contents(&self) -> &C {
        &self.contents
    }

    pub fn memory_use(&self) -> MemoryUse {
        let segments = self.log.segment_count() + self.shared.cells.page_count();
        let live: u64 = self.log.slots().iter().flatten().map(|each| u64::from(each.live)).sum();
        let shared_bytes = self.shared.cells.bytes() as u64;
        MemoryUse {
            index_bytes: ((self.pool.in_use() - segments) * PAGE) as u64,
            segment_bytes: (segments * PAGE) as u64,
            entry_bytes: live + shared_bytes,
            shared_bytes,
            idle_bytes: (self.pool.idle() * PAGE) as u64,
        }
    }

    pub fn set_restoring(&mut self, is_restoring: bool) {
        self.shared.set_restoring(is_restoring);
    }

    #[inline]
    pub fn prefetch_bucket(&self, probe: Probe) {
        self.index.prefetch(probe.hash);
        self.hot_replies.prefetch_slot(probe.hash);
    }

    /// Starts loading the hash's hot reply, or else the start of the first entry that may have it.
    #[inline(always)]
    pub fn prefetch_entry(&self, probe: &mut Probe) {
        if !self.hot_replies.prefetch_reply(probe.hash) {
            self.ask_index(probe);
        }
    }

    #[inline(always)]
    fn ask_index(&self, probe: &mut Probe) {
        probe.first = self.index.find(probe.hash, Some);
        probe.version = self.index.version(probe.hash);
        match probe.first {
            Some(place) => self.log.prefetch(place),
            None => self.ghosts.prefetch(probe.hash),
        }
    }

    /// Whether [`prefetch_rest`](Self::prefetch_rest) is worth its cost.
    #[inline]
    pub fn has_much_to_prefetch(&self) -> bool {
        self.shared.cells.page_count() > CACHED_PAGES
            || self.log.segment_count() * PAGE > self.len() * LARGE_ENTRY + CACHED_PAGES * PAGE
    }

    /// Starts loading the rest of an entry whose start has had time to arrive.
    pub fn prefetch_rest(&self, probe: &mut Probe) {
        if probe.first.is_some()
            && let Some(place) = self.first(probe)
        {
            let LogEntry { cells, body, .. } = self.log.entry(place);
            cells.into_iter().flatten().for_each(|id| self.shared.cells.prefetch(id));
            let mut at = 128;
            while at < body.len().min(MAX_PREFETCH) + 64 {
                prefetch(body, at);
                at += 64;
            }
        }
    }

    /// The first entry that may have the hash.
    #[inline]
    pub fn first(&self, probe: &mut Probe) -> Option<Place> {
        if probe.version != self.index.version(probe.hash) {
            *probe = self.probe_again(probe.hash);
        }
        probe.first
    }

    /// Offers `accept` each entry that may have the hash, until it takes one.
    #[inline(always)]
    pub fn find<'a, T>(
        &'a self,
        mut probe: Probe,
        mut accept: impl FnMut(Entry<'a>) -> Option<T>,
    ) -> Option<(Place, T)> {
        let first = self.first(&mut probe)?;
        match accept(self.entry(first)) {
            Some(found) => Some((first, found)),
            None => self.find_other(probe.hash, first, accept),
        }
    }

    #[inline(always)]
    pub fn entry(&self, place: Place) -> Entry<'_> {
        Entry::new(self.log.entry(place), &self.shared.cells)
    }

    #[inline]
    pub fn times(&self, place: Place) -> Times {
        let LogEntry { body, meta, .. } = self.log.entry(place);
        self.contents.times(body, meta)
    }

    pub fn hash_of(&mut self, place: Place) -> u64 {
        self.contents.hash(Entry::new(self.log.entry(place), &self.shared.cells))
    }

    /// Counts a hit on an entry that had `hits` before.
    #[inline]
    pub fn count_hit(&mut self, place: Place, hits: u8) {
        if hits < MAX_HITS {
            self.log.set_hits(place, hits + 1);
        }
    }

    pub fn remove(&mut self, place: Place) {
        let hash = self.hash_of(place);
        self.unindex(place, hash);
        self.log.erase(place);
    }

    /// Lists a slice's worth of entries from the first of the cursors on, and starts loading them.
    /// Also returns the cursor to go on from. A scan from cursor 0 meets exactly once each key that
    /// is stored throughout.
    pub fn slice(&self, cursors: Range<u64>) -> (Vec<Place>, Option<u64>) {
        let slices =
            (self.len() / SLICE_ENTRIES).max(self.log.segment_count() * PAGE / SLICE_BYTES);
        let buckets = (self.index.buckets() / slices.max(1)).min(SLICE_BUCKETS);
        let mut places = Vec::with_capacity(2 * SLICE_ENTRIES);
        let next = self.index.walk(cursors, buckets, |place| {
            self.log.prefetch(place);
            places.push(place);
        });
        (places, next)
    }

    /// Forgets an entry, but leaves its bytes in the log.
    #[inline]
    fn unindex(&mut self, place: Place, hash: u64) {
        let LogEntry { body, cells, .. } = self.log.entry(place);
        self.contents.count(body, -1);
        self.shared.release(cells, &mut self.pool);
        self.index.update(hash, place, None);
        self.hot_replies.forget(hash);
    }

    #[inline(never)]
    fn probe_again(&self, hash: u64) -> Probe {
        let mut probe = Probe::new(hash);
        self.ask_index(&mut probe);
        probe
    }

    #[inline(never)]
    fn find_other<'a, T>(
        &'a self,
        hash: u64,
        first: Place,
        mut accept: impl FnMut(Entry<'a>) -> Option<T>,
    ) -> Option<(Place, T)> {
        self.index.find(hash, |place| {
            (place != first).then(|| accept(self.entry(place)))?.map(|found| (place, found))
        })
    }
}
