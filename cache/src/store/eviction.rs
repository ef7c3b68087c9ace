//! Frees pages, a few entries at a time: by eviction, compaction and expiry.
//!
//! Eviction follows S3-FIFO. New entries go to probation. At its end, those that were hit move to
//! the main queue and the rest leave a ghost. The main queue is only visited when it has outgrown its share,
//! so names that are asked once cannot push anything out of it.

use super::segment::{PROBATION_QUEUES, Queue, Waste};
use super::{Contents, Entry, LogEntry, MAX_HITS, Meta, NEVER, Place, Store};

/// A page for the entry being stored, one for the index, and two for entries that move.
const RESERVE: usize = 4;
/// With fewer free pages than this, only work that is sure to free memory is done.
const URGENT: usize = RESERVE + 1;
/// With fewer free pages than this, each write does some eviction.
const LOW: usize = RESERVE + 2;

/// The share of the segments that probation keeps for itself.
const PROBATION_PERCENT: usize = 20;

/// Entries handled together, so that their index buckets load in parallel.
const GROUP: usize = 16;
/// A write looks at this many times its own size. An evicted segment frees at least an eighth.
const PACE: usize = 10;
/// The index gains under 3% more entries while it is resized at this pace.
const WRITES_PER_RESIZE_STEP: u8 = 4;
/// Groups in one call of upkeep.
const UPKEEP_GROUPS: usize = 16;

#[derive(Default)]
pub struct Reclaimer {
    pass: Option<Pass>,
    writes: u8,
    /// The next segment to check for expired entries, and when the next round of them may start.
    expiry_id: usize,
    expiry_after: u32,
    /// The body of the entry that is moving between segments.
    moving: Vec<u8>,
    pub evictions: u64,
    expirations: u64,
}

#[derive(Clone, Copy)]
struct Pass {
    job: Job,
    id: usize,
    at: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    /// Free the segment, keeping the entries with at least this many hits.
    Evict { min_hits: u8 },
    /// Free the segment, keeping everything.
    Compact,
    /// Take a hit off each entry where it stands: too few would go to pay for moving the rest.
    Age,
    /// Remove the entries that are past their time.
    Expire,
}

#[derive(Clone, Copy)]
enum Fate {
    Expired,
    Evicted,
    Moves { hits: u8 },
    Stays { hits: u8 },
}

impl<C: Contents> Store<C> {
    pub fn evictions(&self) -> u64 {
        self.reclaimer.evictions
    }

    pub fn expirations(&self) -> u64 {
        self.reclaimer.expirations
    }

    /// Whether an entry with these hits fits, or would push out only less popular ones.
    #[inline]
    pub fn has_room_for(&self, hits: u8) -> bool {
        // Eviction starts at the next page, so stop one short of it.
        self.pool.available() > LOW || hits > u8::from(self.is_main_full())
    }

    /// Whether eviction is still some way off. Until then, it does not matter where an entry lies.
    #[inline]
    pub(super) fn has_memory_to_spare(&self) -> bool {
        self.pool.available() > LOW + self.log.segment_count() / 16 + 2
    }

    /// Whether shared pieces can take a page. An entry's pieces never need two.
    #[inline]
    pub(super) fn has_spare_pages(&self) -> bool {
        self.pool.available() > RESERVE
    }

    /// Removes an entry if it is past its time, and returns whether it was.
    pub fn remove_if_gone(&mut self, place: Place, now: u32) -> bool {
        let times = self.times(place);
        if times.gone_at <= now {
            let hash = self.hash_of(place);
            self.misses.note_departure(hash, times.stale_at, now);
            self.reclaimer.expirations += 1;
            self.unindex(place, hash);
            self.log.erase(place);
        }
        times.gone_at <= now
    }

    /// Does the share of the upkeep that a write of `size` bytes owes, and refills the reserve.
    #[inline(always)]
    pub(super) fn make_room(&mut self, size: usize, now: u32) {
        if self.pool.available() < LOW
            || self.log.wasteful(Waste::Much).is_some()
            || self.is_freeing()
        {
            self.reclaim(size * PACE, now);
        }
        if self.index.wants_resize() {
            self.reclaimer.writes = (self.reclaimer.writes + 1) % WRITES_PER_RESIZE_STEP;
            if self.reclaimer.writes == 0 || self.index.is_crowded() {
                self.index.resize_step(&mut self.pool);
            }
        }
    }

