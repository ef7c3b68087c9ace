//! Packs a Redis key and value into the body of an entry.

use pith_protocol::dns::{MAX_MESSAGE, Message, Parser, Record};

use super::key::{CompactKey, Form, MAX_REDIS_KEY};
use super::stored_key::PreparedRedisKey;
use super::unbound::{Trailer, key_digest};
use super::value::MessageFields;
use crate::pack::{Draft, EntryId, Packer, Ticket};
use crate::store::MAX_BODY;

/// Above a 65,535-byte message in base64.
pub const MAX_REDIS_VALUE: usize = 120 << 10;

const _: () = assert!(MAX_REDIS_KEY + MAX_REDIS_VALUE + 16 <= MAX_BODY);

/// Why a Redis entry was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RedisError {
    #[error("the key is {len} bytes but the limit is {MAX_REDIS_KEY}")]
    KeyTooLong { len: usize },
    #[error("the value is {len} bytes but the limit is {MAX_REDIS_VALUE}")]
    ValueTooLong { len: usize },
    #[error("the value was fetched before a purge")]
    Purged,
}

pub struct RedisEncoder {
    pub unbound_secret: &'static [u8],
}

impl RedisEncoder {
    /// Packs a value ahead of its turn in a batch. One that fails is tried again in its turn.
    #[inline]
    pub fn pack_ahead<'a>(
        &self,
        packer: &mut Packer,
        parser: &mut Parser,
        PreparedRedisKey { key, .. }: &PreparedRedisKey<'_>,
        value: &'a [u8],
    ) -> Option<Ticket<'a>> {
        if !packer.has_room(key.bytes.len() + value.len()) {
            return None;
        }
        let entry = self.draft(packer, parser, *key, value).ok()?;
        Some(packer.ticket(entry, value))
    }

    /// Packs a value, unless its batch has done so.
    #[inline(always)]
    pub fn pack(
        &self,
        packer: &mut Packer,
        parser: &mut Parser,
        prepared: &PreparedRedisKey<'_>,
        value: &[u8],
    ) -> Result<EntryId, RedisError> {
        if let Some(entry) = packer.redeem(prepared.ticket, value) {
            return Ok(entry);
        }
        packer.make_room(prepared.key.bytes.len() + value.len());
        let entry = self.draft(packer, parser, prepared.key, value)?;
        packer.finish();
        Ok(entry)
    }

    #[inline(never)]
    fn draft(
        &self,
        packer: &mut Packer,
        parser: &mut Parser,
        key: CompactKey<'_>,
        value: &[u8],
    ) -> Result<EntryId, RedisError> {
        if key.bytes.len() > MAX_REDIS_KEY {
            return Err(RedisError::KeyTooLong { len: key.bytes.len() });
        }
        if value.len() > MAX_REDIS_VALUE {
            return Err(RedisError::ValueTooLong { len: value.len() });
        }
        packer.load(value);
        // Packing can lengthen an odd message by half, which must still fit in a segment.
        let is_short = value.len() <= MAX_MESSAGE + Trailer::LEN;
        let message = is_short.then(|| parser.parse_prefix(value).ok()).flatten();
        Ok(packer.draft(key.bytes.len() + value.len(), |draft| match message {
            Some(message) => self.write_message(key, &message, value, draft),
            None => {
                key.write(Form::Opaque, &mut draft.out);
                draft.out.slice(value);
            }
        }))
    }

    #[inline]
    fn write_message(
        &self,
        key: CompactKey<'_>,
        message: &Message<'_>,
        value: &[u8],
        draft: &mut Draft<'_>,
    ) {
        let (question, tail) = (message.question(), &value[message.as_bytes().len()..]);
        let trailer = Trailer::read(tail);
        let form = match trailer {
            None => Form::Message,
            Some(_)
                if key.is_digest() && key.bytes == key_digest(question, self.unbound_secret) =>
            {
                Form::WithDerivedKey
            }
            Some(_) => Form::WithTrailer,
        };
        key.write(form, &mut draft.out);
        let fields = MessageFields::of(message, trailer);
        fields.write(&mut draft.out);
        let excess = |record: &Record| record.ttl.wrapping_sub(fields.base_ttl);
        let tail = if trailer.is_some() { &[] } else { tail };
        draft.message(message, message.records(), excess, tail);
        if let Some(trailer) = trailer {
            draft.out.u32(trailer.expires_at);
        }
    }
}
