//! The twelve bytes that start every message (RFC 1035, section 4.1.1).

use std::ops::BitOr;

use super::{DnsError, u16_at};

/// The header's second word: flag bits, opcode and response code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags(pub u16);

impl Flags {
    pub const QR: Self = Self(0x8000);
    pub const AA: Self = Self(0x0400);
    pub const TC: Self = Self(0x0200);
    pub const RD: Self = Self(0x0100);
    pub const RA: Self = Self(0x0080);
    pub const AD: Self = Self(0x0020);
    pub const CD: Self = Self(0x0010);
    /// What a recursive resolver sets on an ordinary answer.
    pub const RESPONSE: Self = Self(Self::QR.0 | Self::RD.0 | Self::RA.0);

    #[inline]
    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// These flags with `flag` set or cleared.
    #[inline]
    pub const fn with(self, flag: Self, set: bool) -> Self {
        Self(if set { self.0 | flag.0 } else { self.0 & !flag.0 })
    }

    #[inline]
    pub const fn opcode(self) -> u8 {
        (self.0 >> 11) as u8 & 0xF
    }

    #[inline]
    pub const fn rcode(self) -> u8 {
        self.0 as u8 & 0xF
    }

    #[inline]
    pub const fn with_rcode(self, rcode: u8) -> Self {
        Self(self.0 & !0xF | rcode as u16 & 0xF)
    }
}

impl BitOr for Flags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub id: u16,
    pub flags: Flags,
    pub questions: u16,
    /// How many records each [`Section`](super::Section) has.
    pub records: [u16; 3],
}

impl Header {
    pub const LEN: usize = 12;

    #[inline]
    pub fn read(wire: &[u8]) -> Result<Self, DnsError> {
        let bytes: &[u8; Self::LEN] = wire.first_chunk().ok_or(DnsError::Cut { at: 0 })?;
        Ok(Self {
            id: u16_at(bytes, 0),
            flags: Flags(u16_at(bytes, 2)),
            questions: u16_at(bytes, 4),
            records: [u16_at(bytes, 6), u16_at(bytes, 8), u16_at(bytes, 10)],
        })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let [answers, authorities, additionals] = self.records;
        let words = [self.id, self.flags.0, self.questions, answers, authorities, additionals];
        let mut bytes = [0; Self::LEN];
        for (pair, word) in bytes.chunks_exact_mut(2).zip(words) {
            pair.copy_from_slice(&word.to_be_bytes());
        }
        bytes
    }
}
