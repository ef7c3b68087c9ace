//! Hashes Redis keys, and reads them back from entries. A derived key is computed again.

use pith_protocol::dns::{Name, Question};

use super::key::{CompactKey, Form, RedisKey};
use super::unbound::{Digest, key_digest, to_upper_hex};
use super::value::MessageFields;
use crate::entry_kind::{has_same_name, is_redis, packed_question};
use crate::hashing::KeyHasher;
use crate::pack::{self, Buffer, Reader, Symbols, Ticket, Writer};
use crate::piece::Body;
use crate::store::{Contents, Entry, Place, Probe, Store};

/// A Redis key with its hash, for the shard that [prepared](crate::Shard::prepare_redis) it.
#[derive(Clone, Copy)]
pub struct PreparedRedisKey<'a> {
    pub(super) key: CompactKey<'a>,
    pub(crate) probe: Probe,
    /// The value, if a batch has packed it ahead of its turn.
    pub(crate) ticket: Option<Ticket<'a>>,
}

impl PreparedRedisKey<'_> {
    /// The whole key, as a hot reply keeps it. Only one that is as long as a digest fits.
    #[inline]
    pub(crate) fn hot_key(&self) -> Option<[u8; 1 + size_of::<Digest>()]> {
        let digest: &Digest = self.key.bytes.try_into().ok()?;
        let mut bytes = [self.key.tag; _];
        bytes[1..].copy_from_slice(digest);
        Some(bytes)
    }
}

pub struct RedisKeys {
    hasher: KeyHasher,
    symbols: &'static Symbols,
    unbound_secret: &'static [u8],
    /// The question name and the digest of the derived key that is being read.
    name: Box<Buffer>,
    digest: Digest,
}

impl RedisKeys {
    pub fn new(hasher: KeyHasher, unbound_secret: &'static [u8]) -> Self {
        let (symbols, name) = (Symbols::built_in(), pack::buffer());
        Self { hasher, symbols, unbound_secret, name, digest: Digest::default() }
    }

    #[inline(always)]
    pub fn prepare<'a>(&self, key: &'a RedisKey<'_>) -> PreparedRedisKey<'a> {
        let key = key.compact();
        let probe = Probe::new(self.hasher.hash(key.bytes, key.tag.into()));
        PreparedRedisKey { key, probe, ticket: None }
    }

    /// The key's entry, which may have expired.
    #[inline(always)]
    pub fn find<'a>(
        &mut self,
        store: &'a Store<impl Contents>,
        key: &PreparedRedisKey<'_>,
    ) -> Option<(Place, Entry<'a>)> {
        store.find(key.probe, |entry| self.is_entry_of(entry, key).then_some(entry))
    }

    #[inline(always)]
    fn is_entry_of(&mut self, entry: Entry<'_>, key: &PreparedRedisKey<'_>) -> bool {
        is_redis(entry.body) && self.read(entry) == key.key
    }

    /// As [`is_entry_of`](Self::is_entry_of), when `new` is the key's newly packed body. Two derived
    /// keys are the same if their questions are, which is quicker to see.
    #[inline]
    pub fn is_replaced_by(
        &mut self,
        entry: Entry<'_>,
        key: &PreparedRedisKey<'_>,
        new: Body<'_>,
    ) -> bool {
        let has_same_question = || {
            let (mut ours, mut theirs) = (Reader(&new.bytes[1..]), Reader(&entry.body[1..]));
            let [a, b] = [&mut ours, &mut theirs].map(|packed| MessageFields::read(packed, true));
            (a.qtype, a.qclass) == (b.qtype, b.qclass) && has_same_name(entry, theirs, new, ours)
        };
        (new.bytes[0] == entry.body[0]
            && Form::of(new.bytes) == Form::WithDerivedKey
            && has_same_question())
            || self.is_entry_of(entry, key)
    }

    /// The hash that an entry was stored under.
    #[inline]
    pub fn hash_of(&mut self, entry: Entry<'_>) -> u64 {
        let hasher = self.hasher.clone();
        let key = self.read(entry);
        hasher.hash(key.bytes, key.tag.into())
    }

    /// An entry's key as its client spelled it.
    pub fn spell<'a>(&'a mut self, entry: Entry<'a>, hex: &'a mut [u8; 64]) -> &'a [u8] {
        let key = self.read(entry);
        if !key.is_digest() {
            return key.bytes;
        }
        to_upper_hex(key.bytes, hex);
        hex
    }

    #[inline(always)]
    fn read<'a>(&'a mut self, entry: Entry<'a>) -> CompactKey<'a> {
        let mut packed = Reader(entry.body);
        let key = CompactKey::read(&mut packed);
        if Form::of(entry.body) != Form::WithDerivedKey {
            return key;
        }
        CompactKey { bytes: self.derive(entry, packed), ..key }
    }

    /// `packed` is the entry's body after its first byte.
    #[inline(never)]
    fn derive(&mut self, entry: Entry<'_>, mut packed: Reader<'_>) -> &Digest {
        let MessageFields { qtype, qclass, .. } = MessageFields::read(&mut packed, true);
        let mut name = Writer::new(&mut self.name, 0);
        self.symbols.unpack(&mut packed_question(entry, packed), &mut name);
        let name = Name::new(name.finish()).expect("it was a name when it was packed");
        self.digest = key_digest(Question { name, qtype, qclass }, self.unbound_secret);
        &self.digest
    }
}
