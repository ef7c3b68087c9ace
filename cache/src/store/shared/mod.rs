//! Keeps one copy of a [piece](crate::piece) for all the entries that have it.
//!
//! Sharing a piece that nobody repeats only costs memory. So the store watches how often such
//! pieces have been repeating, and shares a new one only if that is likely to pay.

mod cells;
mod recent;

use self::cells::{CELL_OVERHEAD, MAX_PIECE};
pub use self::cells::{CellId, Cells};
use self::recent::RecentPieces;
use super::pages::Pool;
use crate::hashing::KeyHasher;
use crate::piece::{Body, Piece, Span};

/// An entry's cell for each kind of piece.
pub type CellIds = [Option<CellId>; Piece::ALL.len()];

/// What a cell's id takes in an entry.
const ID_BYTES: f32 = 3.0;
/// A shared piece is one more place in memory for a lookup to read, so it must save this many bytes.
const MIN_GAIN: f32 = 1.0;
/// The repeat rate follows about this many of the latest pieces.
const RATE_WINDOW: f32 = 128.0;
/// Early in a restore, most repeats have yet to arrive. So a low rate is multiplied, up to a limit.
const RESTORE_BOOST: f32 = 32.0;
const RESTORE_RATE: f32 = 0.5;
/// Of the names that are not worth sharing, one in this many is still looked up, to keep the rate.
const SAMPLED: u8 = 16;
/// After this many names without a repeat, only the sample is looked at.
const QUIET_NAMES: u64 = 256;

const NAME_LENGTHS: usize = 8;
const CLASSES: usize = 2 * NAME_LENGTHS + 1;

/// The table of recent pieces has room for this many, or for this share of the cells.
const MIN_RECENT: usize = 16 << 10;
const CELLS_PER_RECENT: usize = 32;

pub struct SharedPieces {
    pub cells: Cells,
    recent: RecentPieces,
    /// The most pieces that the table may hold, usually and during a restore.
    max_recent: usize,
    max_recent_in_restore: usize,
    is_restoring: bool,
    hasher: KeyHasher,
    /// By [`class_of`] a piece, the share of new entries whose piece had been seen.
    repeat_rates: [f32; CLASSES],
    /// How many pieces of names have been looked up since one was found.
    names_since_repeat: u64,
    /// The piece that is being looked up.
    gathered: Vec<u8>,
    /// The body that is being stored, without its shared pieces.
    remainder: Vec<u8>,
}

impl SharedPieces {
    /// During a restore, the table of recent pieces borrows `borrowed_bytes` more.
    pub fn new(
        hasher: KeyHasher,
        max_pages: usize,
        table_bytes: usize,
        borrowed_bytes: usize,
    ) -> Self {
        Self {
            cells: Cells::new(max_pages),
            recent: RecentPieces::new(),
            max_recent: table_bytes / RecentPieces::BYTES_PER_PIECE,
            max_recent_in_restore: (table_bytes + borrowed_bytes) / RecentPieces::BYTES_PER_PIECE,
            is_restoring: false,
            hasher,
            repeat_rates: [0.0; _],
            names_since_repeat: 0,
            gathered: Vec::new(),
            remainder: Vec::new(),
        }
    }

    /// A restore brings entries in no useful order, so meanwhile every piece counts as recent.
    pub fn set_restoring(&mut self, is_restoring: bool) {
        self.is_restoring = is_restoring;
        if self.recent.capacity() > self.wanted_recent() {
            self.recent.resize(self.wanted_recent());
        }
    }

