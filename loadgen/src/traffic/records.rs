//! Steps through the records of a response that is known to be well formed, faster than a parser.

use pith_protocol::dns::{Header, Record, spelled_len};

use super::Entry;

pub struct Records<'a> {
    wire: &'a [u8],
    at: usize,
}

/// A record's type and TTL, and where its parts lie in the response.
pub struct Fields {
    pub rtype: u16,
    pub ttl: u32,
    pub ttl_at: usize,
    pub end: usize,
}

impl Fields {
    /// Where the record's data starts.
    pub fn data_at(&self) -> usize {
        self.ttl_at + 6
    }
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn records(&self) -> Records<'a> {
        Records { wire: self.response, at: Header::LEN + self.key.question.wire_len() }
    }
}

impl Iterator for Records<'_> {
    type Item = Fields;

    #[inline]
    fn next(&mut self) -> Option<Fields> {
        let (start, rest) = (self.at, self.wire.get(self.at..).filter(|rest| !rest.is_empty())?);
        let fixed_at = start + spelled_len(rest);
        let &[t0, t1, _, _, a, b, c, d, l0, l1] = self.wire[fixed_at..].first_chunk()?;
        self.at = fixed_at + Record::FIXED_LEN + usize::from(u16::from_be_bytes([l0, l1]));
        let (rtype, ttl) = (u16::from_be_bytes([t0, t1]), u32::from_be_bytes([a, b, c, d]));
        Some(Fields { rtype, ttl, ttl_at: fixed_at + 4, end: self.at })
    }
}
