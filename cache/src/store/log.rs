//! Entries back to back in segments, and the queues in which the segments age.

use std::collections::BTreeSet;

use super::entry::{self, LogEntry, MAX_HEADER};
use super::holes::{Hole, Holes};
use super::pages::{PAGE, Pool, prefetch};
use super::segment::{PROBATION_QUEUES, Queue, Segment, Times, Waste};

const QUEUES: usize = PROBATION_QUEUES + 1;

/// Short deadlines reach this far before a segment's first write, and nearly two days after it.
const EPOCH_LEAD: u32 = 26 * 3600;

/// Where an entry starts: segment and offset, in units that let 32 bits span the budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub u32);

pub struct Log {
    segments: Vec<Option<Segment>>,
    vacant: Vec<usize>,
    open: [Option<usize>; QUEUES],
    /// Full segments, oldest first.
    queues: [BTreeSet<(u64, usize)>; QUEUES],
    wasteful: BTreeSet<(Waste, usize)>,
    holes: Holes,
    next_turn: u64,
    unit_bits: u32,
}

impl Log {
    pub fn new(pages: usize) -> Self {
        Self {
            segments: Vec::new(),
            vacant: Vec::new(),
            open: [None; QUEUES],
            queues: Default::default(),
            wasteful: BTreeSet::new(),
            holes: Holes::default(),
            next_turn: 0,
            unit_bits: (pages as u64 * PAGE as u64).next_power_of_two().ilog2().saturating_sub(32),
        }
    }