    /// Moves a new body's pieces into cells, where that pays, and returns what is left of it.
    /// `replaced` has the cells of the entry that it replaces, which must still be held.
    #[inline(always)]
    pub fn share<'a>(
        &'a mut self,
        body: Body<'a>,
        replaced: Option<CellIds>,
        spare_pages: Option<&mut Pool>,
    ) -> (&'a [u8], CellIds) {
        // Where names do not repeat, most entries need no second look.
        let may_share = body.spans.last().is_some_and(|last| {
            self.names_since_repeat < QUIET_NAMES
                || last.piece == Piece::Soa
                || is_sampled(body.bytes, &body.spans[0])
        });
        match may_share || replaced.is_some_and(|ids| ids != CellIds::default()) {
            true => self.share_each(body, replaced, spare_pages),
            false => (body.bytes, CellIds::default()),
        }
    }

    #[inline(never)]
    fn share_each<'a>(
        &'a mut self,
        body: Body<'a>,
        replaced: Option<CellIds>,
        mut spare_pages: Option<&mut Pool>,
    ) -> (&'a [u8], CellIds) {
        let soa_at = body.spans.len()
            - body.spans.iter().rev().take_while(|span| span.piece == Piece::Soa).count();
        let (names, soa) = body.spans.split_at(soa_at);
        let mut ids = CellIds::default();
        for (kind, spans) in [(Piece::Names, names), (Piece::Soa, soa)] {
            let replaced = replaced.map(|ids| ids[kind as usize]);
            if let Some(is_worth_a_cell) = self.appraise(body.bytes, spans, replaced.flatten()) {
                let spare_pages = spare_pages.as_deref_mut();
                ids[kind as usize] =
                    self.find_cell(body.bytes, spans, replaced, is_worth_a_cell, spare_pages);
            }
        }
        (if ids == CellIds::default() { body.bytes } else { self.strip(body, ids) }, ids)
    }

    /// Gives up the cells of an entry that has left.
    #[inline]
    pub fn release(&mut self, ids: CellIds, pool: &mut Pool) {
        for id in ids.into_iter().flatten() {
            if self.cells.remove_user(id) {
                self.recent.forget(hash(&self.hasher, self.cells.get(id)), id);
                self.cells.free(id, pool);
            }
        }
    }

    /// Whether a piece is worth a new cell, or `None` if it is not even worth looking up.
    #[inline]
    fn appraise(&self, body: &[u8], spans: &[Span], replaced: Option<CellId>) -> Option<bool> {
        let first = spans.first()?;
        let len: u32 = spans.iter().map(|span| span.end - span.start).sum();
        let mut rate = self.repeat_rates[class_of(spans)];
        if self.is_restoring {
            rate = rate.max((rate * RESTORE_BOOST).min(RESTORE_RATE));
        }
        let pays = rate * (len as f32 + CELL_OVERHEAD) >= CELL_OVERHEAD + ID_BYTES + MIN_GAIN;
        let is_wanted =
            pays || first.piece == Piece::Soa || replaced.is_some() || is_sampled(body, first);
        (is_wanted && len as usize <= MAX_PIECE).then_some(pays)
    }

    /// Joins the users of the piece's cell, or makes one if that is worth it.
    #[inline(never)]
    fn find_cell(
        &mut self,
        body: &[u8],
        spans: &[Span],
        replaced: Option<Option<CellId>>,
        is_worth_a_cell: bool,
        spare_pages: Option<&mut Pool>,
    ) -> Option<CellId> {
        let piece = match spans {
            [only] => &body[only.range()],
            [first, next] if first.end == next.start => {
                &body[first.start as usize..next.end as usize]
            }
            _ => {
                self.gathered.clear();
                spans.iter().for_each(|span| self.gathered.extend_from_slice(&body[span.range()]));
                &self.gathered
            }
        };
        let mut join = |id: &CellId| self.cells.get(*id) == piece && self.cells.add_user(*id);
        if let Some(id) = replaced.flatten().filter(&mut join) {
            return Some(id);
        }

        let hash = hash(&self.hasher, piece);
        let seen = self.recent.find(hash);
        // An entry that replaces another repeats only itself.
        if replaced.is_none() {
            let rate = &mut self.repeat_rates[class_of(spans)];
            *rate += (f32::from(seen.is_some()) - *rate) / RATE_WINDOW;
            if spans[0].piece == Piece::Names {
                self.names_since_repeat = seen.map_or(self.names_since_repeat + 1, |_| 0);
            }
        }
        if let Some(id) = seen.flatten().filter(join) {
            return Some(id);
        }
        let id = is_worth_a_cell.then(|| self.cells.add(piece, spare_pages)).flatten();
        if self.recent.capacity() * 2 <= self.wanted_recent() {
            self.recent.resize(self.wanted_recent());
        }
        self.recent.note(hash, id);
        id
    }

    /// The body without the pieces that have cells.
    #[inline(never)]
    fn strip(&mut self, body: Body<'_>, ids: CellIds) -> &[u8] {
        self.remainder.clear();
        let mut from = 0;
        for span in body.spans.iter().filter(|span| ids[span.piece as usize].is_some()) {
            if from < span.start as usize {
                self.remainder.extend_from_slice(&body.bytes[from..span.start as usize]);
            }
            from = span.end as usize;
        }
        self.remainder.extend_from_slice(&body.bytes[from..]);
        &self.remainder
    }

    #[inline]
    fn wanted_recent(&self) -> usize {
        let (cells, limit) = match self.is_restoring {
            true => (self.cells.len() * 3, self.max_recent_in_restore),
            false => (self.cells.len() / CELLS_PER_RECENT, self.max_recent),
        };
        cells.max(MIN_RECENT).min(limit)
    }
}

/// The sample goes by the name, so that a name's repeats are in it together.
#[inline]
fn is_sampled(body: &[u8], name: &Span) -> bool {
    body[name.start.midpoint(name.end) as usize].is_multiple_of(SAMPLED)
}

/// Pieces of one class tend to repeat alike. A short name is often a web site's, and is asked in
/// several types, where a long one is often asked in one.
#[inline]
fn class_of(spans: &[Span]) -> usize {
    let name_length = (spans[0].range().len() / 3).min(NAME_LENGTHS - 1);
    match spans[0].piece {
        Piece::Names => 2 * name_length + usize::from(spans.len() > 1),
        Piece::Soa => CLASSES - 1,
    }
}

/// Never 0, which marks an empty place in the table.
#[inline]
fn hash(hasher: &KeyHasher, piece: &[u8]) -> u32 {
    (hasher.hash(piece, 0) >> 32) as u32 | 1
}
