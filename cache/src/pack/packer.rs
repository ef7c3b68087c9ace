//! Holds the entries that are being packed, a few at a time, until they are stored.

use super::bytes::CAPACITY;
use super::name_source::NameSource;
use super::names::MAX_ENTRIES;
use super::records::Draft;
use super::{Buffer, Writer, buffer};
use crate::piece::Body;

/// [`draft`](Self::draft) each entry, then [`finish`](Self::finish) them all.
pub struct Packer {
    drafts: Box<Buffer>,
    drafts_len: usize,
    /// Where each entry ends: among the finished ones, or until then among the drafts.
    ends: [usize; MAX_ENTRIES + 1],
    count: usize,
    finished: usize,
    /// How much longer the finished entries are than their drafts.
    growth: usize,
    /// How long all the entries together may become.
    reserved: usize,
    /// How often the packer has been cleared, which ends its tickets.
    round: u32,
    is_in_batch: bool,
    source: NameSource,
}

/// An entry in the packer, until that is cleared.
#[derive(Clone, Copy)]
pub struct EntryId(u8);

impl EntryId {
    /// Below [`MAX_ENTRIES`].
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A claim to the entry that was packed from `input` ahead of its turn.
#[derive(Clone, Copy)]
pub struct Ticket<'a> {
    input: &'a [u8],
    entry: EntryId,
    round: u32,
}

impl Packer {
    pub fn new() -> Self {
        Self {
            drafts: buffer(),
            drafts_len: 0,
            ends: [0; _],
            count: 0,
            finished: 0,
            growth: 0,
            reserved: 0,
            round: 0,
            is_in_batch: false,
            source: NameSource::new(),
        }
    }

    /// Until [`end_batch`](Self::end_batch), entries are kept for as long as there is room.
    #[inline]
    pub fn begin_batch(&mut self) {
        self.clear();
        self.is_in_batch = true;
    }

    #[inline]
    pub fn end_batch(&mut self) {
        self.is_in_batch = false;
    }

    /// Whether an entry made of `len` bytes fits beside those held.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.count < MAX_ENTRIES && self.reserved + longest_entry(len) < CAPACITY
    }

    /// Readies the packer for an entry made of `len` bytes, if need be by dropping those it holds.
    #[inline]
    pub fn make_room(&mut self, len: usize) {
        if !self.is_in_batch || !self.has_room(len) {
            self.clear();
        }
    }

    /// Must precede the draft of a message. Reading the copy is slow just after it is made, so call
    /// this before parsing.
    #[inline]
    pub fn load(&mut self, wire: &[u8]) {
        self.source.load(wire);
    }

    /// Has `write` make an entry from `len` bytes.
    #[inline]
    pub fn draft(&mut self, len: usize, write: impl FnOnce(&mut Draft<'_>)) -> EntryId {
        self.source.start_entry(self.count);
        let out = Writer::new(&mut self.drafts, self.drafts_len);
        self.source.names.make_room(&out);
        let mut draft = Draft { out, source: &mut self.source };
        write(&mut draft);
        self.drafts_len = draft.out.at;
        self.reserved += longest_entry(len);
        self.count += 1;
        self.ends[self.count] = self.drafts_len;
        EntryId(self.count as u8 - 1)
    }

    /// Compresses the names of the drafts so far.
    #[inline]
    pub fn finish(&mut self) {
        if self.finished < self.count {
            self.source.names.splice(&self.drafts, self.drafts_len);
            for entry in std::mem::replace(&mut self.finished, self.count)..self.count {
                let spliced = &mut self.source.names.entries[entry];
                self.growth += spliced.growth as usize;
                let start = self.ends[entry] as u32;
                for span in &mut spliced.spans {
                    (span.start, span.end) = (span.start - start, span.end - start);
                }
                self.ends[entry + 1] += self.growth;
            }
        }
    }

    #[inline]
    pub fn body(&self, entry: EntryId) -> Body<'_> {
        let (entry, names) = (entry.index(), &self.source.names);
        assert!(entry < self.finished);
        let spliced = &names.entries[entry];
        Body {
            bytes: &names.whole()[self.ends[entry]..self.ends[entry + 1]],
            spans: if spliced.lacks_a_span { &[] } else { &spliced.spans },
        }
    }

    #[inline]
    pub fn ticket<'a>(&self, entry: EntryId, input: &'a [u8]) -> Ticket<'a> {
        Ticket { input, entry, round: self.round }
    }

    /// The ticket's entry, if it is still held and was packed from the same bytes.
    #[inline]
    pub fn redeem(&self, ticket: Option<Ticket<'_>>, input: &[u8]) -> Option<EntryId> {
        ticket
            .filter(|ticket| ticket.round == self.round)
            // Comparing the addresses only saves comparing a large response with itself.
            .filter(|ticket| std::ptr::eq(ticket.input, input) || ticket.input == input)
            .map(|ticket| ticket.entry)
    }

    #[inline]
    fn clear(&mut self) {
        self.source.names.clear();
        self.round = self.round.wrapping_add(1);
        (self.drafts_len, self.count, self.finished, self.growth, self.reserved) = (0, 0, 0, 0, 0);
    }
}

/// Packing can lengthen an odd message by half, and an entry starts with a few fields of its own.
#[inline]
fn longest_entry(len: usize) -> usize {
    len + len / 2 + 64
}
