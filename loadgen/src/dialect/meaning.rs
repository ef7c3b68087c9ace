//! Compares responses by what they say, whatever their letter case, compression and OPT record.

use pith_protocol::Key;
use pith_protocol::dns::{Flags, Layout, Message, Parser, Record, Section, rtype, spelled_len};
use xxhash_rust::xxh3::xxh3_64;

use super::Hit;
use crate::traffic::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    /// Leaves out the TTLs.
    pub hash: u64,
    pub longest_ttl: u32,
}

/// There is no digest of a response that is malformed, or answers another question.
#[derive(Default)]
pub struct Digester {
    parser: Parser,
    text: Vec<u8>,
}

impl Digester {
    /// Whether `hit` has the entry's records, and is stale or has no longer TTL.
    pub fn means_the_same(&mut self, entry: &Entry<'_>, hit: Hit<'_>) -> bool {
        let digests =
            self.digest(&entry.key, entry.response).zip(self.digest(&entry.key, hit.value));
        digests.is_some_and(|(stored, got)| {
            stored.hash == got.hash && (hit.stale || got.longest_ttl <= stored.longest_ttl)
        })
    }

    /// Of the key's DO and CD bits, the question, the response code, and all records in order.
    pub fn digest(&mut self, key: &Key<'_>, response: &[u8]) -> Option<Digest> {
        let message = self.parser.parse(response).ok().filter(|m| m.question() == key.question)?;
        let rcode = message.header().flags.rcode();
        self.text.clear();
        self.text.extend([key.dnssec_ok.into(), key.checking_disabled.into(), rcode]);
        key.question.name.with_lowercase(|name| self.text.extend_from_slice(name));
        self.text
            .extend([key.question.qtype, key.question.qclass].map(u16::to_be_bytes).as_flattened());
        let records = || message.records().iter().filter(|record| record.rtype != rtype::OPT);
        records().for_each(|record| spell(&message, record, &mut self.text));
        let longest_ttl = records().map(|record| record.ttl).max().unwrap_or(0);
        Some(Digest { hash: xxh3_64(&self.text), longest_ttl })
    }

    /// Of what every DNS server must pass on: the response code, and the answer records in any order.
    pub fn answer_digest(&mut self, key: &Key<'_>, response: &[u8]) -> Option<Digest> {
        let message = self.parser.parse(response).ok().filter(|m| m.question() == key.question)?;
        let flags = message.header().flags;
        let mut digest = Digest { hash: flags.rcode().into(), longest_ttl: 0 };
        for record in message.records().iter().filter(|record| record.section == Section::Answer) {
            self.text.clear();
            spell(&message, record, &mut self.text);
            digest.hash = digest.hash.wrapping_add(xxh3_64(&self.text));
            digest.longest_ttl = digest.longest_ttl.max(record.ttl);
        }
        (flags.has(Flags::QR) && !flags.has(Flags::TC)).then_some(digest)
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
