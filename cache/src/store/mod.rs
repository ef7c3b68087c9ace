//! Holds byte strings with deadlines inside a memory budget. It knows nothing of DNS.

mod bucket;
mod entry;
mod ghosts;
mod index;
mod log;
mod pages;
mod reclaim;
mod table;

pub use entry::{Entry, MAX_HITS, Meta, NEVER};
pub use log::{Place, Times};
pub use pages::PAGE;

use ghosts::Ghosts;
use index::Index;
use log::{Log, Queue};
use pages::Pool;
use reclaim::Reclaimer;

/// The longest body that fits in a segment, with room for any header and padding.
pub const MAX_BODY: usize = PAGE - 512;

/// About as much of each as a slice of a walk covers, to take some 25 µs.
const SLICE_ENTRIES: usize = 96;
const SLICE_BYTES: usize = 64 << 10;
const SLICE_BUCKETS: usize = 1024;

/// What the store needs to know about the bodies in it.
pub trait Contents {
    /// The hash that the body was stored under.
    fn hash(&mut self, body: &[u8]) -> u64;
    fn times(&self, body: &[u8], deadline: u32) -> Times;
    fn added(&mut self, body: &[u8]);
    fn removed(&mut self, body: &[u8]);
}

pub struct Store<C> {
    pub contents: C,
    index: Index,
    log: Log,
    ghosts: Ghosts,
    pool: Pool,
    pages: usize,
    reclaimer: Reclaimer,
    /// Where a body waits while it moves between segments.
    moving: Vec<u8>,
    pub evictions: u64,
    pub expirations: u64,
}

/// What the index said of a hash, which holds until that part of the index changes.
#[derive(Clone, Copy)]
pub struct Glimpse {
    place: Option<Place>,
    version: u64,
}

impl Glimpse {
    pub const NONE: Self = Self { place: None, version: u64::MAX };
}

/// Where the store's memory is, in bytes.
pub struct Usage {
    pub index: usize,
    pub segments: usize,
    /// The part of `segments` that holds live entries.
    pub entries: usize,
    /// Touched, but free for reuse.
    pub idle: usize,
}

impl<C: Contents> Store<C> {
    pub fn new(budget: usize, contents: C) -> Self {
        let pages = (budget - budget / 48) / PAGE;
        let mut pool = Pool::new(pages);
        Self {
            contents,
            index: Index::new(budget, &mut pool),
            log: Log::new(pages),
            ghosts: Ghosts::new(budget - pages * PAGE),
            pool,
            pages,
            reclaimer: Reclaimer::default(),
            moving: Vec::new(),
            evictions: 0,
            expirations: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn usage(&self) -> Usage {
        let segments = self.log.segment_count();
        Usage {
            index: (self.pages - self.pool.available() - segments) * PAGE,
            segments: segments * PAGE,
            entries: self.log.slots().iter().flatten().map(|segment| segment.live as usize).sum(),
            idle: self.pool.idle() * PAGE,
        }
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        self.index.prefetch(hash);
    }

    /// Starts loading the first entry that may have this hash.
    #[inline(always)]
    pub fn prefetch_entry(&self, hash: u64) -> Glimpse {
        let place = self.index.find(hash, Some);
        match place {
            Some(place) => self.log.prefetch(place),
            None => self.ghosts.prefetch(hash),
        }
        Glimpse { place, version: self.index.version(hash) }
    }

    /// The first entry that may have this hash.
    #[inline(always)]
    pub fn first(&self, hash: u64, glimpse: &mut Glimpse) -> Option<Place> {
        if glimpse.version != self.index.version(hash) {
            *glimpse = self.look_again(hash);
        }
        glimpse.place
    }

    #[inline(never)]
    fn look_again(&self, hash: u64) -> Glimpse {
        self.prefetch_entry(hash)
    }

    /// Offers `accept` each entry that may have this hash, until it takes one.
    #[inline(always)]
    pub fn find<'a, T>(
        &'a self,
        hash: u64,
        mut glimpse: Glimpse,
        mut accept: impl FnMut(Entry<'a>) -> Option<T>,
    ) -> Option<(Place, T)> {
        let first = self.first(hash, &mut glimpse)?;
        match accept(self.log.entry(first)) {
            Some(found) => Some((first, found)),
            None => self.find_other(hash, first, accept),
        }
    }

    #[inline(never)]
    fn find_other<'a, T>(
        &'a self,
        hash: u64,
        first: Place,
        mut accept: impl FnMut(Entry<'a>) -> Option<T>,
    ) -> Option<(Place, T)> {
        self.index.find(hash, |place| {
            (place != first).then(|| accept(self.log.entry(place)))?.map(|found| (place, found))
        })
    }

    #[inline(always)]
    pub fn entry(&self, place: Place) -> Entry<'_> {
        self.log.entry(place)
    }

    /// Counts a hit on an entry that had `hits` before.
    #[inline(always)]
    pub fn touch(&mut self, place: Place, hits: u8) {
        if hits < MAX_HITS {
            self.log.set_hits(place, hits + 1);
        }
    }

    /// Stores a body, in place of the one for which `has_key` holds. It inherits that one's hits.
    #[inline(always)]
    pub fn put(
        &mut self,
        hash: u64,
        glimpse: Glimpse,
        body: &[u8],
        mut meta: Meta,
        now: u32,
        mut has_key: impl FnMut(&[u8]) -> bool,
    ) {
        assert!((1..=MAX_BODY).contains(&body.len()));
        self.make_room(body.len(), now);
        let times = self.contents.times(body, meta.deadline);
        let mut queue = Queue::probation(times.stale_at.saturating_sub(now));
        let Some((old, hits)) = self.find(
            hash,
            glimpse,
            #[inline(always)]
            |entry| has_key(entry.body).then_some(entry.meta.hits),
        ) else {
            if self.ghosts.has(hash) {
                (queue, meta.hits) = (Queue::MAIN, 1);
            }
            let place = self.log.append(queue, body, meta, times, now, &mut self.pool);
            self.index.insert(hash, place);
            return self.contents.added(body);
        };
        meta.hits = hits;
        if !self.log.overwrite(old, body, meta, times) {
            if self.log.queue_of(old) == Queue::MAIN {
                queue = Queue::MAIN;
            }
            self.log.erase(old);
            let new = self.log.append(queue, body, meta, times, now, &mut self.pool);
            self.index.update(hash, old, Some(new));
        }
    }

    pub fn remove(&mut self, place: Place) {
        let body = self.log.entry(place).body;
        let hash = self.contents.hash(body);
        self.contents.removed(body);
        self.index.update(hash, place, None);
        self.log.erase(place);
    }

    /// Lists a slice's worth of entries, and starts loading them. A walk starts at cursor 0, and
    /// meets exactly once each key that is stored throughout.
    pub fn walk(&self, cursor: u64, places: &mut Vec<Place>) -> Option<u64> {
        let slices =
            (self.len() / SLICE_ENTRIES).max(self.log.segment_count() * PAGE / SLICE_BYTES);
        let buckets = (self.index.buckets() / slices.max(1)).min(SLICE_BUCKETS);
        self.index.walk(cursor, buckets, |place| {
            self.log.prefetch(place);
            places.push(place);
        })
    }
}
