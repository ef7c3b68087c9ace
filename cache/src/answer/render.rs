//! Writes a stored answer out as a whole response.

use pith_protocol::Key;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Header};

use super::Found;
use crate::pack::{Buffer, Symbols, Ttls, Writer, unpack_records};

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;

impl Found<'_> {
    /// Writes the response as it stands at `now`, and returns its length. `buffer` must already have
    /// the question's name, in lower case.
    #[inline(never)]
    pub fn render(&self, symbols: &Symbols, key: &Key<'_>, now: u32, buffer: &mut Buffer) -> usize {
        let is_fresh = self.meta.deadline > now;
        let base = if is_fresh { self.meta.deadline - now } else { STALE_TTL };
        let (question, is_capitalised) = (key.question, key.question.name.may_have_uppercase());

        let mut out = Writer::new(buffer, Header::LEN + question.name.as_bytes().len());
        out.u32(u32::from(question.qtype) << 16 | u32::from(question.qclass));
        let ttls = Ttls { base, add_excess: is_fresh };
        let (mut records, errors) =
            unpack_records(symbols, self.rest, question.qtype, ttls, &mut out);
        if key.source().is_some() || !errors.is_empty() {
            out.lend(|out| self.write_opt_with_options(key, errors, out));
            records[2] += 1;
        } else if key.dnssec_ok {
            out.array(Edns::new(true, &[]).head());
            records[2] += 1;
        }

        let flags = self.outcome.flags();
        let flags = flags
            .with(Flags::AD, is_fresh & flags.has(Flags::AD))
            .with(Flags::CD, key.checking_disabled);
        out.patch(0, Header { id: 0, flags, questions: 1, records }.to_bytes());
        let len = out.at;
        // Only now, because other names may repeat the question's in lower case.
        if is_capitalised {
            Writer::new(buffer, Header::LEN).slice(question.name.as_bytes());
        }
        len
    }

    #[inline(never)]
    fn write_opt_with_options(&self, key: &Key<'_>, errors: &[u8], mut out: Writer<'_>) -> usize {
        let start = out.at;
        out.at += Edns::BARE_LEN;
        if let Some(source) = key.source() {
            let (option, len) = ClientSubnet { source, scope: self.scope }.to_option();
            out.prefix(option, len);
        }
        out.slice(errors);
        let head = Edns::new(key.dnssec_ok, out.since(start + Edns::BARE_LEN)).head();
        out.patch(start, head);
        out.at
    }
}
