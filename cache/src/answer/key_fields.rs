//! The start of an answer's entry: all of its key but the name, and what it keeps of the header.
//!
//! ```text
//! bit 7   6      5          4    3    2    0
//! +---+------+----------+----+----+----+------+--------+-------------------------------------+
//! | 0 | rare | NXDOMAIN | AD | CD | DO | type | [type] | [audience, scope, namespace, class] |
//! +---+------+----------+----+----+----+------+--------+-------------------------------------+
//!                                                         only with the rare bit
//! ```

use pith_protocol::Key;
use pith_protocol::dns::{CLASS_IN, Flags, Name, Question, rcode};

use super::audience::is_exact;
use crate::pack::{Reader, Writer, qtype};

const DNSSEC_OK: u8 = 1 << 2;
const CHECKING_DISABLED: u8 = 1 << 3;
const AUTHENTIC: u8 = 1 << 4;
const NXDOMAIN: u8 = 1 << 5;
const HAS_RARE_FIELDS: u8 = 1 << 6;

/// The rare fields start with a byte that has these two bits, and the audience's length above them.
const HAS_NAMESPACE: u8 = 1;
const HAS_CLASS: u8 = 2;

#[derive(Clone, Copy)]
pub struct KeyFields<'a> {
    namespace: u32,
    qtype: u16,
    qclass: u16,
    /// DO and CD, where the first byte has them.
    bits: u8,
    /// As [`Audience::to_bytes`](super::audience::Audience::to_bytes) gives it.
    pub audience: &'a [u8],
}

/// What an entry keeps of its response, besides the records.
#[derive(Clone, Copy, Default)]
pub struct ResponseFields {
    /// AD and NXDOMAIN, where the first byte has them.
    bits: u8,
    /// The subnet scope that a hit echoes.
    pub scope: u8,
}

impl ResponseFields {
    #[inline]
    pub fn new(flags: Flags, scope: u8) -> Self {
        let bits = (u8::from(flags.has(Flags::AD)) * AUTHENTIC)
            | (u8::from(flags.rcode() == rcode::NXDOMAIN) * NXDOMAIN);
        Self { bits, scope }
    }

    #[inline]
    pub fn flags(self) -> Flags {
        let rcode = if self.bits & NXDOMAIN == 0 { rcode::NOERROR } else { rcode::NXDOMAIN };
        Flags::RESPONSE.with(Flags::AD, self.bits & AUTHENTIC != 0).with_rcode(rcode)
    }
}

impl<'a> KeyFields<'a> {
    #[inline]
    pub fn of(key: &Key<'_>, audience: &'a [u8]) -> Self {
        let Question { qtype, qclass, .. } = key.question;
        let bits = (u8::from(key.dnssec_ok) * DNSSEC_OK)
            | (u8::from(key.checking_disabled) * CHECKING_DISABLED);
        Self { namespace: key.namespace, qtype, qclass, bits, audience }
    }

    /// The key with this name and no subnet.
    pub fn to_key<'n>(self, name: Name<'n>) -> Key<'n> {
        Key {
            namespace: self.namespace,
            question: Question { name, qtype: self.qtype, qclass: self.qclass },
            dnssec_ok: self.bits & DNSSEC_OK != 0,
            checking_disabled: self.bits & CHECKING_DISABLED != 0,
            subnet: None,
        }
    }

    #[inline]
    pub fn equals(&self, other: &KeyFields<'_>) -> bool {
        self.to_number() == other.to_number() && self.audience.iter().eq(other.audience)
    }

    /// All the fields but the audience.
    #[inline]
    pub fn to_number(self) -> u128 {
        let low =
            u64::from(self.namespace) << 32 | u64::from(self.qclass) << 16 | u64::from(self.qtype);
        u128::from(self.bits) << 64 | u128::from(low)
    }

    #[inline(always)]
    pub fn write(&self, response: ResponseFields, out: &mut Writer<'_>) {
        let rare = (u8::from(self.namespace != 0) * HAS_NAMESPACE)
            | (u8::from(self.qclass != CLASS_IN) * HAS_CLASS)
            | (self.audience.len() as u8) << 2;
        let has_rare = u8::from(rare != 0) * HAS_RARE_FIELDS;
        out.u8(qtype::bits(self.qtype) | self.bits | response.bits | has_rare);
        qtype::pack(self.qtype, out);
        if rare != 0 {
            out.u8(rare);
            out.slice(self.audience);
            // Any other audience's scope is the length of its subnet.
            if is_exact(self.audience) {
                out.u8(response.scope);
            }
            if self.namespace != 0 {
                out.varint(self.namespace);
            }
            if self.qclass != CLASS_IN {
                out.u16(self.qclass);
            }
        }
    }

    #[inline(always)]
    pub fn read(packed: &mut Reader<'a>) -> (Self, ResponseFields) {
        let first = packed.u8();
        let (qtype, bits) = (qtype::unpack(first, packed), first & (DNSSEC_OK | CHECKING_DISABLED));
        let mut fields = Self { namespace: 0, qtype, qclass: CLASS_IN, bits, audience: &[] };
        let mut response = ResponseFields { bits: first, scope: 0 };
        if first & HAS_RARE_FIELDS != 0 {
            let rare = packed.u8();
            fields.audience = packed.slice((rare >> 2).into());
            response.scope = match is_exact(fields.audience) {
                true => packed.u8(),
                false => fields.audience.get(1).copied().unwrap_or(0),
            };
            if rare & HAS_NAMESPACE != 0 {
                fields.namespace = packed.varint();
            }
            if rare & HAS_CLASS != 0 {
                fields.qclass = packed.u16();
            }
        }
        (fields, response)
    }
}
