//! Hashes the keys of answers, and compares them with stored ones.

use pith_protocol::Key;

use super::audience::Audience;
use super::key_fields::KeyFields;
use crate::entry_kind::{has_same_name, is_redis, packed_question};
use crate::hashing::KeyHasher;
use crate::pack::{self, Buffer, Reader, Symbols, Ticket, Writer};
use crate::piece::Body;
use crate::store::{Entry, Probe};

/// A key with its hash, for the shard that [prepared](crate::Shard::prepare) it.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub(crate) key: &'a Key<'a>,
    /// The same for every subnet.
    pub(crate) question_hash: u64,
    /// For the first entry that a lookup reads: the answer, or with a subnet the scope list.
    pub(crate) probe: Probe,
    /// The response, if a batch has packed it ahead of its turn.
    pub(crate) ticket: Option<Ticket<'a>>,
}

pub struct AnswerKeys {
    hasher: KeyHasher,
    symbols: &'static Symbols,
    /// The name of the stored key that is being read.
    stored_name: Box<Buffer>,
}

impl Prepared<'_> {
    /// The key without its name or subnet, as a hot reply keeps it. Its first byte is 0, so it
    /// never matches a Redis key.
    #[inline]
    pub(crate) fn hot_key(&self) -> [u8; 16] {
        KeyFields::of(self.key, &[]).to_number().to_be_bytes()
    }
}

impl AnswerKeys {
    pub fn new(hasher: KeyHasher) -> Self {
        Self { hasher, symbols: Symbols::built_in(), stored_name: pack::buffer() }
    }

    #[inline(always)]
    pub fn prepare<'a>(&self, key: &'a Key<'a>) -> Prepared<'a> {
        let fields = KeyFields::of(key, &[]).to_number();
        let question_hash = key.question.name.with_lowercase(|name| self.hasher.hash(name, fields));
        let hash = match key.source() {
            None => question_hash,
            Some(source) => {
                self.hash_for(question_hash, Audience::ScopeList { family: source.family() })
            }
        };
        Prepared { key, question_hash, probe: Probe::new(hash), ticket: None }
    }

    /// A hash of the whole key, with its source subnet.
    #[inline]
    pub fn asker_hash(&self, prepared: &Prepared<'_>) -> u64 {
        let hash = prepared.question_hash;
        prepared.key.source().map_or(hash, |source| self.hash_for(hash, Audience::Exactly(source)))
    }

    /// The hash that an entry was stored under.
    #[inline]
    pub fn hash_of(&mut self, entry: Entry<'_>) -> u64 {
        let (mut packed, mut name) = (Reader(entry.body), Writer::new(&mut self.stored_name, 0));
        let (fields, _) = KeyFields::read(&mut packed);
        self.symbols.unpack(&mut packed_question(entry, packed), &mut name);
        let question_hash = self.hasher.hash(name.finish(), fields.to_number());
        with_audience(&self.hasher, question_hash, fields.audience)
    }

    /// The hash of a question's entry for one audience.
    #[inline(never)]
    pub(super) fn hash_for(&self, question_hash: u64, audience: Audience) -> u64 {
        with_audience(&self.hasher, question_hash, &audience.to_bytes())
    }

    /// What follows the name, if this is the key's entry for the audience. For a scope list, which
    /// shares nothing, that is the list.
    #[inline]
    pub(super) fn strip_key<'a>(
        &mut self,
        entry: Entry<'a>,
        key: &Key<'_>,
        audience: &[u8],
    ) -> Option<&'a [u8]> {
        let mut packed = Reader(entry.body);
        if is_redis(entry.body)
            || !KeyFields::read(&mut packed).0.equals(&KeyFields::of(key, audience))
        {
            return None;
        }
        let mut name = Writer::new(&mut self.stored_name, 0);
        let mut packed = packed_question(entry, packed);
        self.symbols.unpack(&mut packed, &mut name);
        key.question.name.is_spelled_by(name.finish()).then_some(packed.0)
    }
}

/// Whether a stored entry has the same key as a newly packed answer.
#[inline(always)]
pub fn has_same_key(stored: Entry<'_>, answer: Body<'_>) -> bool {
    let (mut theirs, mut ours) = (Reader(stored.body), Reader(answer.bytes));
    !is_redis(stored.body)
        && KeyFields::read(&mut theirs).0.equals(&KeyFields::read(&mut ours).0)
        && has_same_name(stored, theirs, answer, ours)
}

#[inline]
fn with_audience(hasher: &KeyHasher, question_hash: u64, audience: &[u8]) -> u64 {
    if audience.is_empty() { question_hash } else { hasher.hash(audience, question_hash.into()) }
}
