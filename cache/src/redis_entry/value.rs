//! A value that holds a DNS message, which is packed as an answer's is.
//!
//! ```text
//! +------------+---------+------+---------+---------+--------+------------+------+---------+--------+
//! | [lifetime] | present | [id] | [flags] | [class] | [type] | [base TTL] | name | records | [tail] |
//! +------------+---------+------+---------+---------+--------+------------+------+---------+--------+
//! ```
//!
//! The lifetime is that of Unbound's trailer. The tail is anything else that follows the message.

use pith_protocol::dns::{CLASS_IN, Flags, Header, Message, rcode, rtype};

use super::expiry::take_trailer_expiry;
use super::key::{CompactKey, Form};
use super::unbound::Trailer;
use crate::entry_kind;
use crate::pack::{self, Buffer, Reader, Symbols, Ttls, Writer, qtype, unpack_records};
use crate::store::Entry;

/// In the `present` byte, above the type's two bits.
const HAS_ID: u8 = 1 << 2;
const HAS_CLASS: u8 = 1 << 3;
/// The base TTL is not the trailer's lifetime.
const HAS_BASE_TTL: u8 = 1 << 4;
const FLAGS_SHIFT: u8 = 5;

/// Header flags that need no bytes of their own. The index after the last means that they follow.
const COMMON_FLAGS: [Flags; 4] = [
    Flags::RESPONSE,
    Flags::RESPONSE.with(Flags::AD, true),
    Flags::RESPONSE.with_rcode(rcode::NXDOMAIN),
    Flags::RESPONSE.with(Flags::AD, true).with_rcode(rcode::NXDOMAIN),
];

/// What stands before the name.
pub struct MessageFields {
    /// The trailer's, if there is one.
    lifetime: Option<u32>,
    id: u16,
    flags: Flags,
    pub qtype: u16,
    pub qclass: u16,
    /// The smallest TTL.
    pub base_ttl: u32,
}

impl MessageFields {
    #[inline]
    pub fn of(message: &Message<'_>, trailer: Option<Trailer>) -> Self {
        let (Header { id, flags, .. }, question) = (message.header(), message.question());
        let lifetime = trailer.map(|trailer| trailer.lifetime);
        let records = message.records().iter().filter(|record| record.rtype != rtype::OPT);
        let base_ttl = records.map(|record| record.ttl).min().or(lifetime).unwrap_or(0);
        Self { lifetime, id, flags, qtype: question.qtype, qclass: question.qclass, base_ttl }
    }

    #[inline]
    pub fn write(&self, out: &mut Writer<'_>) {
        let Self { lifetime, id, flags, qtype, qclass, base_ttl } = *self;
        if let Some(lifetime) = lifetime {
            out.varint(lifetime);
        }
        let has_base_ttl = base_ttl != lifetime.unwrap_or(0);
        let flags_index = COMMON_FLAGS.iter().take_while(|&&common| common != flags).count();
        out.u8(qtype::bits(qtype)
            | (u8::from(id != 0) * HAS_ID)
            | (u8::from(qclass != CLASS_IN) * HAS_CLASS)
            | (u8::from(has_base_ttl) * HAS_BASE_TTL)
            | (flags_index as u8) << FLAGS_SHIFT);
        let optional = [
            (id != 0, id),
            (flags_index == COMMON_FLAGS.len(), flags.0),
            (qclass != CLASS_IN, qclass),
        ];
        for (is_present, field) in optional {
            out.prefix(field.to_be_bytes(), 2 * usize::from(is_present));
        }
        qtype::pack(qtype, out);
        if has_base_ttl {
            out.varint(base_ttl);
        }
    }

    #[inline(always)]
    pub fn read(packed: &mut Reader<'_>, has_trailer: bool) -> Self {
        let lifetime = has_trailer.then(|| packed.varint());
        let present = packed.u8();
        let id = if present & HAS_ID == 0 { 0 } else { packed.u16() };
        let common_flags = COMMON_FLAGS.get(usize::from(present >> FLAGS_SHIFT)).copied();
        let flags = common_flags.unwrap_or_else(|| Flags(packed.u16()));
        let qclass = if present & HAS_CLASS == 0 { CLASS_IN } else { packed.u16() };
        let qtype = qtype::unpack(present, packed);
        let base_ttl =
            if present & HAS_BASE_TTL == 0 { lifetime.unwrap_or(0) } else { packed.varint() };
        Self { lifetime, id, flags, qtype, qclass, base_ttl }
    }
}

pub struct ValueUnpacker {
    symbols: &'static Symbols,
    /// The last value, in the first `len` bytes.
    value: Box<Buffer>,
    len: usize,
}

impl ValueUnpacker {
    pub fn new() -> Self {
        Self { symbols: Symbols::built_in(), value: pack::buffer(), len: 0 }
    }

    /// What was last unpacked.
    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.value[..self.len]
    }

    #[inline(always)]
    pub fn unpack(&mut self, entry: Entry<'_>) {
        let (form, (body, expires_at)) =
            (Form::of(entry.body), take_trailer_expiry(entry.body, entry.meta));
        let mut packed = Reader(body);
        CompactKey::read(&mut packed);
        if form == Form::Opaque {
            self.len = packed.0.len();
            return Writer::new(&mut self.value, 0).slice(packed.0);
        }
        let MessageFields { lifetime, id, flags, qtype, qclass, base_ttl } =
            MessageFields::read(&mut packed, form.has_trailer());
        let mut out = Writer::new(&mut self.value, Header::LEN);
        let mut packed = entry_kind::packed(entry, packed);
        packed.chain_name(self.symbols, &mut out);
        out.u32(u32::from(qtype) << 16 | u32::from(qclass));
        let (records, tail) =
            unpack_records(self.symbols, packed, qtype, Ttls::fresh(base_ttl), &mut out);
        match lifetime {
            Some(lifetime) => out.array(Trailer { expires_at, lifetime }.to_bytes()),
            None => out.slice(tail),
        }
        out.patch(0, Header { id, flags, questions: 1, records }.to_bytes());
        self.len = out.at;
    }
}
