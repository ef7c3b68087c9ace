//! How an entry becomes a key and a value, for servers that know nothing of DNS.

use std::sync::LazyLock;

use pith_protocol::Key;
use pith_protocol::dns::{CLASS_IN, Edns, Header, rtype};
use sha2::{Digest, Sha256};

use crate::traffic::{Entry, unix_seconds};

/// memcached's limit.
const MAX_KEY: usize = 250;
/// How long pith keeps an expired entry by default. Peers keep theirs as long.
const STALE_FOR: u32 = 86_400;

/// Unbound's `secret-seed` unless it is set.
const UNBOUND_SEED: &[u8] = b"default";

static STARTED: LazyLock<u64> = LazyLock::new(|| unix_seconds().into());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The name and, for common types, one byte as key, and the bare response as value.
    Native,
    /// As Unbound's cachedb writes them.
    Unbound,
}

impl Form {
    /// Appends a key that has no space or control byte, and at most 250 bytes.
    #[inline]
    pub fn write_key(self, key: &Key<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        let mut hasher = Sha256::new();
        if self == Self::Native {
            write_compact(key, out);
            if out.len() - start <= MAX_KEY {
                return;
            }
            hasher.update(out.split_off(start));
        } else {
            key.question.name.with_lowercase(|name| hasher.update(name));
            let fields = [key.question.qtype, unbound_class(key)].map(u16::to_be_bytes);
            hasher.update(fields.as_flattened());
            hasher.update(UNBOUND_SEED);
        }
        out.resize(start + 64, 0);
        const_hex::encode_to_slice_upper(hasher.finalize(), &mut out[start..]).expect("it fits");
    }

    #[inline]
    pub fn value<'a>(self, entry: &Entry<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self == Self::Native {
            return entry.response;
        }
        scratch.clear();
        scratch.extend_from_slice(entry.response);
        if entry.records().all(|record| record.rtype != rtype::OPT) {
            let additionals = u16::from_be_bytes([scratch[10], scratch[11]]) + 1;
            scratch[10..12].copy_from_slice(&additionals.to_be_bytes());
            Edns::new(true, &[]).write(scratch);
        }
        scratch[..2].fill(0);
        let question_end = Header::LEN + entry.key.question.wire_len();
        scratch[question_end - 2..question_end]
            .copy_from_slice(&unbound_class(&entry.key).to_be_bytes());
        let times = [*STARTED, *STARTED + u64::from(smallest_ttl(entry))];
        scratch.extend_from_slice(times.map(u64::to_be_bytes).as_flattened());
        scratch
    }

    /// For how many seconds the server should keep the entry. Unbound's default is for ever.
    #[inline]
    pub fn lifetime(self, entry: &Entry<'_>) -> Option<u32> {
        (self == Self::Native).then(|| smallest_ttl(entry).min(86_400) + STALE_FOR)
    }
}

/// Unbound has no namespaces. An entry of another one gets a question of another class instead.
fn unbound_class(key: &Key<'_>) -> u16 {
    key.question.qclass.wrapping_add(key.namespace as u16)
}

fn smallest_ttl(entry: &Entry<'_>) -> u32 {
    let records = entry.records().filter(|record| record.rtype != rtype::OPT);
    records.map(|record| record.ttl).min().unwrap_or(0)
}

/// The rest of a key but for its namespace, as a number that is under 128 for most types.
fn details(key: &Key<'_>) -> u64 {
    u64::from(key.question.qclass ^ CLASS_IN) << 18
        | u64::from(key.question.qtype) << 2
        | u64::from(key.dnssec_ok) << 1
        | u64::from(key.checking_disabled)
}

/// The dotted name in ASCII, then the rest of the key in bytes that have their top bit set.
fn write_compact(key: &Key<'_>, out: &mut Vec<u8>) {
    let mut rest = key.question.name.as_bytes();
    while let [len @ 1..=255, tail @ ..] = rest {
        let label;
        (label, rest) = tail.split_at(usize::from(*len));
        for byte in label {
            match byte {
                b'.' | b'%' | ..=b' ' | 0x7F.. => {
                    out.extend([b'%', b'a' + byte / 16, b'a' + byte % 16])
                }
                _ => out.push(byte.to_ascii_lowercase()),
            }
        }
        out.extend((rest[0] != 0).then_some(b'.'));
    }
    write_digits(details(key), out);
    if key.namespace != 0 {
        out.push(b'.');
        write_digits(key.namespace.into(), out);
    }
}

fn write_digits(number: u64, out: &mut Vec<u8>) {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|&r| r != 0));
    out.extend(rests.map(|rest| rest as u8 | 0x80));
}
