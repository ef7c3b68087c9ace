//! Shapes a response, from a cache or from upstream, into the reply that one asker should see.

use pith_protocol::dns::{
    ClientSubnet, Edns, Flags, Header, POINTER, Parser, Question, Record, option, rcode, rtype,
};

use super::outline::{Located, Outline};
use super::query::Query;
use super::rotation::rotate;

/// Extended errors (RFC 8914, section 4).
mod extended {
    pub const OTHER: u16 = 0;
    pub const STALE_ANSWER: u16 = 3;
    pub const CACHED_ERROR: u16 = 13;
    pub const STALE_NXDOMAIN: u16 = 19;
    pub const NETWORK_ERROR: u16 = 23;
}

/// How a query ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// From a cache, or from a resolution that another asker began.
    Hit,
    Stale,
    /// From upstream, on its way to the caches.
    Miss,
    /// From upstream, for a query that is never cached.
    Passed,
    /// Upstream gave an error, or nothing.
    Failed,
    /// The same failure again, from memory.
    HeldOff,
    Overloaded,
    /// It was not an ordinary query.
    Rejected,
    /// The asker's address is not allowed.
    Denied,
}

impl Query<'_> {
    /// Appends the reply, of at most [`limit`](Self::limit) bytes. With no `response` it is SERVFAIL.
    /// Cached addresses move `turn` places.
    #[inline]
    pub fn reply(&self, outcome: Outcome, response: Option<&[u8]>, turn: usize, out: &mut Vec<u8>) {
        let Some(wire) = response else {
            let code = match outcome {
                Outcome::Failed => extended::NETWORK_ERROR,
                Outcome::HeldOff => extended::CACHED_ERROR,
                _ => extended::OTHER,
            };
            return self.fail(code, out);
        };
        // An extended response code is about upstream's hop.
        let Some(response) = Outline::read(wire).filter(|response| {
            response.header.questions == 1
                && response.extended_rcode() == 0
                && Question::read(wire, Header::LEN) == Ok(self.key.question)
        }) else {
            return self.fail(extended::OTHER, out);
        };
        let echo = self.echo(&response);
        let room = self.limit - self.opt_len(echo.map_or(0, |echo| echo.to_option().1));
        if response.ends[2] > room
            && let Some(shorter) = compressed(&response, room)
            && let Some(shorter) = Outline::read(&shorter)
        {
            return self.answer(outcome, &shorter, echo, turn, out);
        }
        self.answer(outcome, &response, echo, turn, out);
    }

    #[inline]
    fn answer(
        &self,
        outcome: Outcome,
        response: &Outline<'_>,
        echo: Option<ClientSubnet>,
        turn: usize,
        out: &mut Vec<u8>,
    ) {
        let mut options = Vec::new();
        echo.inspect(|echo| echo.write(&mut options));
        let needed = options.len();
        if outcome == Outcome::Stale {
            let is_nxdomain = response.header.flags.rcode() == rcode::NXDOMAIN;
            let code = if is_nxdomain { extended::STALE_NXDOMAIN } else { extended::STALE_ANSWER };
            option::write(option::EXTENDED_ERROR, &code.to_be_bytes(), &mut options);
        }
        response.write_extended_errors(&mut options);

        let room = self.limit - self.opt_len(needed);
        let Header { flags, records: [answers, authorities, additionals], .. } = response.header;
        let (counts, end, is_whole) = match response.ends {
            [.., end] if end <= room => ([answers, authorities, additionals], end, true),
            // An answer is whole without its additional records (RFC 2181, section 9). A referral is not.
            [_, end, _] if end <= room && answers > 0 => ([answers, authorities, 0], end, true),
            _ => ([0; 3], response.questions_end, false),
        };
        // Extended errors go before any record does (RFC 8914, section 3).
        if end + self.opt_len(options.len()) > self.limit {
            options.truncate(needed);
        }

        let start = out.len();
        let is_truncated = flags.has(Flags::TC) || !is_whole;
        self.write_head(
            self.shown_flags(outcome, flags).with(Flags::TC, is_truncated),
            counts,
            out,
        );
        out.extend_from_slice(&response.wire[response.questions_end..end]);
        if counts[0] > 1 && matches!(outcome, Outcome::Hit | Outcome::Stale) {
            rotate(response, turn, &mut out[start..]);
        }
        self.write_opt(&options, out);
    }

    /// An answer that may be cached looks the same on its miss as on its hits.
    #[inline]
    fn shown_flags(&self, outcome: Outcome, flags: Flags) -> Flags {
        let is_cached = matches!(outcome, Outcome::Hit | Outcome::Stale | Outcome::Miss)
            && matches!(flags.rcode(), rcode::NOERROR | rcode::NXDOMAIN);
        let wants_ad = self.key.dnssec_ok || self.flags.has(Flags::AD);
        Flags::QR
            .with_rcode(flags.rcode())
            .with(Flags::AA, flags.has(Flags::AA) && !is_cached)
            .with(Flags::RA, flags.has(Flags::RA) || is_cached)
            .with(Flags::AD, flags.has(Flags::AD) && wants_ad && outcome != Outcome::Stale)
    }

    /// The asker's subnet, with how many of its bits the answer may depend on.
    #[inline]
    fn echo(&self, response: &Outline<'_>) -> Option<ClientSubnet> {
        let source = self.own_subnet?;
        let Some(sent) = self.key.source() else { return Some(ClientSubnet { source, scope: 0 }) };
        let echo = response.edns.and_then(|edns| edns.client_subnet().ok()?);
        let scope = match echo.filter(|echo| echo.source == sent) {
            Some(echo) if sent == source => echo.scope,
            Some(echo) => echo.scope.min(sent.prefix()),
            // Some resolvers leave the option out exactly when they have tailored the answer.
            None => sent.prefix(),
        };
        Some(ClientSubnet { source, scope })
    }

    #[cold]
    fn fail(&self, code: u16, out: &mut Vec<u8>) {
        let mut options = Vec::new();
        self.own_subnet.inspect(|&source| ClientSubnet { source, scope: 0 }.write(&mut options));
        option::write(option::EXTENDED_ERROR, &code.to_be_bytes(), &mut options);
        self.write_head((Flags::QR | Flags::RA).with_rcode(rcode::SERVFAIL), [0; 3], out);
        self.write_opt(&options, out);
    }

    #[inline]
    fn opt_len(&self, options: usize) -> usize {
        if self.has_edns { Edns::BARE_LEN + options } else { 0 }
    }

    #[inline]
    fn write_head(&self, flags: Flags, mut records: [u16; 3], out: &mut Vec<u8>) {
        records[2] += u16::from(self.has_edns);
        let flags = flags | Flags(self.flags.0 & (Flags::RD | Flags::CD).0);
        out.extend(Header { id: self.id, flags, questions: 1, records }.to_bytes());
        self.key.question.write(out);
    }

    #[inline]
    fn write_opt(&self, options: &[u8], out: &mut Vec<u8>) {
        if self.has_edns {
            Edns::new(self.key.dnssec_ok, options).write(out);
        }
    }
}

