//! Moves the expiry of RRSIG records.
//!
//! A cache keeps no answer past its signatures, and those in a file may have expired years ago. No
//! cache verifies them, so their times can be changed.

use pith_protocol::dns::rtype;

use super::Entry;

/// Where the expiry stands in an RRSIG's data (RFC 4034, section 3.1).
const EXPIRY_AT: usize = 8;
/// In the year 2089. Signature times wrap around, so it lies in the future from 2021 on.
const FAR_AHEAD: u32 = 0xE000_0000;

/// An expiry that no run reaches. It keeps the low bits of `time`, so expiries vary as they did.
pub fn lasting(time: u32) -> u32 {
    FAR_AHEAD | time & 0x00FF_FFFF
}

/// Replaces the expiry of each signature in a well-formed response.
pub fn move_expiries(response: &mut [u8], moved: impl Fn(u32) -> u32) {
    let records = Entry::new(response, false).records();
    let signatures = records.filter(|record| record.rtype == rtype::RRSIG);
    for at in signatures.map(|record| record.data_at() + EXPIRY_AT).collect::<Vec<_>>() {
        let expiry = response[at..].first_chunk_mut().expect("the parser checked the length");
        *expiry = moved(u32::from_be_bytes(*expiry)).to_be_bytes();
    }
}
