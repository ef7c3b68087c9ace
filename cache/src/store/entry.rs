//! The header before each entry in a segment.
//!
//! ```text
//! bit 0     8      10     12         32
//! +--------+------+------+----------+------------+----------------+------+
//! | length | hits | class| deadline | length u24 | deadline u32   | body |   little-endian
//! +--------+------+------+----------+------------+----------------+------+
//!                                     only where the short field is all ones
//! ```
//!
//! The short deadline counts from the segment's epoch. A body is never empty, so a header never
//! starts with a zero byte: zeros are free space, and clearing an entry deletes it.

/// The deadline of an entry that does not expire.
pub const NEVER: u32 = u32::MAX;
pub const MAX_HITS: u8 = 3;
pub const MAX_HEADER: usize = SHORT + 3 + 4;

const SHORT: usize = 4;
const LONG_LENGTH: u32 = 0xFF;
const LONG_DEADLINE: u32 = 0xF_FFFF;
const SHORT_NEVER: u32 = LONG_DEADLINE - 1;

/// What is stored beside a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meta {
    pub deadline: u32,
    pub hits: u8,
    /// Two bits that say how the caller reads the deadline.
    pub expiry_class: u8,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub meta: Meta,
    pub body: &'a [u8],
    /// Header and body.
    pub size: usize,
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8], epoch: u32) -> Self {
        let word = u32_at(bytes, 0);
        let (mut length, mut header) = (word & 0xFF, SHORT);
        if length == LONG_LENGTH {
            length = u32_at(bytes, header - 1) >> 8;
            header += 3;
        }
        let deadline = match word >> 12 {
            SHORT_NEVER => NEVER,
            LONG_DEADLINE => {
                header += 4;
                u32_at(bytes, header - 4)
            }
            short => epoch + short,
        };
        let meta =
            Meta { deadline, hits: (word >> 8) as u8 & 3, expiry_class: (word >> 10) as u8 & 3 };
        let size = header + length as usize;
        Self { meta, body: &bytes[header..size], size }
    }
}

/// A header that is ready to be written.
pub struct Header {
    word: u32,
    deadline: u32,
    pub len: usize,
}

impl Header {
    #[inline]
    pub fn new(meta: Meta, body_len: usize, epoch: u32) -> Self {
        let length = (body_len as u32).min(LONG_LENGTH);
        let deadline = match meta.deadline.checked_sub(epoch) {
            _ if meta.deadline == NEVER => SHORT_NEVER,
            Some(short @ ..SHORT_NEVER) => short,
            _ => LONG_DEADLINE,
        };
        let word = length
            | u32::from(meta.hits) << 8
            | u32::from(meta.expiry_class) << 10
            | deadline << 12;
        let len = SHORT
            + 3 * usize::from(length == LONG_LENGTH)
            + 4 * usize::from(deadline == LONG_DEADLINE);
        Self { word, deadline: meta.deadline, len }
    }

    /// Writes header and body at the start of `bytes`.
    #[inline]
    pub fn write(&self, body: &[u8], bytes: &mut [u8]) {
        let (header, rest) = bytes.split_at_mut(self.len);
        header[..SHORT].copy_from_slice(&self.word.to_le_bytes());
        if self.word & 0xFF == LONG_LENGTH {
            header[SHORT..][..3].copy_from_slice(&body.len().to_le_bytes()[..3]);
        }
        if self.word >> 12 == LONG_DEADLINE {
            header[self.len - 4..].copy_from_slice(&self.deadline.to_le_bytes());
        }
        rest[..body.len()].copy_from_slice(body);
    }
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
        for (len, deadline, header_len) in cases {
            let (meta, body) = (Meta { deadline, hits: 2, expiry_class: 1 }, vec![7; len]);
            let mut bytes = vec![0; header_len + len];
            Header::new(meta, len, epoch).write(&body, &mut bytes);
            let entry = Entry::read(&bytes, epoch);
            assert_eq!((entry.meta, entry.body, entry.size), (meta, &body[..], bytes.len()));
        }
    }
}
