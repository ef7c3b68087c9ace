//! Shortens the TTLs of a whole message.

use super::{Message, Parser, Signature, rtype};

/// A record's TTL and data length come just before its data.
const TTL_BEFORE_DATA: usize = 6;

impl Message<'_> {
    /// The longest TTL that all of the message's signatures allow at the Unix time `now`.
    pub fn max_signed_ttl(&self, now: u32) -> u32 {
        let signatures = self.records().iter().filter(|record| record.rtype == rtype::RRSIG);
        let limits = signatures.map(|record| Signature::read(self.data(record)).max_ttl(now));
        limits.min().unwrap_or(u32::MAX)
    }

    /// A copy in which `change` has been applied to each TTL, or `None` if that changes nothing.
    pub fn with_ttls(&self, change: impl Fn(u32) -> u32) -> Option<Vec<u8>> {
        let timed = || self.records().iter().filter(|record| record.rtype != rtype::OPT);
        if timed().all(|record| change(record.ttl) == record.ttl) {
            return None;
        }
        if self.has_stray_pointer() {
            // A name may be spelled by the bytes of a TTL.
            return Parser::new().parse(&self.to_regular().ok()?).ok()?.with_ttls(change);
        }
        let mut wire = self.as_bytes().to_vec();
        for record in timed() {
            let at = record.data_span().start - TTL_BEFORE_DATA;
            wire[at..at + 4].copy_from_slice(&change(record.ttl).to_be_bytes());
        }
        Some(wire)
    }
}
