//! Decides whether a native hit is the stored response, as the rules of caching let it change.

use pith_protocol::dns::{Edns, Flags, Header, Parser, Record, rtype, spelled_len};

use super::meaning::Digester;
use super::{Expected, Hit};
use crate::traffic::Entry;

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;

/// Whether `hit` has the expected question and records byte for byte, and no TTL has grown.
///
/// The hit's TTLs are written into the expected response, so that one comparison covers the rest.
#[inline(always)]
pub fn is_same(expected: Expected<'_>, hit: Hit<'_>) -> bool {
    let Expected { response, question_len, dnssec_ok } = expected;
    let (Ok(stored), Ok(got)) = (Header::read(response), Header::read(hit.value)) else {
        return false;
    };
    let [answers, authorities, mut additionals] = stored.records;
    let mut at = Header::LEN + question_len;
    while at < response.len() {
        let fixed_at = at + spelled_len(&response[at..]);
        let Some(fixed) = response[fixed_at..].first_chunk_mut::<{ Record::FIXED_LEN }>() else {
            return false;
        };
        let [type_high, type_low, _, _, ttl @ .., len_high, len_low] = fixed;
        if u16::from_be_bytes([*type_high, *type_low]) == rtype::OPT {
            additionals -= 1;
            break;
        }
        let Some(&aged) = hit.value.get(fixed_at + 4..).and_then(<[u8]>::first_chunk) else {
            return false;
        };
        let allowed = if hit.stale { STALE_TTL..=STALE_TTL } else { 0..=u32::from_be_bytes(*ttl) };
        if !allowed.contains(&u32::from_be_bytes(aged)) {
            return false;
        }
        *ttl = aged;
        at = fixed_at + Record::FIXED_LEN + usize::from(u16::from_be_bytes([*len_high, *len_low]));
    }
    let Some((records, opt)) = hit.value.split_at_checked(at) else { return false };
    is_header_right(stored, got, hit)
        && got.records == [answers, authorities, additionals + u16::from(!opt.is_empty())]
        && is_opt_right(opt, dnssec_ok)
        && records[Header::LEN..] == response[Header::LEN..at]
}

#[inline(always)]
fn is_header_right(stored: Header, got: Header, hit: Hit<'_>) -> bool {
    let flags = Flags::RESPONSE
        .with(Flags::AD, stored.flags.has(Flags::AD) && !hit.stale)
        .with(Flags::CD, stored.flags.has(Flags::CD))
        .with_rcode(stored.flags.rcode());
    (got.id, got.flags, got.questions) == (0, flags, 1)
}

#[inline(always)]
fn is_opt_right(opt: &[u8], dnssec_ok: bool) -> bool {
    match opt.first_chunk::<{ Edns::BARE_LEN }>() {
        Some(&[0, 0, 41, .., flags, _, high, low]) => {
            (flags >> 7 != 0) == dnssec_ok
                && usize::from(u16::from_be_bytes([high, low])) == opt.len() - Edns::BARE_LEN
        }
        _ => opt.is_empty() && !dnssec_ok,
    }
}

/// A response of a rare shape is stored in another spelling, so only its meaning can be compared.
#[cold]
pub fn is_rewritten(entry: &Entry<'_>, hit: Hit<'_>) -> bool {
    let headers = Header::read(entry.response).ok().zip(Header::read(hit.value).ok());
    Parser::new().parse(entry.response).is_ok_and(|stored| !stored.is_regular())
        && headers.is_some_and(|(stored, got)| is_header_right(stored, got, hit))
        && Digester::default().means_the_same(entry, hit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::{Answers, Mix, Model};

    #[test]
    fn only_a_lower_ttl_or_an_opt_field_may_differ() {
        let answers = Answers::generate(Model::new(Mix::Resolver, 1), 200).unwrap();
        for entry in answers.iter() {
            let accepts = |value: &[u8]| {
                let (response, hit) = (&mut entry.response.to_vec(), Hit { value, stale: false });
                let (question_len, dnssec_ok) =
                    (entry.key.question.wire_len(), entry.key.dnssec_ok);
                is_same(Expected { response, question_len, dnssec_ok }, hit)
                    || is_rewritten(&entry, hit)
            };
            assert!(accepts(entry.response));
            assert!(!accepts(&[entry.response, &[0]].concat()));
            for at in 0..entry.response.len() {
                assert!(!accepts(&entry.response[..at]));
                let mut changed = entry.response.to_vec();
                changed[at] ^= 0x80;
                let may_differ = entry.records().any(|record| match record.rtype {
                    rtype::OPT => {
                        [3, 4, 5, 6, 8].map(|field| record.ttl_at - 5 + field).contains(&at)
                    }
                    _ => (record.ttl_at..record.ttl_at + 4).contains(&at) && changed[at] < 0x80,
                });
                assert_eq!(accepts(&changed), may_differ, "byte {at} of {:?}", entry.key);
            }
        }
    }
}
