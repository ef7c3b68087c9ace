//! Wire messages in a general key-value store, at their cheapest: a put checks nothing, and a
//! value is no longer than its message.

use pith_protocol::Key;
use pith_protocol::dns::{Header, Record, rtype, spelled_len};

use super::Cache;

/// The buffers that turn keys and responses into bytes and back.
#[derive(Default)]
pub struct Codec {
    pub key: Vec<u8>,
    pub message: Vec<u8>,
}

impl Codec {
    /// What a key takes besides its name. Namespace and class are the same in every workload.
    pub const KEY_EXTRA: usize = 2;

    #[inline]
    pub fn set_key(&mut self, key: &Key<'_>) {
        self.key.clear();
        key.question.name.with_lowercase(|name| self.key.extend_from_slice(name));
        // The flags take the place of the root label.
        self.key.pop();
        let [high, low] = key.question.qtype.to_be_bytes();
        self.key.extend([
            high,
            low,
            u8::from(key.dnssec_ok) | u8::from(key.checking_disabled) << 1,
        ]);
    }

    /// Makes the value of a response, with the time where the id and question count were.
    #[inline]
    pub fn set_value(&mut self, response: &[u8], now: u32) {
        self.message.clear();
        self.message.extend_from_slice(response);
        self.message.copy_within(2..4, 4);
        self.message[..4].copy_from_slice(&now.to_le_bytes());
    }

    /// The response in a value, unless it has expired.
    #[inline]
    pub fn answer(&mut self, key: &Key<'_>, value: &[u8], now: u32) -> Option<&[u8]> {
        let (age, out) = (now - u32::from_le_bytes(*value.first_chunk()?), &mut self.message);
        out.clear();
        out.extend_from_slice(value);
        out[..6].copy_from_slice(&[0, 0, value[4], value[5], 0, 1]);
        let name = key.question.name.as_bytes();
        out[Header::LEN..][..name.len()].copy_from_slice(name);

        let mut at = Header::LEN + key.question.wire_len();
        while at < value.len() {
            at += spelled_len(&value[at..]);
            let [t0, t1, _, _, ttl @ .., l0, l1] =
                *value[at..].first_chunk::<{ Record::FIXED_LEN }>()?;
            if u16::from_be_bytes([t0, t1]) != rtype::OPT {
                let left = u32::from_be_bytes(ttl).checked_sub(age).filter(|&left| left > 0)?;
                out[at + 4..at + 8].copy_from_slice(&left.to_be_bytes());
            }
            at += Record::FIXED_LEN + usize::from(u16::from_be_bytes([l0, l1]));
        }
        Some(out)
    }
}

type Bytes = Box<[u8]>;

/// A hashbrown map from key to message.
pub struct WireMap {
    map: hashbrown::HashMap<Bytes, Bytes, foldhash::fast::RandomState>,
    codec: Codec,
}

impl WireMap {
    pub fn new(entries: usize) -> Self {
        let map = hashbrown::HashMap::with_capacity_and_hasher(entries, Default::default());
        Self { map, codec: Codec::default() }
    }
}

impl Cache for WireMap {
    #[inline]
    fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32) {
        self.codec.set_key(key);
        self.codec.set_value(response, now);
        self.map.insert(self.codec.key[..].into(), self.codec.message[..].into());
    }

    #[inline]
    fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]> {
        self.codec.set_key(key);
        self.codec.answer(key, self.map.get(&self.codec.key[..])?, now)
    }

    fn delete(&mut self, key: &Key<'_>, _now: u32) {
        self.codec.set_key(key);
        self.map.remove(&self.codec.key[..]);
    }
}
