//! The last step: all records as wire bytes in one box.
//!
//! ```text
//! +--------------+-------+------+-------+-----+-------------+------+
//! | owner length | owner | type | class | TTL | data length | data |   and so on
//! +--------------+-------+------+-------+-----+-------------+------+
//! ```
//!
//! An owner of length 0 is the queried name. Names are written out in full.

use pith_protocol::dns::{Message, Record};

use super::response::write_fields;
use super::{Records, Response, counts, with_owner};
use crate::layouts::records;

pub struct RawRecords {
    bytes: Box<[u8]>,
    counts: [u16; 3],
}

impl Records for RawRecords {
    #[inline]
    fn new(message: &Message<'_>, scratch: &mut Vec<u8>) -> Self {
        scratch.clear();
        for record in records(message) {
            with_owner(message, record, |owner| {
                let owner = owner.unwrap_or_default();
                scratch.push(owner.len() as u8);
                scratch.extend_from_slice(owner);
            });
            let data = |out: &mut _| message.expand_data(record, out);
            write_fields((record.rtype, record.class), record.ttl, data, scratch);
        }
        Self { bytes: scratch[..].into(), counts: counts(message) }
    }

    #[inline]
    fn write(&self, response: &mut Response<'_>) -> [u16; 3] {
        let mut bytes = &self.bytes[..];
        while let [len, rest @ ..] = bytes {
            let (owner, rest) = rest.split_at((*len).into());
            let len = Record::FIXED_LEN + usize::from(u16::from_be_bytes([rest[8], rest[9]]));
            response.copy(Some(owner).filter(|owner| !owner.is_empty()), &rest[..len]);
            bytes = &rest[len..];
        }
        self.counts
    }
}
