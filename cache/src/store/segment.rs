//! One page of the log, and the counts by which it is chosen for eviction or compaction.

use super::entry::{LogEntry, Meta};
use super::pages::{PAGE, Page};

/// Probation is split by lifetime, so that whole segments go stale together.
pub const PROBATION_QUEUES: usize = 4;

/// One of the queues in which segments wait for eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue(pub u8);

impl Queue {
    pub const MAIN: Self = Self(PROBATION_QUEUES as u8);

    #[inline]
    pub fn probation(lifetime: u32) -> Self {
        Self([90, 450, 2700].iter().map(|&limit| u8::from(lifetime > limit)).sum())
    }
}

/// When an entry stops being fresh, and when it stops being served at all.
#[derive(Clone, Copy)]
pub struct Times {
    pub stale_at: u32,
    pub gone_at: u32,
}

pub struct Segment {
    pub page: Page,
    /// Short deadlines count from this second.
    pub epoch: u32,
    /// Bytes written, bytes of live entries, and bytes of those with a hit. Each counts its entries'
    /// padding, which no compaction could remove.
    pub used: u32,
    pub live: u32,
    pub hot: u32,
    /// No entry is fresh after `stale_at`, and none is gone before `gone_at`.
    pub times: Times,
    pub queue: Queue,
    /// Its place in the queue. `None` while it is open or is being emptied.
    pub turn: Option<u64>,
}

/// How much of a segment is gaps. The first are compacted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waste {
    Much,
    Some,
    Little,
    Negligible,
}

impl Segment {
    #[inline(always)]
    pub fn read(&self, at: usize) -> (LogEntry<'_>, usize) {
        LogEntry::read(&self.page[at..], self.epoch)
    }

    #[inline]
    pub fn admit(&mut self, size: usize, meta: Meta, times: Times) {
        self.live += size as u32;
        self.hot += u32::from(meta.hits > 0) * size as u32;
        self.times.stale_at = self.times.stale_at.max(times.stale_at);
        self.times.gone_at = self.times.gone_at.min(times.gone_at);
    }

    #[inline]
    pub fn dismiss(&mut self, size: usize, meta: Meta) {
        self.live -= size as u32;
        self.hot -= u32::from(meta.hits > 0) * size as u32;
    }

    #[inline]
    pub fn waste(&self) -> Waste {
        match (self.used - self.live) as usize {
            _ if self.live == 0 => Waste::Much,
            dead if dead > PAGE / 3 => Waste::Much,
            dead if dead > PAGE / 6 => Waste::Some,
            dead if dead > PAGE / 14 => Waste::Little,
            _ => Waste::Negligible,
        }
    }
}