    #[inline(always)]
    pub fn entry(&self, place: Place) -> LogEntry<'_> {
        let (id, at) = self.locate(place);
        self.segment(id).read(at).0
    }

    /// Starts loading the lines in which a typical entry lies.
    #[inline]
    pub fn prefetch(&self, place: Place) {
        let (id, at) = self.locate(place);
        let page = &self.segment(id).page[..];
        prefetch(page, at);
        prefetch(page, at + 64);
    }

    /// Puts an entry in a gap, if it may and there is one, and else at the end of the queue.
    #[inline(always)]
    pub fn add(
        &mut self,
        may_fill_hole: bool,
        queue: Queue,
        entry: LogEntry<'_>,
        times: Times,
        now: u32,
        pool: &mut Pool,
    ) -> Place {
        let filled =
            (may_fill_hole && !self.holes.is_empty()).then(|| self.fill_hole(entry, times, now));
        filled.flatten().unwrap_or_else(|| self.append(queue, entry, times, now, pool))
    }

    /// Adds an entry to the queue's open segment. Takes at most one page from the pool.
    #[inline(always)]
    pub fn append(
        &mut self,
        queue: Queue,
        entry: LogEntry<'_>,
        times: Times,
        now: u32,
        pool: &mut Pool,
    ) -> Place {
        let longest = MAX_HEADER + entry.body.len() + (1 << self.unit_bits);
        let id = match self.open[usize::from(queue.0)] {
            Some(id) if self.segment(id).used as usize + longest <= PAGE => id,
            _ => self.open_segment(queue, now, pool),
        };
        let unit_bits = self.unit_bits;
        let segment = self.segment_mut(id);
        let at = segment.used as usize;
        let size = entry.write(segment.epoch, &mut segment.page[at..]);
        let padded = padded(size, unit_bits);
        if padded > size {
            segment.page[at + size..at + padded].fill(0);
        }
        segment.used += padded as u32;
        segment.admit(padded, entry.meta, times);
        // The next entries' lines, so that their writes do not wait for memory.
        prefetch(&segment.page[..], at + 512);
        self.place(id, at)
    }

    /// Replaces an entry where it stands, if the new one fits there.
    #[inline]
    pub fn overwrite(&mut self, place: Place, entry: LogEntry<'_>, times: Times) -> bool {
        let (id, at) = self.locate(place);
        let size = entry.size(self.segment(id).epoch);
        let (LogEntry { meta: old, .. }, old_size) = self.segment(id).read(at);
        if size > old_size {
            return false;
        }
        let unit_bits = self.unit_bits;
        self.change(id, |segment| {
            entry.write(segment.epoch, &mut segment.page[at..]);
            segment.page[at + size..at + old_size].fill(0);
            segment.dismiss(padded(old_size, unit_bits), old);
            segment.admit(padded(size, unit_bits), entry.meta, times);
        });
        true
    }

    #[inline]
    pub fn erase(&mut self, place: Place) {
        let (id, at) = self.locate(place);
        let (LogEntry { meta, .. }, size) = self.segment(id).read(at);
        let size = padded(size, self.unit_bits);
        self.change(id, |segment| {
            segment.page[at..at + size].fill(0);
            segment.dismiss(size, meta);
        });
        if let Some(turn) = self.segment(id).turn {
            self.holes.add(size, Hole { segment: id as u32, at: at as u32, turn });
        }
    }

    #[inline]
    pub fn set_hits(&mut self, place: Place, hits: u8) {
        let (id, at) = self.locate(place);
        let (LogEntry { meta, .. }, size) = self.segment(id).read(at);
        let size = padded(size, self.unit_bits);
        let segment = self.segment_mut(id);
        entry::set_hits(&mut segment.page[at..], hits);
        segment.hot += u32::from(hits > 0) * size as u32;
        segment.hot -= u32::from(meta.hits > 0) * size as u32;
    }

    /// The first entry of a segment that starts at `*at` or later. `*at` moves past it.
    #[inline]
    pub fn next_entry(&self, id: usize, at: &mut usize) -> Option<(Place, LogEntry<'_>)> {
        let segment = self.segment(id);
        let rest = &segment.page[*at..segment.used as usize];
        prefetch(rest, 1024);
        let start = *at + rest.iter().position(|&byte| byte != 0)?;
        let (entry, size) = segment.read(start);
        // Past its padding too, which a longer entry may take once this one has gone.
        *at = start + padded(size, self.unit_bits);
        Some((self.place(id, start), entry))
    }

    pub fn queue_of(&self, place: Place) -> Queue {
        self.segment(self.locate(place).0).queue
    }

    /// The turn and id of the queue's oldest full segment.
    pub fn oldest(&self, queue: Queue) -> Option<(u64, usize)> {
        self.queues[usize::from(queue.0)].first().copied()
    }

    pub fn queue_len(&self, queue: Queue) -> usize {
        self.queues[usize::from(queue.0)].len()
    }

    /// A full segment with at least this much waste.
    #[inline]
    pub fn wasteful(&self, at_least: Waste) -> Option<usize> {
        self.wasteful.first().filter(|(waste, _)| *waste <= at_least).map(|&(_, id)| id)
    }

    /// Takes a full segment out of its queue.
    pub fn withdraw(&mut self, id: usize) {
        let segment = self.segment_mut(id);
        let (queue, waste) = (segment.queue, segment.waste());
        let turn = segment.turn.take().expect("the segment is queued");
        self.queues[usize::from(queue.0)].remove(&(turn, id));
        self.wasteful.remove(&(waste, id));
    }

    /// Puts a segment at the young end of a queue.
    pub fn enqueue(&mut self, id: usize, queue: Queue) {
        let turn = self.next_turn;
        self.next_turn += 1;
        let segment = self.segment_mut(id);
        (segment.queue, segment.turn) = (queue, Some(turn));
        let waste = segment.waste();
        self.queues[usize::from(queue.0)].insert((turn, id));
        if waste != Waste::Negligible {
            self.wasteful.insert((waste, id));
        }
    }

    /// Frees a withdrawn segment, whose entries are no longer indexed.
    pub fn free(&mut self, id: usize, pool: &mut Pool) {
        pool.give_back(self.segments[id].take().expect("the segment exists").page);
        self.vacant.push(id);
    }

    /// Every id, whether or not a segment has it now.
    pub fn slots(&self) -> &[Option<Segment>] {
        &self.segments
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len() - self.vacant.len()
    }

    #[inline]
    pub fn segment(&self, id: usize) -> &Segment {
        self.segments[id].as_ref().expect("the segment exists")
    }

    #[inline]
    pub fn segment_mut(&mut self, id: usize) -> &mut Segment {
        self.segments[id].as_mut().expect("the segment exists")
    }

    #[inline(never)]
    fn fill_hole(&mut self, entry: LogEntry<'_>, times: Times, now: u32) -> Option<Place> {
        let (hole, room) = self.holes.take(entry.size(now.saturating_sub(EPOCH_LEAD)))?;
        let (id, at) = (hole.segment as usize, hole.at as usize);
        let segment =
            self.segments[id].as_ref().filter(|segment| segment.turn == Some(hole.turn))?;
        let size =
            Some(padded(entry.size(segment.epoch), self.unit_bits)).filter(|&size| size <= room)?;
        self.change(id, |segment| {
            entry.write(segment.epoch, &mut segment.page[at..at + size]);
            segment.admit(size, entry.meta, times);
        });
        Some(self.place(id, at))
    }

    /// Changes a segment, and files it again if its waste has changed.
    #[inline]
    fn change(&mut self, id: usize, change: impl FnOnce(&mut Segment)) {
        let segment = self.segment_mut(id);
        let before = segment.waste();
        change(segment);
        let after = segment.waste();
        if after != before && segment.turn.is_some() {
            self.wasteful.remove(&(before, id));
            self.wasteful.extend((after != Waste::Negligible).then_some((after, id)));
        }
    }

    #[cold]
    fn open_segment(&mut self, queue: Queue, now: u32, pool: &mut Pool) -> usize {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.segments.push(None);
            self.segments.len() - 1
        });
        self.segments[id] = Some(Segment {
            page: pool.take(),
            epoch: now.saturating_sub(EPOCH_LEAD),
            used: 0,
            live: 0,
            hot: 0,
            times: Times { stale_at: 0, gone_at: entry::NEVER },
            queue,
            turn: None,
        });
        if let Some(full) = self.open[usize::from(queue.0)].replace(id) {
            self.enqueue(full, queue);
        }
        id
    }

    #[inline]
    fn place(&self, id: usize, at: usize) -> Place {
        Place(((id * PAGE + at) >> self.unit_bits) as u32)
    }

    #[inline]
    fn locate(&self, place: Place) -> (usize, usize) {
        let address = (place.0 as usize) << self.unit_bits;
        (address / PAGE, address % PAGE)
    }
}

#[inline]
fn padded(size: usize, unit_bits: u32) -> usize {
    (size + (1 << unit_bits) - 1) >> unit_bits << unit_bits
}