    /// Does a slice of background work, and returns whether more is waiting.
    pub fn upkeep(&mut self, now: u32) -> bool {
        self.misses.upkeep(now);
        if self.index.wants_resize() && self.pool.available() >= RESERVE {
            self.index.resize_step(&mut self.pool);
            return true;
        }
        (0..UPKEEP_GROUPS).all(|_| {
            let pass = self
                .reclaimer
                .pass
                .or_else(|| self.start_freeing(Waste::Little, now))
                .or_else(|| self.start_expiry(now));
            pass.map(|pass| self.advance(pass, now)).is_some()
        })
    }

    #[inline]
    fn is_freeing(&self) -> bool {
        self.reclaimer.pass.is_some_and(|pass| pass.job != Job::Expire)
    }

    #[inline(never)]
    fn reclaim(&mut self, bytes: usize, now: u32) {
        let mut seen = 0;
        while seen < bytes || self.pool.available() < RESERVE {
            let Some(pass) = self.reclaimer.pass.or_else(|| self.start_freeing(Waste::Much, now))
            else {
                break;
            };
            seen += self.advance(pass, now);
        }
    }

    /// While there is memory to spare, only a segment with `waste` is worth the work.
    fn start_freeing(&mut self, waste: Waste, now: u32) -> Option<Pass> {
        let is_low = self.pool.available() < LOW;
        // Near the limit, evicting frees memory with less work than moving nearly all of a segment.
        let waste = if self.has_memory_to_spare() { waste } else { Waste::Some };
        let (job, id) = match self.log.wasteful(waste) {
            Some(id) => (Job::Compact, id),
            None if is_low => self.choose_victim(now)?,
            None => return None,
        };
        self.log.withdraw(id);
        Some(Pass { job, id, at: 0 })
    }

    fn choose_victim(&mut self, now: u32) -> Option<(Job, usize)> {
        let is_urgent = self.pool.available() < URGENT;
        while (is_urgent || !self.is_main_full())
            && let Some(id) = self.probation_victim(now)
        {
            if !self.is_mostly_hot(id) {
                return Some((Job::Evict { min_hits: 1 }, id));
            }
            self.log.withdraw(id);
            self.log.enqueue(id, Queue::MAIN);
        }
        let (_, id) = self.log.oldest(Queue::MAIN)?;
        let job = match self.is_mostly_hot(id) {
            false => Job::Evict { min_hits: 1 },
            true if is_urgent => Job::Evict { min_hits: u8::MAX },
            true => Job::Age,
        };
        Some((job, id))
    }

    /// The oldest segment that is all stale, or else the oldest.
    fn probation_victim(&self, now: u32) -> Option<usize> {
        let oldest = (0..PROBATION_QUEUES as u8).filter_map(|queue| self.log.oldest(Queue(queue)));
        oldest
            .min_by_key(|&(turn, id)| (self.log.segment(id).times.stale_at > now, turn))
            .map(|(_, id)| id)
    }

    fn is_main_full(&self) -> bool {
        self.log.queue_len(Queue::MAIN) * 100 > self.log.segment_count() * (100 - PROBATION_PERCENT)
    }

    fn is_mostly_hot(&self, id: usize) -> bool {
        let segment = self.log.segment(id);
        segment.hot > segment.used / 8 * 7
    }

    fn start_expiry(&mut self, now: u32) -> Option<Pass> {
        let Reclaimer { expiry_id, expiry_after, .. } = &mut self.reclaimer;
        if now < *expiry_after {
            return None;
        }
        let slots = self.log.slots();
        let due = (*expiry_id..slots.len())
            .find(|&id| slots[id].as_ref().is_some_and(|segment| segment.times.gone_at <= now));
        let Some(id) = due else {
            // A larger log is checked less often, so checking takes the same small share of the core.
            (*expiry_id, *expiry_after) = (0, now + 1 + slots.len() as u32 / 256);
            return None;
        };
        *expiry_id = id + 1;
        self.log.segment_mut(id).times.gone_at = NEVER;
        Some(Pass { job: Job::Expire, id, at: 0 })
    }

