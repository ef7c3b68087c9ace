//! Packs the values that hold a DNS message, with the same packer as answers.
//!
//! ```text
//! +-----------+---------+------+---------+--------+------------+------+---------+--------------+
//! | [trailer] | present | [id] | [flags] | [type] | [base TTL] | name | records | [other tail] |
//! +-----------+---------+------+---------+--------+------------+------+---------+--------------+
//! ```
//!
//! Unbound's trailer is two big-endian u64s: when the value was stored, and when it expires.

use pith_protocol::dns::{
    CLASS_IN, Flags, Header, MAX_MESSAGE, Message, Parser, Record, rcode, rtype,
};

use super::StoredKey;
use crate::pack::{Buffer, Draft, Reader, Symbols, Ttls, Writer, qtype, unpack_records};
use crate::store::NEVER;

const TRAILER_LEN: usize = 16;

/// In the `present` byte, above the type's two bits.
const HAS_ID: u8 = 1 << 2;
const HAS_CLASS: u8 = 1 << 3;
/// The base TTL is not the trailer's lifetime.
const HAS_BASE: u8 = 1 << 4;
const FLAGS_SHIFT: u8 = 5;

/// Header flags that need no bytes of their own. The index after the last means that they follow.
const COMMON_FLAGS: [Flags; 4] = [
    Flags::RESPONSE,
    Flags::RESPONSE.with(Flags::AD, true),
    Flags::RESPONSE.with_rcode(rcode::NXDOMAIN),
    Flags::RESPONSE.with(Flags::AD, true).with_rcode(rcode::NXDOMAIN),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Opaque,
    Message,
    WithTrailer,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Opaque, Self::Message, Self::WithTrailer];

    #[inline(always)]
    pub fn of(value: &[u8], message: Option<&Message<'_>>) -> Self {
        match message.map(|message| Trailer::of(&value[message.as_bytes().len()..])) {
            None => Self::Opaque,
            Some(None) => Self::Message,
            Some(Some(_)) => Self::WithTrailer,
        }
    }
}

#[derive(Clone, Copy)]
struct Trailer {
    expires_at: u32,
    /// How much earlier the value was stored, modulo 2³².
    lifetime: u32,
}

impl Trailer {
    #[inline(always)]
    fn of(tail: &[u8]) -> Option<Self> {
        let both = u128::from_be_bytes(tail.try_into().ok()?);
        let (stored_at, expires_at) =
            (u32::try_from(both >> 64).ok()?, u32::try_from(both as u64).ok()?);
        Some(Self { expires_at, lifetime: expires_at.wrapping_sub(stored_at) })
    }

    #[inline(always)]
    fn to_bytes(self) -> [u8; TRAILER_LEN] {
        (u128::from(self.expires_at.wrapping_sub(self.lifetime)) << 64
            | u128::from(self.expires_at))
        .to_be_bytes()
    }
}

/// The message that a value starts with.
#[inline(always)]
pub fn message_in<'a>(parser: &'a mut Parser, value: &'a [u8]) -> Option<Message<'a>> {
    // Packing can lengthen an odd message by half, which must still fit in a segment.
    (value.len() <= MAX_MESSAGE + TRAILER_LEN).then(|| parser.parse_prefix(value).ok())?
}

#[inline(always)]
pub fn pack(value: &[u8], message: Option<&Message<'_>>, draft: &mut Draft<'_>) {
    let out = &mut draft.out;
    let Some(message) = message else { return out.slice(value) };
    let (Header { id, flags, .. }, question) = (message.header(), message.question());
    let mut tail = &value[message.as_bytes().len()..];
    let mut lifetime = 0;
    if let Some(trailer) = Trailer::of(tail) {
        out.u32(trailer.expires_at);
        out.varint(trailer.lifetime);
        (lifetime, tail) = (trailer.lifetime, &[]);
    }

    let ttls = message
        .records()
        .iter()
        .filter(|record| record.rtype != rtype::OPT)
        .map(|record| record.ttl);
    let base = ttls.min().unwrap_or(lifetime);
    let flags_index = COMMON_FLAGS.iter().take_while(|&&common| common != flags).count();
    out.u8(qtype::bits(question.qtype)
        | (u8::from(id != 0) * HAS_ID)
        | (u8::from(question.qclass != CLASS_IN) * HAS_CLASS)
        | (u8::from(base != lifetime) * HAS_BASE)
        | (flags_index as u8) << FLAGS_SHIFT);
    let optional = [
        (id != 0, id),
        (flags_index == COMMON_FLAGS.len(), flags.0),
        (question.qclass != CLASS_IN, question.qclass),
    ];
    for (is_present, field) in optional {
        out.prefix(field.to_be_bytes(), 2 * usize::from(is_present));
    }
    qtype::pack(question.qtype, out);
    if base != lifetime {
        out.varint(base);
    }
    let excess = |record: &Record| record.ttl.wrapping_sub(base);
    draft.message(message, question.name.as_bytes(), message.records(), excess, tail);
}

/// Writes the value that follows a pair's key, and returns its length.
#[inline(always)]
pub fn unpack_value(
    symbols: &Symbols,
    form: Form,
    mut packed: Reader<'_>,
    buffer: &mut Buffer,
) -> usize {
    if form == Form::Opaque {
        buffer[..packed.0.len()].copy_from_slice(packed.0);
        return packed.0.len();
    }
    let trailer = (form == Form::WithTrailer)
        .then(|| Trailer { expires_at: packed.u32(), lifetime: packed.varint() });
    let present = packed.u8();
    let id = if present & HAS_ID == 0 { 0 } else { packed.u16() };
    let flags = COMMON_FLAGS
        .get(usize::from(present >> FLAGS_SHIFT))
        .copied()
        .unwrap_or_else(|| Flags(packed.u16()));
    let qclass = if present & HAS_CLASS == 0 { CLASS_IN } else { packed.u16() };
    let qtype = qtype::unpack(present, &mut packed);
    let base = if present & HAS_BASE == 0 {
        trailer.map_or(0, |trailer| trailer.lifetime)
    } else {
        packed.varint()
    };

    let mut out = Writer::new(buffer, Header::LEN);
    symbols.unpack(&mut packed, &mut out);
    out.u32(u32::from(qtype) << 16 | u32::from(qclass));
    let (records, tail) =
        unpack_records(symbols, packed, qtype, Ttls { base, add_excess: true }, &mut out);
    match trailer {
        Some(trailer) => out.array(trailer.to_bytes()),
        None => out.slice(tail),
    }
    out.patch(0, Header { id, flags, questions: 1, records }.to_bytes());
    out.at
}

/// The expiry in the trailer of a pair's value, if it has one.
#[inline(always)]
pub fn stale_at(body: &[u8]) -> u32 {
    let mut packed = Reader(body);
    match StoredKey::read(&mut packed) {
        (_, Form::WithTrailer) => packed.u32(),
        _ => NEVER,
    }
}
