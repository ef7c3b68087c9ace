//! The header before each entry in a segment.
//!
//! ```text
//! bit 0     8      10      12      14         32
//! +--------+------+-------+-------+----------+--------------+----------------+------------+------+
//! | length | hits | class | cells | deadline | [length u24] | [deadline u32] | [cell ids] | body |
//! +--------+------+-------+-------+----------+--------------+----------------+------------+------+
//! ```
//!
//! It is little-endian. The long length and deadline are there only if the short one is all ones.
//! `cells` has a bit for each shared piece, whose cell's id takes three bytes, or four if it is large.
//!
//! The short deadline counts from the segment's epoch. A body is never empty, so a header never
//! starts with a zero byte: zeros are free space, and clearing an entry deletes it.

use std::num::NonZeroU32;

use super::shared::{CellId, CellIds};

/// The deadline of an entry that does not expire.
pub const NEVER: u32 = u32::MAX;
pub const MAX_HITS: u8 = 3;
pub const MAX_HEADER: usize = SHORT + 3 + 4 + size_of::<CellIds>();

const SHORT: usize = 4;
const LONG_LENGTH: u32 = 0xFF;
const CELLS_SHIFT: usize = 12;
const DEADLINE_SHIFT: u32 = 14;
const LONG_DEADLINE: u32 = u32::MAX >> DEADLINE_SHIFT;
const SHORT_NEVER: u32 = LONG_DEADLINE - 1;

/// What is stored beside a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meta {
    pub deadline: u32,
    pub hits: u8,
    /// Two bits that say how the caller reads the deadline.
    pub expiry_class: u8,
}

/// An entry as a segment holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEntry<'a> {
    pub meta: Meta,
    pub cells: CellIds,
    /// Without its shared pieces.
    pub body: &'a [u8],
}

impl<'a> LogEntry<'a> {
    /// Also returns the size of header and body.
    #[inline(always)]
    pub fn read(bytes: &'a [u8], epoch: u32) -> (Self, usize) {
        let word = u32_at(bytes, 0);
        let (mut length, mut header) = (word & 0xFF, SHORT);
        if length == LONG_LENGTH {
            length = u32_at(bytes, header - 1) >> 8;
            header += 3;
        }
        let deadline = match word >> DEADLINE_SHIFT {
            SHORT_NEVER => NEVER,
            LONG_DEADLINE => {
                header += 4;
                u32_at(bytes, header - 4)
            }
            short => epoch + short,
        };
        let mut cells = CellIds::default();
        for (kind, cell) in cells.iter_mut().enumerate() {
            if word >> (CELLS_SHIFT + kind) & 1 != 0 {
                // The lowest bit says that the id has a fourth byte.
                let field = u32_at(bytes, header);
                let id = if field & 1 == 0 { field & 0xFF_FFFF } else { field } >> 1;
                *cell = NonZeroU32::new(id).map(CellId);
                header += 3 + (field & 1) as usize;
            }
        }
        let (hits, expiry_class) = ((word >> 8) as u8 & 3, (word >> 10) as u8 & 3);
        let size = header + length as usize;
        (
            Self { meta: Meta { deadline, hits, expiry_class }, cells, body: &bytes[header..size] },
            size,
        )
    }

    /// The size of header and body in a segment with this epoch.
    #[inline]
    pub fn size(&self, epoch: u32) -> usize {
        SHORT
            + 3 * usize::from(self.short_length() == LONG_LENGTH)
            + 4 * usize::from(self.short_deadline(epoch) == LONG_DEADLINE)
            + self.cells.iter().map(|cell| cell.map_or(0, id_len)).sum::<usize>()
            + self.body.len()
    }

    /// Writes header and body at the start of `bytes`, and returns their size.
    #[inline(always)]
    pub fn write(&self, epoch: u32, bytes: &mut [u8]) -> usize {
        let Meta { deadline, hits, expiry_class } = self.meta;
        let (length, short_deadline) = (self.short_length(), self.short_deadline(epoch));
        let mut word = length | u32::from(hits) << 8 | u32::from(expiry_class) << 10;
        let mut at = SHORT;
        // A field of three bytes is written as four, and the next field or the body covers the last.
        let mut append = |field: u32, len: usize| {
            bytes[at..at + 4].copy_from_slice(&field.to_le_bytes());
            at += len;
        };
        if length == LONG_LENGTH {
            append(self.body.len() as u32, 3);
        }
        if short_deadline == LONG_DEADLINE {
            append(deadline, 4);
        }
        for (kind, cell) in self.cells.into_iter().enumerate() {
            if let Some(id) = cell {
                word |= 1 << (CELLS_SHIFT + kind);
                append(id.0.get() << 1 | u32::from(id_len(id) == 4), id_len(id));
            }
        }
        bytes[..SHORT].copy_from_slice(&(word | short_deadline << DEADLINE_SHIFT).to_le_bytes());
        bytes[at..at + self.body.len()].copy_from_slice(self.body);
        at + self.body.len()
    }

    #[inline]
    fn short_length(&self) -> u32 {
        (self.body.len() as u32).min(LONG_LENGTH)
    }

    #[inline]
    fn short_deadline(&self, epoch: u32) -> u32 {
        match self.meta.deadline.checked_sub(epoch) {
            _ if self.meta.deadline == NEVER => SHORT_NEVER,
            Some(short @ ..SHORT_NEVER) => short,
            _ => LONG_DEADLINE,
        }
    }
}

#[inline]
fn id_len(id: CellId) -> usize {
    3 + usize::from(id.0.get() >> 23 != 0)
}

#[inline]
pub fn set_hits(entry: &mut [u8], hits: u8) {
    entry[1] = entry[1] & !3 | hits;
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_take_four_bytes_unless_a_field_is_large() {
        let epoch = 1000;
        let last_short = epoch + SHORT_NEVER - 1;
        let cases = [
            (1, epoch, 4),
            (254, last_short, 4),
            (254, NEVER, 4),
            (255, epoch, 7),
            (1, last_short + 1, 8),
            (1, epoch - 1, 8),
            (100_000, NEVER - 1, 11),
        ];
        let cells =
            [([0, 0], 0), ([1, 0], 3), ([0, (1 << 23) - 1], 3), ([1 << 23, (1 << 31) - 1], 8)];
        for (len, deadline, header_len) in cases {
            for (ids, ids_len) in cells {
                let (meta, body) = (Meta { deadline, hits: 2, expiry_class: 1 }, &vec![7; len]);
                let entry =
                    LogEntry { meta, cells: ids.map(|id| NonZeroU32::new(id).map(CellId)), body };
                let size = header_len + ids_len + len;
                let mut bytes = vec![0; size];
                assert_eq!([entry.size(epoch), entry.write(epoch, &mut bytes)], [size; 2]);
                assert_eq!(LogEntry::read(&bytes, epoch), (entry, size));
            }
        }
    }
}
