//! Writes a stored answer out as a whole response.

use pith_protocol::dns::{ClientSubnet, Edns, Flags, Header, Name, Parser, Signature, rtype};
use pith_protocol::{Key, Subnet};

use super::audience::Audience;
use super::key_fields::{KeyFields, ResponseFields};
use crate::entry_kind::{is_redis, packed};
use crate::pack::{self, Buffer, Packed, Reader, Symbols, Ttls, Writer, unpack_records};
use crate::store::Entry;

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;

pub struct Renderer {
    symbols: &'static Symbols,
    /// The last response, in the first `len` bytes.
    response: Box<Buffer>,
    len: usize,
}

/// A response that has been written up to the end of its question's name.
struct Started<'r, 'e> {
    renderer: &'r mut Renderer,
    name_end: usize,
    key_fields: KeyFields<'e>,
    response_fields: ResponseFields,
    records: Packed<'e>,
}

impl Renderer {
    pub fn new() -> Self {
        Self { symbols: Symbols::built_in(), response: pack::buffer(), len: 0 }
    }

    /// What the last successful call rendered.
    #[inline]
    pub fn response(&self) -> &[u8] {
        &self.response[..self.len]
    }

    /// Renders a fresh entry if it is the key's own, for askers without a subnet. This compares the
    /// name where the response needs it, and so unpacks it only once.
    #[inline]
    pub fn fresh_if_own(&mut self, entry: Entry<'_>, key: &Key<'_>, now: u32) -> bool {
        if is_redis(entry.body) {
            return false;
        }
        let started = self.start(entry);
        let (name, stored) = (key.question.name.as_bytes(), started.name());
        let is_lowercase = name == stored;
        let is_own = started.key_fields.equals(&KeyFields::of(key, &[]))
            && (is_lowercase || name.eq_ignore_ascii_case(stored));
        if is_own {
            started.finish_as(key, Ttls::fresh(entry.meta.deadline - now), is_lowercase);
        }
        is_own
    }

    /// Renders a fresh entry that serves the key.
    pub fn fresh(&mut self, entry: Entry<'_>, key: &Key<'_>, now: u32) {
        self.start(entry).finish(key, Ttls::fresh(entry.meta.deadline - now));
    }

    /// Renders an expired entry that serves the key, unless a signature in it has expired too.
    pub fn stale(
        &mut self,
        entry: Entry<'_>,
        key: &Key<'_>,
        parser: &mut Parser,
        now: u32,
    ) -> bool {
        self.start(entry).finish(key, Ttls::stale(STALE_TTL));
        let Ok(message) = parser.parse(self.response()) else { return false };
        let signatures = message.records().iter().filter(|record| record.rtype == rtype::RRSIG);
        let ttl = signatures
            .map(|record| Signature::read(message.data(record)).seconds_left(now))
            .fold(STALE_TTL, u32::min);
        if ttl < STALE_TTL {
            self.start(entry).finish(key, Ttls::stale(ttl));
        }
        ttl > 0
    }

    /// Renders a response that would store the entry again for the same askers, with TTLs that count
    /// from `as_of`, when it was fresh. Returns its namespace.
    pub fn for_export(&mut self, entry: Entry<'_>, as_of: u32) -> u32 {
        let mut started = self.start(entry);
        let name = Name::new(started.name()).expect("it was a name when it was packed").to_buf();
        let mut key = started.key_fields.to_key(name.as_name());
        key.subnet = match Audience::from_bytes(started.key_fields.audience) {
            Audience::NoSubnet | Audience::ScopeList { .. } => None,
            // A source of length 0 would count as no subnet.
            Audience::Within(all) if all.prefix() == 0 => {
                Subnet::from_parts(all.family().into(), 1, &[0]).ok()
            }
            Audience::Within(subnet) => Some(subnet),
            Audience::Exactly(source) => {
                // Only a scope that is longer than the source says "exactly this source".
                let scope = &mut started.response_fields.scope;
                *scope = (source.prefix() + 1).max(*scope).min(source.max_prefix());
                Some(source)
            }
        };
        started.finish(&key, Ttls::fresh(entry.meta.deadline - as_of));
        key.namespace
    }

    #[inline]
    fn start<'e>(&mut self, entry: Entry<'e>) -> Started<'_, 'e> {
        let mut own = Reader(entry.body);
        let (key_fields, response_fields) = KeyFields::read(&mut own);
        let mut packed = packed(entry, own);
        let mut out = Writer::new(&mut self.response, Header::LEN);
        packed.chain_name(self.symbols, &mut out);
        let name_end = out.at;
        Started { renderer: self, name_end, key_fields, response_fields, records: packed }
    }
}

impl Started<'_, '_> {
    /// In lower case.
    #[inline]
    fn name(&self) -> &[u8] {
        &self.renderer.response[Header::LEN..self.name_end]
    }

    fn finish(self, key: &Key<'_>, ttls: Ttls) {
        self.finish_as(key, ttls, false);
    }

    /// If the key's name is known to be in lower case, the response has its spelling already.
    #[inline]
    fn finish_as(self, key: &Key<'_>, ttls: Ttls, is_lowercase: bool) {
        self.renderer.write_rest(self.records, self.response_fields, key, ttls);
        // Only now, because other names may repeat the question's in lower case.
        if !is_lowercase {
            Writer::new(&mut self.renderer.response, Header::LEN)
                .slice(key.question.name.as_bytes());
        }
    }
}

impl Renderer {
    /// Only [`Started`] calls this, so the question's name is in place.
    #[inline(never)]
    fn write_rest(
        &mut self,
        packed: Packed<'_>,
        fields: ResponseFields,
        key: &Key<'_>,
        ttls: Ttls,
    ) {
        let question = key.question;
        let mut out = Writer::new(&mut self.response, Header::LEN + question.name.as_bytes().len());
        out.u32(u32::from(question.qtype) << 16 | u32::from(question.qclass));
        let (mut records, errors) =
            unpack_records(self.symbols, packed, question.qtype, ttls, &mut out);
        if key.source().is_some() || !errors.is_empty() {
            out.lend(|out| write_opt_with_options(key, fields.scope, errors, out));
            records[2] += 1;
        } else if key.dnssec_ok {
            out.array(Edns::new(true, &[]).head());
            records[2] += 1;
        }

        let flags = fields.flags();
        let flags = flags
            .with(Flags::AD, ttls.is_fresh & flags.has(Flags::AD))
            .with(Flags::CD, key.checking_disabled);
        out.patch(0, Header { id: 0, flags, questions: 1, records }.to_bytes());
        self.len = out.at;
    }
}

/// Returns where the record ends.
#[inline(never)]
fn write_opt_with_options(key: &Key<'_>, scope: u8, errors: &[u8], mut out: Writer<'_>) -> usize {
    let start = out.at;
    out.at += Edns::BARE_LEN;
    if let Some(source) = key.source() {
        let (option, len) = ClientSubnet { source, scope }.to_option();
        out.prefix(option, len);
    }
    out.slice(errors);
    let head = Edns::new(key.dnssec_ok, out.since(start + Edns::BARE_LEN)).head();
    out.patch(start, head);
    out.at
}
