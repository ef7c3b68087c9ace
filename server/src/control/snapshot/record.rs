//! One entry or one purge, as a block holds it.
//!
//! ```text
//! answer:  | hits, 1 | namespace: 4 | as of: 4      | length: 2 | message |
//! Redis:   | hits, 2 | database: 1  | expires at: 4 | length: 2 | key | length: 4 | value |
//! purge:   | 3       | length: 2    | purge record |
//! ```
//!
//! The first byte has the entry's hit count in its high four bits, and the kind in its low four.

use bytes::{Buf, BufMut};
use pith_cache::{DATABASES, MAX_REDIS_KEY, MAX_REDIS_VALUE, StoredEntry};
use pith_protocol::{PurgeRecord, message_file};

const ANSWER: u8 = 1;
const REDIS: u8 = 2;
const PURGE: u8 = 3;
const KIND_BITS: u8 = 4;

const NEVER: u32 = 0;

pub const MAX_LEN: usize = 12 + MAX_REDIS_KEY + MAX_REDIS_VALUE;

#[inline]
pub fn write_entry(entry: StoredEntry<'_>, out: &mut Vec<u8>) {
    match entry {
        StoredEntry::Answer { namespace, message, as_of, hits } => {
            out.put_u8(hits << KIND_BITS | ANSWER);
            out.put_u32(namespace);
            out.put_u32(as_of);
            message_file::write(message, out);
        }
        StoredEntry::Redis { database, key, value, expires_at, hits } => {
            out.extend([hits << KIND_BITS | REDIS, database]);
            out.put_u32(expires_at.unwrap_or(NEVER));
            message_file::write(key, out);
            out.put_u32(value.len() as u32);
            out.extend_from_slice(value);
        }
    }
}

pub fn write_purge(purge: PurgeRecord<'_>, out: &mut Vec<u8>) {
    out.put_u8(PURGE);
    message_file::write(purge.as_bytes(), out);
}

/// Takes a purge off the front of a payload, if it starts with one.
pub fn split_purge<'a>(payload: &mut &'a [u8]) -> Option<PurgeRecord<'a>> {
    let mut rest = payload.strip_prefix(&[PURGE])?;
    let purge = PurgeRecord::new(message_file::split(&mut rest)?).ok()?;
    *payload = rest;
    Some(purge)
}

/// The entries of a block's payload. It stops before a malformed one, and keeps the rest.
pub struct Entries<'a>(pub &'a [u8]);

impl<'a> Iterator for Entries<'a> {
    type Item = StoredEntry<'a>;

    #[inline]
    fn next(&mut self) -> Option<StoredEntry<'a>> {
        let mut rest = self.0;
        let first = rest.try_get_u8().ok()?;
        let (hits, kind) = (first >> KIND_BITS, first % (1 << KIND_BITS));
        let entry = match kind {
            ANSWER => StoredEntry::Answer {
                hits,
                namespace: rest.try_get_u32().ok()?,
                as_of: rest.try_get_u32().ok()?,
                message: message_file::split(&mut rest)?,
            },
            REDIS => StoredEntry::Redis {
                hits,
                database: rest.try_get_u8().ok().filter(|&index| usize::from(index) < DATABASES)?,
                expires_at: Some(rest.try_get_u32().ok()?).filter(|&second| second != NEVER),
                key: message_file::split(&mut rest).filter(|key| key.len() <= MAX_REDIS_KEY)?,
                value: {
                    let len = rest.try_get_u32().ok()? as usize;
                    rest.split_off(..len).filter(|_| len <= MAX_REDIS_VALUE)?
                },
            },
            _ => return None,
        };
        self.0 = rest;
        Some(entry)
    }
}
