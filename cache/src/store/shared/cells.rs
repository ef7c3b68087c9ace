//! The memory of shared pieces: cells that never move, each with a count of its users.
//!
//! ```text
//! +-------+--------+-------+---------+
//! | users | length | bytes | padding |   to a multiple of 4 bytes
//! +-------+--------+-------+---------+
//! ```
//!
//! A free cell is reused by a piece of the same size. A page goes back to the pool with its last cell.

use std::num::NonZeroU32;

use crate::store::pages::{PAGE, Page, Pool, prefetch};

pub const MAX_PIECE: usize = 254;
/// What a cell takes besides its piece, on average.
pub const CELL_OVERHEAD: f32 = HEADER as f32 + (UNIT - 1) as f32 / 2.0;

const HEADER: usize = 2;
const UNIT: usize = 4;
const SIZES: usize = (HEADER + MAX_PIECE) / UNIT + 1;
/// As many as 31 bits can address.
const MAX_PAGES: usize = (1 << 31) / (PAGE / UNIT);

/// A cell's address, in units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CellId(pub NonZeroU32);

pub struct Cells {
    pages: Vec<Option<CellPage>>,
    vacant: Vec<usize>,
    /// The page whose unused end gives new cells.
    open: usize,
    /// By size in units, the pages that may have a free cell.
    with_free: [Vec<u32>; SIZES],
    max_pages: usize,
    len: usize,
    bytes: usize,
}

struct CellPage {
    page: Page,
    used: usize,
    live_cells: u32,
    /// By size, the unit at which the first free cell starts, or 0. Each free cell names the next.
    first_free: Box<[u16; SIZES]>,
}

impl Cells {
    pub fn new(max_pages: usize) -> Self {
        Self {
            pages: Vec::new(),
            vacant: Vec::new(),
            open: 0,
            with_free: [const { Vec::new() }; _],
            max_pages: max_pages.min(MAX_PAGES),
            len: 0,
            bytes: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn page_count(&self) -> usize {
        self.pages.len() - self.vacant.len()
    }

    #[inline]
    pub fn get(&self, id: CellId) -> &[u8] {
        let (page, at) = locate(id);
        let cell = &self.page(page).page[at..];
        &cell[HEADER..][..cell[1].into()]
    }

    /// Starts loading the lines in which a typical cell lies.
    #[inline]
    pub fn prefetch(&self, id: CellId) {
        let (page, at) = locate(id);
        let page = &self.page(page).page[..];
        prefetch(page, at);
        prefetch(page, at + 48);
    }

    /// Makes a cell with one user. It takes a new page only if `spare_pages` is given.
    pub fn add(&mut self, piece: &[u8], spare_pages: Option<&mut Pool>) -> Option<CellId> {
        let units = units_for(piece.len());
        let (index, at) = self.take_free(units).or_else(|| self.take_new(units, spare_pages))?;
        let page = self.page_mut(index);
        page.live_cells += 1;
        let cell = &mut page.page[at..][..HEADER + piece.len()];
        cell[..HEADER].copy_from_slice(&[1, piece.len() as u8]);
        cell[HEADER..].copy_from_slice(piece);
        self.len += 1;
        self.bytes += units * UNIT;
        NonZeroU32::new(((index * PAGE + at) / UNIT) as u32).map(CellId)
    }

    /// Counts another user, unless the cell has as many as it can count.
    #[inline]
    pub fn add_user(&mut self, id: CellId) -> bool {
        let users = self.users_mut(id);
        users.checked_add(1).map(|more| *users = more).is_some()
    }

    /// Returns whether that was the last user. The cell must then be freed.
    #[inline]
    pub fn remove_user(&mut self, id: CellId) -> bool {
        let users = self.users_mut(id);
        *users -= 1;
        *users == 0
    }

    pub fn free(&mut self, id: CellId, pool: &mut Pool) {
        let ((index, at), units) = (locate(id), units_for(self.get(id).len()));
        self.len -= 1;
        self.bytes -= units * UNIT;
        let page = self.page_mut(index);
        page.live_cells -= 1;
        if page.live_cells == 0 {
            pool.give_back(self.pages[index].take().expect("the page exists").page);
            return self.vacant.push(index);
        }
        let next = std::mem::replace(&mut page.first_free[units], (at / UNIT) as u16);
        page.page[at + HEADER..][..2].copy_from_slice(&next.to_le_bytes());
        if next == 0 {
            self.with_free[units].push(index as u32);
        }
    }

    fn take_free(&mut self, units: usize) -> Option<(usize, usize)> {
        loop {
            let index = self.with_free[units].pop()? as usize;
            let Some(page) = &mut self.pages[index] else { continue };
            let at = usize::from(page.first_free[units]) * UNIT;
            if at != 0 {
                let next = u16::from_le_bytes([page.page[at + HEADER], page.page[at + HEADER + 1]]);
                page.first_free[units] = next;
                self.with_free[units].extend((next != 0).then_some(index as u32));
                return Some((index, at));
            }
        }
    }

    fn take_new(&mut self, units: usize, spare_pages: Option<&mut Pool>) -> Option<(usize, usize)> {
        let open = self.pages.get(self.open).and_then(Option::as_ref);
        if open.is_none_or(|page| page.used + units * UNIT > PAGE) {
            let page = spare_pages.filter(|_| self.page_count() < self.max_pages)?.take();
            self.open = self.vacant.pop().unwrap_or_else(|| {
                self.pages.push(None);
                self.pages.len() - 1
            });
            // The first unit stays unused, so that 0 can mean no cell.
            let first_free = bytemuck::zeroed_box();
            self.pages[self.open] = Some(CellPage { page, used: UNIT, live_cells: 0, first_free });
        }
        let page = self.page_mut(self.open);
        let at = page.used;
        page.used += units * UNIT;
        prefetch(&page.page[..], at + 256);
        Some((self.open, at))
    }

    #[inline]
    fn users_mut(&mut self, id: CellId) -> &mut u8 {
        let (page, at) = locate(id);
        &mut self.page_mut(page).page[at]
    }

    #[inline]
    fn page(&self, index: usize) -> &CellPage {
        self.pages[index].as_ref().expect("the page exists")
    }

    #[inline]
    fn page_mut(&mut self, index: usize) -> &mut CellPage {
        self.pages[index].as_mut().expect("the page exists")
    }
}

#[inline]
fn locate(id: CellId) -> (usize, usize) {
    let address = id.0.get() as usize * UNIT;
    (address / PAGE, address % PAGE)
}

fn units_for(len: usize) -> usize {
    (HEADER + len).div_ceil(UNIT)
}
