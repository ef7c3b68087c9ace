//! Packs DNS messages losslessly by leaving out what can be rebuilt. It knows nothing of memory.
//!
//! Unpacking puts each byte back at its old offset, so compression pointers stay valid and no name
//! is ever recompressed. Records are packed as runs that share a type and a TTL:
//!
//! ```text
//! bit 7    4       3     2           0
//! +------+-------+-----+-----------+---------+-------+--------+----------------+
//! | kind | owner | TTL | count - 1 | [owner] | [TTL] | [type] | data, data ... |
//! +------+-------+-----+-----------+---------+-------+--------+----------------+
//! ```
//!
//! An owner is left out when it points to the last owner, or to the last CNAME's target. A TTL is
//! stored as its excess over a base, and left out when there is none. 0 repeats the last excess.

mod bytes;
mod name_source;
mod names;
mod packer;
mod records;
mod soa;
mod symbols;
mod unpacker;

pub use bytes::{Buffer, Reader, Writer, buffer};
pub use names::MAX_ENTRIES;
pub use packer::{EntryId, Packer, Ticket};
pub use records::Draft;
pub use symbols::{MAX_SYMBOL_LEN, MAX_SYMBOLS, Symbols};
pub use unpacker::{Packed, Ttls, unpack_records};

use pith_protocol::dns::{Edns, Header, POINTER, rtype};

/// The top three bits of a run's first byte.
mod kind {
    pub const A: u8 = 0;
    pub const AAAA: u8 = 1;
    pub const CNAME: u8 = 2;
    /// One SOA record, which also starts the authority section if need be.
    pub const SOA: u8 = 3;
    /// The type of the question.
    pub const ASKED: u8 = 4;
    /// Addresses of the type asked for. After the first, only their second halves differ and are kept.
    pub const NEIGHBOURS: u8 = 5;
    /// The type follows.
    pub const OTHER: u8 = 6;
    pub const CONTROL: u8 = 7;
}

const KIND_SHIFT: u8 = 5;
const KIND: u8 = 7 << KIND_SHIFT;
const HAS_OWNER: u8 = 0x10;
const HAS_TTL: u8 = 0x08;
/// In place of an SOA run's count: its owner is a pointer, stored as one byte.
const HAS_SHORT_OWNER: u8 = 0x01;
const MAX_RUN: usize = 8;

/// First bytes that start no run.
mod control {
    /// The records end here, and bytes of the caller's follow.
    pub const EXTRA: u8 = super::kind::CONTROL << super::KIND_SHIFT;
    pub const NEXT_SECTION: u8 = EXTRA + 1;
    /// The class of the runs after it follows.
    pub const CLASS: u8 = EXTRA + 2;
    /// Plus an index into [`COMMON_OPTS`](super::COMMON_OPTS).
    pub const OPT: u8 = EXTRA + 3;
}

/// Whole OPT records that take one byte: sizes 1232 and 4096, with and without DO.
const COMMON_OPTS: [[u8; Edns::BARE_LEN]; 4] = [
    *b"\0\0\x29\x04\xD0\0\0\x80\0\0\0",
    *b"\0\0\x29\x04\xD0\0\0\0\0\0\0",
    *b"\0\0\x29\x10\0\0\0\x80\0\0\0",
    *b"\0\0\x29\x10\0\0\0\0\0\0\0",
];

/// The first owner is expected to point to the question.
pub const QUESTION_POINTER: [u8; 2] = [POINTER, Header::LEN as u8];

/// The last offset that a compression pointer can reach.
pub const MAX_POINTER_TARGET: usize = 0x3FFF;

/// How a sender would refer again to the name that it spelled as `name` at offset `at`.
#[inline]
pub fn pointer_to(name: &[u8], at: usize) -> [u8; 2] {
    name.try_into().unwrap_or([POINTER | (at >> 8) as u8, at as u8])
}

/// Packs a question's type into two bits. A type that is not among the commonest follows them.
pub mod qtype {
    use super::{Reader, Writer, rtype};

    const COMMON: [u16; 3] = [rtype::A, rtype::AAAA, rtype::HTTPS];
    const OTHER: u8 = 3;

    #[inline]
    pub fn bits(qtype: u16) -> u8 {
        let codes =
            (0..).zip(COMMON).map(|(code, common)| u8::from(qtype == common) * (OTHER - code));
        OTHER - codes.sum::<u8>()
    }

    #[inline]
    pub fn pack(qtype: u16, out: &mut Writer<'_>) {
        if bits(qtype) == OTHER {
            out.varint(qtype.into());
        }
    }

    /// `bits` may have others above the type's two.
    #[inline]
    pub fn unpack(bits: u8, packed: &mut Reader<'_>) -> u16 {
        COMMON.get(usize::from(bits & 3)).copied().unwrap_or_else(|| packed.varint() as u16)
    }
}
