//! Decides whether a native hit is the stored response, as the rules of caching let it change.

use std::ops::Range;

use pith_protocol::Key;
use pith_protocol::dns::{
    Edns, Flags, Header, Layout, Message, Parser, Record, rtype, spelled_len,
};
use xxhash_rust::xxh3::xxh3_64;

use super::Hit;
use crate::traffic::Entry;

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;

/// Whether `hit` has the entry's question and records byte for byte, and no TTL has grown.
#[inline]
pub fn is_right(entry: &Entry<'_>, hit: Hit<'_>) -> bool {
    let (Ok(stored), Ok(got)) = (Header::read(entry.response), Header::read(hit.value)) else {
        return false;
    };
    let flags = Flags::RESPONSE
        .with(Flags::AD, stored.flags.has(Flags::AD) && !hit.stale)
        .with(Flags::CD, entry.key.checking_disabled)
        .with_rcode(stored.flags.rcode());
    (got.id, got.flags, got.questions) == (0, flags, 1)
        && (has_same_records(entry, hit, stored, got) || is_rewritten(entry, hit))
}

#[inline]
fn has_same_records(entry: &Entry<'_>, hit: Hit<'_>, stored: Header, got: Header) -> bool {
    let (wire, value) = (entry.response, hit.value);
    let same = |span: Range<usize>| value.get(span.clone()) == Some(&wire[span]);
    let [answers, authorities, mut additionals] = stored.records;
    let (mut compared, mut at) = (Header::LEN, Header::LEN + entry.key.question.wire_len());
    for record in entry.records() {
        if record.rtype == rtype::OPT {
            additionals -= 1;
            break;
        }
        let Some(ttl) = value.get(record.ttl_at..).and_then(<[u8]>::first_chunk) else {
            return false;
        };
        let ttl = u32::from_be_bytes(*ttl);
        let is_aged = if hit.stale { ttl == STALE_TTL } else { ttl <= record.ttl };
        if !is_aged || !same(compared..record.ttl_at) {
            return false;
        }
        (compared, at) = (record.ttl_at + 4, record.end);
    }
    if !same(compared..at) {
        return false;
    }
    let opt = &value[at..];
    let is_opt_right = match opt.first_chunk::<{ Edns::BARE_LEN }>() {
        Some(&[0, 0, 41, .., flags, _, high, low]) => {
            (flags >> 7 != 0) == entry.key.dnssec_ok
                && usize::from(u16::from_be_bytes([high, low])) == opt.len() - Edns::BARE_LEN
        }
        _ => opt.is_empty() && !entry.key.dnssec_ok,
    };
    is_opt_right && got.records == [answers, authorities, additionals + u16::from(!opt.is_empty())]
}

/// A response of a rare shape is stored in another spelling, so only its meaning can be compared.
#[cold]
fn is_rewritten(entry: &Entry<'_>, hit: Hit<'_>) -> bool {
    let mut parser = Parser::new();
    let is_rare = parser.parse(entry.response).is_ok_and(|stored| {
        let early_opt = stored.records().iter().rev().skip(1).any(|r| r.rtype == rtype::OPT);
        early_opt || stored.has_stray_pointer()
    });
    let mut reader = Digester::default();
    let digests =
        reader.digest(&entry.key, entry.response).zip(reader.digest(&entry.key, hit.value));
    is_rare
        && digests.is_some_and(|(stored, got)| {
            stored.hash == got.hash && (hit.stale || got.longest_ttl <= stored.longest_ttl)
        })
}

/// What a response means, whatever its letter case, compression and OPT record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    /// Of the key's DO and CD bits, the question, the response code, and the records but for TTLs.
    pub hash: u64,
    pub longest_ttl: u32,
}

#[derive(Default)]
pub struct Digester {
    parser: Parser,
    text: Vec<u8>,
}

impl Digester {
    /// `None` if `response` is malformed, or answers another question than the key's.
    pub fn digest(&mut self, key: &Key<'_>, response: &[u8]) -> Option<Digest> {
        let message = self.parser.parse(response).ok().filter(|m| m.question() == key.question)?;
        self.text.clear();
        let Key { dnssec_ok, checking_disabled, .. } = *key;
        self.text.extend([
            dnssec_ok.into(),
            checking_disabled.into(),
            message.header().flags.rcode(),
        ]);
        key.question.name.with_lowercase(|name| self.text.extend_from_slice(name));
        self.text
            .extend([key.question.qtype, key.question.qclass].map(u16::to_be_bytes).as_flattened());
        let records = || message.records().iter().filter(|record| record.rtype != rtype::OPT);
        records().for_each(|record| spell(&message, record, &mut self.text));
        let longest_ttl = records().map(|record| record.ttl).max().unwrap_or(0);
        Some(Digest { hash: xxh3_64(&self.text), longest_ttl })
    }
}

fn spell(message: &Message<'_>, record: &Record, out: &mut Vec<u8>) {
    message.owner(record).as_name().with_lowercase(|owner| out.extend_from_slice(owner));
    out.extend(
        [record.section as u16, record.rtype, record.class].map(u16::to_be_bytes).as_flattened(),
    );
    let layout = Layout::of(record.rtype, record.class, message.data(record));
    let mut at = out.len() + layout.prefix;
    message.expand_data(record, out);
    // A name that points into the question takes on each asker's letter case.
    for _ in 0..layout.names {
        let len = spelled_len(&out[at..]);
        out[at..at + len].make_ascii_lowercase();
        at += len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::{Answers, Mix, Model};

    #[test]
    fn only_a_lower_ttl_or_an_opt_field_may_differ() {
        let answers = Answers::generate(Model::new(Mix::Resolver, 1), 200).unwrap();
        for entry in answers.iter() {
            let accepts = |value: &[u8]| is_right(&entry, Hit { value, stale: false });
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
