//! How an entry becomes a key and a value, for servers that know nothing of DNS.

use std::sync::LazyLock;
use std::time::SystemTime;

use pith_protocol::Key;
use pith_protocol::dns::{CLASS_IN, Edns, rtype};
use xxhash_rust::xxh3::xxh3_128;

use super::check::Records;
use crate::traffic::Entry;

/// memcached's limit.
const MAX_KEY: usize = 250;
/// How long pith keeps an expired entry by default. Peers keep theirs as long.
const STALE_FOR: u32 = 86_400;

static STARTED: LazyLock<u64> =
    LazyLock::new(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()));

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// pith speaks its own protocol; peers get the name and one byte as key, and the bare response
    Native,
    /// Keys and values as Unbound's cachedb writes them; pith is reached through its Redis listener
    Unbound,
}

impl Form {
    /// Appends a key that has no space or control byte, and at most 250 bytes.
    #[inline]
    pub fn write_key(self, key: &Key<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        if self == Self::Native {
            write_compact(key, out);
            if out.len() - start <= MAX_KEY {
                return;
            }
            out.truncate(start);
        }
        // Unbound uses SHA-256. To a server, any 256 bits that look random are the same.
        // The rest of the key is hashed as data: as a seed, it can cancel a change in a short name.
        let name = key.question.name.with_lowercase(xxh3_128);
        let rest = u128::from(key.namespace) << 64 | u128::from(details(key));
        let first = xxh3_128([name, rest].map(u128::to_le_bytes).as_flattened()).to_le_bytes();
        let halves = [first, xxh3_128(&first).to_le_bytes()];
        out.resize(start + 64, 0);
        const_hex::encode_to_slice_upper(halves.as_flattened(), &mut out[start..])
            .expect("it fits");
    }

    #[inline]
    pub fn value<'a>(self, entry: &Entry<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self == Self::Native {
            return entry.response;
        }
        scratch.clear();
        scratch.extend_from_slice(entry.response);
        if Records::of(entry).all(|record| record.rtype != rtype::OPT) {
            let additionals = u16::from_be_bytes([scratch[10], scratch[11]]) + 1;
            scratch[10..12].copy_from_slice(&additionals.to_be_bytes());
            Edns::new(true, &[]).write(scratch);
        }
        scratch[..2].fill(0);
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

fn smallest_ttl(entry: &Entry<'_>) -> u32 {
    let records = Records::of(entry).filter(|record| record.rtype != rtype::OPT);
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
