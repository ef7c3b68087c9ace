//! Remembers recent purges, and schedules the one sweep that removes what they cover.
//!
//! A purge is *pending* until the sweep has gone once round the index from where it then stood.
//! Meanwhile every entry is checked before it is used, so the purge takes effect at once.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use pith_protocol::dns::Parser;
use pith_protocol::{Generation, Purge, PurgeIndex, Purged};

/// The purged names, and the entries stored again during a sweep, may each take this share of a
/// shard's memory.
const MEMORY_SHARE: usize = 256;
const BYTES_PER_NAME: usize = 64;
const BYTES_PER_REFILL: usize = 32;
const MIN_REMEMBERED: usize = 4096;

pub struct Purges {
    index: PurgeIndex,
    /// The generations at the shard's start, now, and of the last purge that has been swept.
    first: Generation,
    current: Generation,
    swept: Generation,
    /// Oldest first.
    pending: VecDeque<Pending>,
    finished: VecDeque<(Generation, Purged)>,
    sweep_at: SweepPosition,
    /// How many values without a DNS message the sweep has passed.
    opaque_seen: u64,
    /// By hash, the entries that a pending purge covers but came before: the generation at which
    /// each was stored.
    refills: HashMap<u64, Generation>,
    max_names: usize,
    max_refills: usize,
}

struct Pending {
    generation: Generation,
    ends_at: SweepPosition,
    removed: u64,
    opaque_seen_before: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SweepPosition {
    round: u64,
    cursor: u64,
}

/// How the purges bear on a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteCheck {
    Clear,
    /// A purge since its lookup covers it.
    Purged,
    /// A pending purge covers it, but came before its lookup. Report it to [`Purges::note_refill`].
    Refill,
}

impl Purges {
    pub fn new(first: Generation, memory: usize) -> Self {
        let remembered =
            |bytes_each: usize| (memory / MEMORY_SHARE / bytes_each).max(MIN_REMEMBERED);
        Self {
            index: PurgeIndex::default(),
            first,
            current: first,
            swept: first,
            pending: VecDeque::new(),
            finished: VecDeque::new(),
            sweep_at: SweepPosition::default(),
            opaque_seen: 0,
            refills: HashMap::default(),
            max_names: remembered(BYTES_PER_NAME),
            max_refills: remembered(BYTES_PER_REFILL),
        }
    }

    #[inline]
    pub fn generation(&self) -> Generation {
        self.current
    }

    #[inline]
    pub fn are_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn start<'a>(&mut self, generation: Generation, targets: impl Iterator<Item = Purge<'a>>) {
        assert!(generation > self.current, "generations must grow");
        self.current = generation;
        targets.for_each(|target| self.index.add(generation, target));
        let ends_at = SweepPosition { round: self.sweep_at.round + 1, ..self.sweep_at };
        let opaque_seen_before = self.opaque_seen;
        self.pending.push_back(Pending { generation, ends_at, removed: 0, opaque_seen_before });
        // For a caller that never takes them.
        self.finished.drain(..self.finished.len().saturating_sub(MIN_REMEMBERED));
    }

    /// Judges the write of a response or value that follows a lookup at `generation`.
    #[inline]
    pub fn check_write(
        &self,
        bytes: &[u8],
        generation: Generation,
        parser: &mut Parser,
    ) -> WriteCheck {
        let generation = if generation == Generation::ANY { self.current } else { generation };
        if generation == self.current && !self.are_pending() {
            return WriteCheck::Clear;
        }
        self.check_names(bytes, generation, parser)
    }

    /// Spares the entry with this hash from the purges so far. If too many have been noted, it is
    /// swept with the rest, which costs only a miss.
    pub fn note_refill(&mut self, hash: u64) {
        if self.refills.len() < self.max_refills {
            self.refills.insert(hash, self.current);
        }
    }

    /// Whether a pending purge covers an entry. If so, it is counted, and must be removed.
    /// `hash` is asked for only if it is needed.
    pub fn condemns(
        &mut self,
        bytes: &[u8],
        hash: impl FnOnce() -> u64,
        parser: &mut Parser,
        is_sweep: bool,
    ) -> bool {
        let message = parser.parse_prefix(bytes).ok();
        let covering = message
            .map_or(self.index.latest_of_all(), |message| self.index.latest_covering(&message));
        let is_condemned = covering > self.swept
            && (self.refills.is_empty() || self.refills.get(&hash()).copied() < Some(covering));
        if is_condemned {
            let at = self.pending.partition_point(|purge| purge.generation < covering);
            self.pending[at].removed += 1;
        }
        self.opaque_seen += u64::from(is_sweep && !is_condemned && message.is_none());
        is_condemned
    }

    /// The cursors that the sweep may cover next, if it has work.
    pub fn next_slice(&self) -> Option<Range<u64>> {
        let end = self.pending.front()?.ends_at;
        Some(
            self.sweep_at.cursor..if end.round == self.sweep_at.round {
                end.cursor
            } else {
                u64::MAX
            },
        )
    }

    /// Moves the sweep to `cursor`, or to the start of its next round.
    pub fn advance(&mut self, cursor: Option<u64>) {
        let round = self.sweep_at.round + u64::from(cursor.is_none());
        self.sweep_at = SweepPosition { round, cursor: cursor.unwrap_or(0) };
        let swept_before = self.swept;
        while let Some(purge) = self.pending.pop_front_if(|purge| purge.ends_at <= self.sweep_at) {
            let opaque = self.opaque_seen - purge.opaque_seen_before;
            self.finished.push_back((purge.generation, Purged { removed: purge.removed, opaque }));
            self.swept = purge.generation;
        }
        if self.swept > swept_before {
            self.forget_old();
        }
    }

    pub fn take_finished(&mut self) -> Vec<(Generation, Purged)> {
        std::mem::take(&mut self.finished).into()
    }

    /// Takes the result of one purge, if it has finished.
    pub fn take_result(&mut self, generation: Generation) -> Option<Purged> {
        let at = self.finished.iter().rposition(|&(finished, _)| finished == generation)?;
        self.finished.remove(at).map(|(_, purged)| purged)
    }

    #[inline(never)]
    fn check_names(&self, bytes: &[u8], generation: Generation, parser: &mut Parser) -> WriteCheck {
        if !(self.first..=self.current).contains(&generation) {
            return WriteCheck::Purged;
        }
        let message = parser.parse_prefix(bytes).ok();
        let is_covered_after = |generation| match &message {
            Some(message) => self.index.covers_after(generation, message),
            None => generation < self.index.latest_of_all(),
        };
        if is_covered_after(generation) {
            WriteCheck::Purged
        } else if is_covered_after(self.swept) {
            WriteCheck::Refill
        } else {
            WriteCheck::Clear
        }
    }

    fn forget_old(&mut self) {
        if !self.are_pending() {
            self.refills = HashMap::default();
            return self.index.limit_to(self.max_names);
        }
        self.refills.retain(|_, stored_at| *stored_at > self.swept);
        // Pending purges must be remembered, so only those before them can go.
        if self.index.name_count() > 2 * self.max_names {
            self.index.forget_through(self.swept);
        }
    }
}
