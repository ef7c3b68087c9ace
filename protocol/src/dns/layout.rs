//! Where each record type keeps names in its data.
//!
//! RFC 3597, section 4, lists the types whose names a sender may have compressed. The later types
//! here are never compressed, but their names can be the target of a pointer.

use super::{CLASS_IN, rtype};

/// The shape of one record's data: `prefix` plain bytes, `names` names, then plain bytes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub prefix: usize,
    pub names: usize,
    /// How many bytes follow the names, if the type fixes that.
    pub suffix: Option<usize>,
}

impl Layout {
    /// The layout of a record whose data starts at `data[0]`. Bytes past its prefix are not read.
    #[inline]
    pub fn of(rtype: u16, class: u16, data: &[u8]) -> Self {
        let (prefix, names, suffix) = match rtype {
            rtype::A if class == CLASS_IN => (0, 0, Some(4)),
            rtype::AAAA if class == CLASS_IN => (0, 0, Some(16)),
            // NS, MD, MF, CNAME, then MB, MG, MR
            2..=5 | 7..=9 | rtype::PTR | rtype::DNAME => (0, 1, Some(0)),
            rtype::SOA => (0, 2, Some(20)),
            // MINFO, RP
            14 | 17 => (0, 2, Some(0)),
            // AFSDB, RT, KX
            rtype::MX | 18 | 21 | 36 => (2, 1, Some(0)),
            // PX
            26 => (2, 2, Some(0)),
            rtype::SRV => (6, 1, Some(0)),
            rtype::SIG | rtype::RRSIG => (18, 1, None),
            // NXT
            30 | rtype::NSEC => (0, 1, None),
            rtype::SVCB | rtype::HTTPS => (2, 1, None),
            // Order and preference, then three strings.
            rtype::NAPTR => ((0..3).fold(4, |at, _| after_string(data, at)), 1, Some(0)),
            _ => (0, 0, None),
        };
        Self { prefix, names, suffix }
    }
}

/// Where the character string at `at` ends, which is past the end of `data` if it is cut.
#[inline]
pub(super) fn after_string(data: &[u8], at: usize) -> usize {
    at + 1 + data.get(at).map_or(0, |&len| usize::from(len))
}

/// Whether a sender may compress the names in this type's data: only those of RFC 1035.
pub(super) fn is_compressible(rtype: u16) -> bool {
    rtype <= rtype::TXT
}
