//! Shapes an answer, from the tier or from upstream, into the reply that one asker should see.

use pith_protocol::dns::{
    ClientSubnet, Edns, Flags, Header, Message, Parser, Record, Section, option, rcode, rtype,
};

use crate::Query;

/// Extended errors (RFC 8914, section 4).
mod extended {
    pub const OTHER: u16 = 0;
    pub const STALE_ANSWER: u16 = 3;
    pub const CACHED_ERROR: u16 = 13;
    pub const STALE_NXDOMAIN: u16 = 19;
    pub const NETWORK_ERROR: u16 = 23;
}

/// What came of a query. The bytes are a response to the same question.
#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    Fresh(&'a [u8]),
    Stale(&'a [u8]),
    Upstream(&'a [u8]),
    /// No upstream answered.
    Failed,
    /// Resolving has just failed, here or elsewhere in the fleet.
    HeldOff,
    Overloaded,
}

impl Query<'_> {
    /// Appends the reply, of at most [`limit`](Self::limit) bytes. Cached addresses move `turn` places.
    #[inline]
    pub fn reply(&self, outcome: Outcome<'_>, turn: usize, parser: &mut Parser, out: &mut Vec<u8>) {
        let (wire, turn) = match outcome {
            Outcome::Fresh(wire) | Outcome::Stale(wire) => (wire, turn),
            Outcome::Upstream(wire) => (wire, 0),
            Outcome::Failed => return self.fail(extended::NETWORK_ERROR, out),
            Outcome::HeldOff => return self.fail(extended::CACHED_ERROR, out),
            Outcome::Overloaded => return self.fail(extended::OTHER, out),
        };
        let is_stale = matches!(outcome, Outcome::Stale(_));
        match parser.parse(wire) {
            Ok(message) if message.question() != self.key.question => {}
            Ok(message) if message.is_regular() => {
                return self.answer(&message, is_stale, turn, out);
            }
            Ok(message) => {
                if let Ok(message) = Parser::new().parse(&message.to_regular().unwrap_or_default())
                {
                    return self.answer(&message, is_stale, turn, out);
                }
            }
            Err(_) => {}
        }
        self.fail(extended::OTHER, out);
    }

    #[inline]
    fn answer(&self, message: &Message<'_>, is_stale: bool, turn: usize, out: &mut Vec<u8>) {
        let (Header { flags, .. }, edns) = (message.header(), message.edns());
        let extended_rcode = edns.map_or(0, |edns| edns.extended_rcode);
        if extended_rcode != 0 {
            // Such a code is about upstream's hop.
            return self.fail(extended::OTHER, out);
        }
        let mut options = Vec::new();
        if let Some(source) = self.key.subnet {
            let echo = edns.and_then(|edns| edns.client_subnet().ok()?);
            let scope = echo.filter(|echo| echo.source == source).map_or(0, |echo| echo.scope);
            ClientSubnet { source, scope }.write(&mut options);
        }
        let needed = options.len();
        if is_stale {
            let is_nxdomain = flags.rcode() == rcode::NXDOMAIN;
            let code = if is_nxdomain { extended::STALE_NXDOMAIN } else { extended::STALE_ANSWER };
            option::write(option::EXTENDED_ERROR, &code.to_be_bytes(), &mut options);
        }
        for (code, value) in edns.iter().flat_map(Edns::iter) {
            if code == option::EXTENDED_ERROR {
                option::write(code, value, &mut options);
            }
        }

        let all = &message.records()[..message.records().len() - usize::from(edns.is_some())];
        let fitting = self.fit(all, needed);
        let records = fitting.unwrap_or_default();
        let end = self.end_of(records);
        // Extended errors go before any record does (RFC 8914, section 3).
        if end + self.opt_len(options.len()) > self.limit {
            options.truncate(needed);
        }
        let wants_ad = self.key.dnssec_ok || self.flags.has(Flags::AD);
        let flags = Flags::QR
            .with_rcode(flags.rcode())
            .with(Flags::AA, flags.has(Flags::AA) && !self.is_shared())
            .with(Flags::TC, flags.has(Flags::TC) || fitting.is_none())
            .with(Flags::RA, flags.has(Flags::RA) || self.is_shared())
            .with(Flags::AD, flags.has(Flags::AD) && wants_ad && !is_stale);

        let start = out.len();
        self.write_head(flags, records, out);
        out.extend_from_slice(&message.as_bytes()[self.end_of(&[])..end]);
        rotate(message, records, turn, &mut out[start..]);
        self.write_opt(&options, out);
    }

    #[cold]
    fn fail(&self, code: u16, out: &mut Vec<u8>) {
        let mut options = Vec::new();
        self.key.subnet.inspect(|&source| ClientSubnet { source, scope: 0 }.write(&mut options));
        option::write(option::EXTENDED_ERROR, &code.to_be_bytes(), &mut options);
        self.write_head((Flags::QR | Flags::RA).with_rcode(rcode::SERVFAIL), &[], out);
        self.write_opt(&options, out);
    }

    /// The records to send, or `None` if the asker must come back over TCP.
    #[inline]
    fn fit<'r>(&self, records: &'r [Record], options: usize) -> Option<&'r [Record]> {
        let fits = |records: &&[Record]| self.end_of(records) + self.opt_len(options) <= self.limit;
        Some(records).filter(fits).or_else(|| {
            // An answer is whole without its additional records (RFC 2181, section 9). A referral is not.
            let needed = records.partition_point(|record| record.section != Section::Additional);
            Some(&records[..needed]).filter(fits).filter(|_| records[0].section == Section::Answer)
        })
    }

    #[inline]
    fn end_of(&self, records: &[Record]) -> usize {
        records.last().map_or(Header::LEN + self.key.question.wire_len(), |last| last.span().end)
    }

    #[inline]
    fn opt_len(&self, options: usize) -> usize {
        if self.has_edns { Edns::BARE_LEN + options } else { 0 }
    }

    #[inline]
    fn write_head(&self, flags: Flags, records: &[Record], out: &mut Vec<u8>) {
        let mut counts = [0, 0, self.has_edns.into()];
        records.iter().for_each(|record| counts[record.section as usize] += 1);
        let flags = flags | Flags(self.flags.0 & (Flags::RD | Flags::CD).0);
        out.extend(Header { id: self.id, flags, questions: 1, records: counts }.to_bytes());
        self.key.question.write(out);
    }

    #[inline]
    fn write_opt(&self, options: &[u8], out: &mut Vec<u8>) {
        if self.has_edns {
            Edns::new(self.key.dnssec_ok, options).write(out);
        }
    }
}

