//! Holds the latest samples. Reading takes nothing away, so watchers do not disturb each other.

use std::collections::VecDeque;

use pith_protocol::{Sample, SamplePage};

const PAGES: usize = 32;

/// A cursor counts the bytes of all samples so far. It starts at 1, since 0 means "from now on".
pub struct Ring {
    page_len: usize,
    /// Oldest first. Each holds whole samples, and is at most one reply.
    pages: VecDeque<Page>,
    end: u64,
}

struct Page {
    start: u64,
    bytes: Vec<u8>,
}

impl Ring {
    pub fn new(capacity: usize) -> Self {
        Self { page_len: capacity / PAGES, pages: VecDeque::new(), end: 1 }
    }

    pub fn push(&mut self, sample: Sample<'_>) {
        let len = sample.wire_len();
        let page = match self.pages.back_mut() {
            Some(page) if page.bytes.len() + len <= self.page_len => page,
            _ => self.add_page(),
        };
        sample.write(&mut page.bytes);
        self.end += len as u64;
    }

    pub fn read(&self, cursor: u64) -> SamplePage<'_> {
        let wanted = if cursor == 0 { self.end } else { cursor };
        let from = wanted.clamp(self.pages.front().map_or(self.end, |page| page.start), self.end);
        let page = self.pages.iter().rfind(|page| page.start <= from);
        let samples = page.map_or(&[][..], |page| &page.bytes[(from - page.start) as usize..]);
        let cursor = from + samples.len() as u64;
        SamplePage { cursor, has_gap: from != wanted, has_more: cursor < self.end, samples }
    }

    /// Frees the samples. A watcher that comes back with its cursor is told of a gap.
    pub fn clear(&mut self) {
        self.pages.clear();
        self.end += 1;
    }

    fn add_page(&mut self) -> &mut Page {
        if self.pages.len() == PAGES {
            self.pages.pop_front();
        }
        self.pages.push_back_mut(Page { start: self.end, bytes: Vec::with_capacity(self.page_len) })
    }
}