    /// Handles the pass's next group of entries, and returns how many bytes it went over.
    fn advance(&mut self, mut pass: Pass, now: u32) -> usize {
        let (start, queue) = (pass.at, self.log.segment(pass.id).queue);
        let mut group = [(Place::default(), 0, Fate::Expired); GROUP];
        let (mut len, mut gone_at) = (0, NEVER);
        while len < GROUP && self.log.segment(pass.id).live > 0 {
            let Some((place, entry)) = self.log.next_entry(pass.id, &mut pass.at) else { break };
            let times = self.contents.times(entry.body, entry.meta);
            let fate = match times.gone_at <= now {
                true => Fate::Expired,
                false => pass.job.fate(queue, entry.meta.hits, times.stale_at <= now),
            };
            let mut hash = 0;
            if let Fate::Stays { .. } = fate {
                gone_at = gone_at.min(times.gone_at);
                // The entry loses a hit here. It earns none back while its hot reply is served.
                if pass.job == Job::Age && entry.meta.hits == MAX_HITS {
                    let entry = Entry::new(entry, &self.shared.cells);
                    self.hot_replies.forget(self.contents.hash(entry));
                }
            } else {
                hash = self.contents.hash(Entry::new(entry, &self.shared.cells));
                self.index.prefetch(hash);
                self.ghosts.prefetch(hash);
            }
            if let Fate::Expired | Fate::Evicted = fate {
                self.misses.note_departure(hash, times.stale_at, now);
            }
            group[len] = (place, hash, fate);
            len += 1;
        }
        let times = &mut self.log.segment_mut(pass.id).times;
        times.gone_at = times.gone_at.min(gone_at);

        let target = if pass.job == Job::Compact { queue } else { Queue::MAIN };
        for &(place, hash, fate) in &group[..len] {
            match fate {
                Fate::Stays { hits } => self.log.set_hits(place, hits),
                Fate::Moves { hits } => self.move_entry(place, hash, hits, target, now),
                Fate::Expired | Fate::Evicted => {
                    match fate {
                        Fate::Expired => self.reclaimer.expirations += 1,
                        _ => self.reclaimer.evictions += 1,
                    }
                    if matches!(fate, Fate::Evicted) && queue != Queue::MAIN {
                        self.ghosts.add(hash);
                    }
                    self.unindex(place, hash);
                    // A segment that is about to be freed is never read before `pass.at` again.
                    if matches!(pass.job, Job::Age | Job::Expire) {
                        self.log.erase(place);
                    }
                }
            }
        }

        self.reclaimer.pass = (len == GROUP).then_some(pass);
        match pass.job {
            _ if len == GROUP => {}
            Job::Evict { .. } | Job::Compact => self.log.free(pass.id, &mut self.pool),
            Job::Age => self.log.enqueue(pass.id, Queue::MAIN),
            Job::Expire => {}
        }
        pass.at - start
    }

    fn move_entry(&mut self, old: Place, hash: u64, hits: u8, queue: Queue, now: u32) {
        let entry = self.log.entry(old);
        let (meta, cells) = (Meta { hits, ..entry.meta }, entry.cells);
        let times = self.contents.times(entry.body, entry.meta);
        self.reclaimer.moving.clear();
        self.reclaimer.moving.extend_from_slice(entry.body);
        let moved = LogEntry { meta, cells, body: &self.reclaimer.moving };
        let new = self.log.append(queue, moved, times, now, &mut self.pool);
        self.index.update(hash, old, Some(new));
        self.hot_replies.forget(hash);
    }
}

impl Job {
    #[inline]
    fn fate(self, queue: Queue, hits: u8, is_stale: bool) -> Fate {
        // Each round of the main queue costs a hit, and staleness costs another.
        let (worth, left) = match queue {
            Queue::MAIN => {
                (hits.saturating_sub(is_stale.into()), hits.saturating_sub(1 + u8::from(is_stale)))
            }
            _ => (hits, hits),
        };
        match self {
            Self::Evict { min_hits } if worth < min_hits => Fate::Evicted,
            Self::Evict { .. } => Fate::Moves { hits: left },
            Self::Compact => Fate::Moves { hits },
            Self::Age => Fate::Stays { hits: left },
            Self::Expire => Fate::Stays { hits },
        }
    }
}
