//! One entry, as a block holds it.
//!
//! ```text
//! answer:  | 1 | namespace: 4 | as of: 4      | length: 2 | message |
//! pair:    | 2 | database: 1  | expires at: 4 | length: 2 | key | length: 4 | value |
//! ```

use bytes::{Buf, BufMut};
use pith_cache::{DATABASES, MAX_PAIR_KEY, MAX_PAIR_VALUE, Stored};
use pith_protocol::message_file;

const ANSWER: u8 = 1;
const PAIR: u8 = 2;
const NEVER: u32 = 0;

pub const MAX_LEN: usize = 12 + MAX_PAIR_KEY + MAX_PAIR_VALUE;

#[inline]
pub fn write(stored: Stored<'_>, out: &mut Vec<u8>) {
    match stored {
        Stored::Answer { namespace, message, as_of } => {
            out.put_u8(ANSWER);
            out.put_u32(namespace);
            out.put_u32(as_of);
            message_file::write(message, out);
        }
        Stored::Pair { database, key, value, expires_at } => {
            out.extend([PAIR, database]);
            out.put_u32(expires_at.unwrap_or(NEVER));
            message_file::write(key, out);
            out.put_u32(value.len() as u32);
            out.extend_from_slice(value);
        }
    }
}

/// The entries of a block's payload. It stops before a malformed one, and keeps the rest.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Stored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Stored<'a>> {
        let mut rest = self.0;
        let stored = match rest.try_get_u8().ok()? {
            ANSWER => Stored::Answer {
                namespace: rest.try_get_u32().ok()?,
                as_of: rest.try_get_u32().ok()?,
                message: message_file::split(&mut rest)?,
            },
            PAIR => Stored::Pair {
                database: rest.try_get_u8().ok().filter(|&index| usize::from(index) < DATABASES)?,
                expires_at: Some(rest.try_get_u32().ok()?).filter(|&second| second != NEVER),
                key: message_file::split(&mut rest).filter(|key| key.len() <= MAX_PAIR_KEY)?,
                value: {
                    let len = rest.try_get_u32().ok()? as usize;
                    rest.split_off(..len).filter(|_| len <= MAX_PAIR_VALUE)?
                },
            },
            _ => return None,
        };
        self.0 = rest;
        Some(stored)
    }
}