/// The response with its names compressed, if that makes it shorter and its answers could then fit.
#[cold]
fn compressed(response: &Outline<'_>, room: usize) -> Option<Vec<u8>> {
    let least_len = |record: Located| {
        let may_hold_names = (rtype::NS..=rtype::MX).contains(&record.rtype);
        1 + Record::FIXED_LEN + if may_hold_names { 0 } else { record.data_span().len() }
    };
    if response.answers().map(least_len).sum::<usize>() > room {
        return None;
    }
    // Only names in the same letter case share their bytes.
    let mut wire = response.wire.to_vec();
    wire[Header::LEN..response.questions_end - 4].make_ascii_lowercase();
    for record in response.records() {
        let owner = &mut wire[record.owner_span()];
        let labels = owner.len().saturating_sub(if ends_in_pointer(owner) { 2 } else { 0 });
        owner[..labels].make_ascii_lowercase();
    }
    let shorter = Parser::new().parse_prefix(&wire).ok()?.to_regular().ok()?;
    (shorter.len() < wire.len()).then_some(shorter)
}

/// A name that ends in the root label may be taken for one too, which only leaves a letter as it is.
fn ends_in_pointer(name: &[u8]) -> bool {
    matches!(name, [.., POINTER..=u8::MAX, _])
}