/// Moves the addresses of each unsigned set of the answer `turn` places. Owners and TTLs stay put.
#[inline]
fn rotate(message: &Message<'_>, records: &[Record], turn: usize, reply: &mut [u8]) {
    let answers = &records[..records.partition_point(|record| record.section == Section::Answer)];
    if answers.len() < 2 {
        return;
    }
    let is_signed = |covered: u16| {
        let mut signatures = answers.iter().filter(|record| record.rtype == rtype::RRSIG);
        signatures.any(|record| message.data(record).starts_with(&covered.to_be_bytes()))
    };
    let unsigned = [rtype::A, rtype::AAAA].map(|rtype| (!is_signed(rtype)).then_some(rtype));
    let spelling = |record: &Record| &message.as_bytes()[record.owner_span()];
    let is_one_set = |a: &Record, b: &Record| {
        unsigned.contains(&Some(a.rtype))
            && (a.rtype, a.class, a.data_span().len()) == (b.rtype, b.class, b.data_span().len())
            && (spelling(a) == spelling(b) || message.owner(a) == message.owner(b))
    };
    for set in answers.chunk_by(is_one_set).filter(|set| set.len() > 1) {
        let (head, tail) = set.split_at(turn % set.len());
        for (place, record) in set.iter().zip(tail.iter().chain(head)) {
            reply[place.data_span()].copy_from_slice(message.data(record));
        }
    }
}
