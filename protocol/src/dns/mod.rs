//! A checked, borrowed view of DNS messages (RFC 1035), and a builder for them.

mod builder;
mod edns;
mod header;
mod layout;
mod message;
mod name;
mod parser;
mod signature;
mod ttl;

pub use builder::Builder;
pub use edns::{ClientSubnet, Edns, option};
pub use header::{Flags, Header};
pub use layout::Layout;
pub use message::{Message, Question, Record, Section};
pub use name::{Name, NameBuf, spelled_len};
pub use parser::Parser;
pub use signature::Signature;

/// The longest message that a 2-byte TCP length can announce.
pub const MAX_MESSAGE: usize = 65_535;

/// The Internet class.
pub const CLASS_IN: u16 = 1;

/// The top two bits of a compression pointer's first byte.
pub const POINTER: u8 = 0xC0;

/// The record types that pith treats specially. All others pass through as opaque data.
pub mod rtype {
    pub const A: u16 = 1;
    pub const NS: u16 = 2;
    pub const CNAME: u16 = 5;
    pub const SOA: u16 = 6;
    pub const PTR: u16 = 12;
    pub const MX: u16 = 15;
    pub const TXT: u16 = 16;
    pub const SIG: u16 = 24;
    pub const AAAA: u16 = 28;
    pub const SRV: u16 = 33;
    pub const NAPTR: u16 = 35;
    pub const DNAME: u16 = 39;
    pub const OPT: u16 = 41;
    pub const RRSIG: u16 = 46;
    pub const NSEC: u16 = 47;
    pub const NSEC3: u16 = 50;
    pub const SVCB: u16 = 64;
    pub const HTTPS: u16 = 65;
    pub const TKEY: u16 = 249;
    pub const TSIG: u16 = 250;
    pub const IXFR: u16 = 251;
    pub const AXFR: u16 = 252;
    pub const ANY: u16 = 255;
}

/// Response codes that fit in the header.
pub mod rcode {
    pub const NOERROR: u8 = 0;
    pub const FORMERR: u8 = 1;
    pub const SERVFAIL: u8 = 2;
    pub const NXDOMAIN: u8 = 3;
    pub const NOTIMP: u8 = 4;
    pub const REFUSED: u8 = 5;
}

/// Why bytes are not a well-formed DNS message or name. Offsets count from the message's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DnsError {
    #[error("the message is {len} bytes but the limit is 65535")]
    TooLong { len: usize },
    #[error("the data ends inside the field at byte {at}")]
    Cut { at: usize },
    #[error("the message has {count} questions instead of one")]
    QuestionCount { count: u16 },
    #[error("the label at byte {at} has a reserved type, or is a pointer where none may stand")]
    BadLabel { at: usize },
    #[error("the pointer at byte {at} does not lead back to an earlier name")]
    BadPointer { at: usize },
    #[error("the name at byte {at} is longer than 255 bytes")]
    NameTooLong { at: usize },
    #[error("the data at byte {at} does not have the shape of type {rtype}")]
    BadData { at: usize, rtype: u16 },
    #[error("the OPT record at byte {at} is repeated, misplaced or has a cut option")]
    BadOpt { at: usize },
    #[error("{count} bytes follow the last record")]
    TrailingBytes { count: usize },
}

/// The big-endian number at `at`, which the caller knows to be in range.
#[inline]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}
