//! The query that goes upstream, and what to make of the messages that come back.

use pith_protocol::Key;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Header, Parser, Question, rcode, rtype};

use crate::message::outline::Outline;

/// One query for an upstream.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub key: Key<'a>,
    /// The RD bit.
    pub recurse: bool,
    /// Its DO bit and subnet are those of the key.
    pub has_edns: bool,
}

/// A reply that belongs to its request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// It says something about the name.
    Answer(Vec<u8>),
    /// It does not, so another upstream or a stale answer is better (RFC 8767, section 4).
    Failure(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Not a reply to the request, so perhaps a forgery.
    Foreign,
    Truncated,
    /// It is cut short or miscounted. This stands for it, unless a sound reply follows.
    Damaged(Response),
    Reply(Response),
}

impl Request<'_> {
    /// AD is always set, so that the stored answer serves askers who want it too (RFC 6840, section 5.7).
    pub fn write(&self, id: u16, out: &mut Vec<u8>) {
        let Self { key, recurse, has_edns } = self;
        let flags = Flags::AD.with(Flags::RD, *recurse).with(Flags::CD, key.checking_disabled);
        let records = [0, 0, (*has_edns).into()];
        out.extend(Header { id, flags, questions: 1, records }.to_bytes());
        key.question.write(out);
        if *has_edns {
            let option = key.subnet.map(|source| ClientSubnet { source, scope: 0 }.to_option());
            let options = option.as_ref().map_or(&[][..], |(bytes, len)| &bytes[..*len]);
            Edns::new(key.dnssec_ok, options).write(out);
        }
    }

    /// Checks a message against this request (RFC 5452, section 9.1, and RFC 7871, section 7.3).
    ///
    /// A response that it returns has the question, and the request's DO bit if it has an OPT record.
    pub fn judge(&self, id: u16, wire: Vec<u8>, parser: &mut Parser) -> Verdict {
        let is_ours = |header: &Header| {
            header.id == id && header.flags.has(Flags::QR) && header.flags.opcode() == 0
        };
        let Some(Header { flags, questions, .. }) = Header::read(&wire).ok().filter(is_ours) else {
            return Verdict::Foreign;
        };
        if (questions == 0 || wire.len() == Header::LEN) && is_error(flags.rcode()) {
            return Verdict::Reply(Response::Failure(self.with_question(flags, &wire)));
        }
        if questions != 0 && Question::read(&wire, Header::LEN) != Ok(self.key.question) {
            return Verdict::Foreign;
        }
        if flags.has(Flags::TC) {
            return Verdict::Truncated;
        }
        let Some(mut wire) = regular(wire, parser) else { return Verdict::Foreign };
        let outline = match Outline::read(&wire) {
            _ if questions != 1 => return Verdict::Foreign,
            Some(outline) => outline,
            None => return self.salvage(flags, wire, parser),
        };
        let has_failed = is_error(flags.rcode())
            || outline.extended_rcode() != 0
            || (self.recurse && is_referral(&outline));
        if let Some(edns) = outline.edns {
            let echo = edns.client_subnet();
            let right_echo = match (self.key.subnet, echo.unwrap_or(None)) {
                // The PowerDNS Recursor repeats an answer for everyone with its first asker's subnet.
                (Some(source), Some(ClientSubnet { scope: 0, .. })) => {
                    Some(ClientSubnet { source, scope: 0 })
                }
                (Some(sent), Some(echo)) if echo.source != sent => return Verdict::Foreign,
                (None, Some(ClientSubnet { scope: 0, .. })) => None,
                (_, echo) => echo,
            };
            // Some resolvers do not echo DO, and the caches would take the answer for another key's.
            if Ok(right_echo) != echo || edns.dnssec_ok != self.key.dnssec_ok {
                let mended = regular(outline.with_opt(self.key.dnssec_ok, right_echo), parser);
                let Some(mended) = mended else { return Verdict::Foreign };
                wire = mended;
            }
        }
        Verdict::Reply(if has_failed { Response::Failure(wire) } else { Response::Answer(wire) })
    }

    /// What to ask next, if the failure may be about the subnet or EDNS and not about the name
    /// (RFC 7871, section 7.1.3, and RFC 6891, section 6.2.2).
    pub fn simpler_after(&self, failure: &[u8]) -> Option<Self> {
        let failure = Outline::read(failure).filter(|_| self.has_edns)?;
        let without_subnet = Self { key: Key { subnet: None, ..self.key }, ..*self };
        let has_subnet = self.key.subnet.is_some();
        match failure.header.flags.rcode() {
            rcode::REFUSED | rcode::FORMERR if has_subnet => Some(without_subnet),
            rcode::FORMERR => Some(Self { has_edns: false, ..without_subnet }),
            rcode::NOTIMP if failure.edns.is_none() => {
                Some(Self { has_edns: false, ..without_subnet })
            }
            _ => None,
        }
    }

    /// For a reply to this request whose records cannot all be found.
    #[cold]
    fn salvage(&self, flags: Flags, mut wire: Vec<u8>, parser: &mut Parser) -> Verdict {
        if is_error(flags.rcode()) {
            return Verdict::Reply(Response::Failure(self.with_question(flags, &wire)));
        }
        // An answer is whole without its additional records, whose count ends the header.
        wire[Header::LEN - 2..Header::LEN].fill(0);
        let outline = Outline::read(&wire).filter(|outline| !is_referral(outline));
        let answer = outline.and_then(|outline| regular(wire[..outline.ends[1]].to_vec(), parser));
        Verdict::Damaged(match answer {
            Some(answer) => Response::Answer(answer),
            None => {
                let flags = flags.with(Flags::AD, false).with_rcode(rcode::SERVFAIL);
                Response::Failure(self.with_question(flags, &[]))
            }
        })
    }

    /// Some servers leave the question out of an error.
    fn with_question(&self, flags: Flags, wire: &[u8]) -> Vec<u8> {
        let edns = Outline::read(wire).and_then(|outline| outline.edns);
        let (flags, records) = (flags.with(Flags::TC, false), [0, 0, edns.is_some().into()]);
        let mut response = Header { id: 0, flags, questions: 1, records }.to_bytes().to_vec();
        self.key.question.write(&mut response);
        edns.inspect(|edns| edns.write(&mut response));
        response
    }
}

/// The message in a shape whose header and TTLs can change, unless that is too long. One that does
/// not parse is relayed as it is, and no cache takes it. Mending its end can make it parse.
#[inline]
fn regular(mut wire: Vec<u8>, parser: &mut Parser) -> Option<Vec<u8>> {
    match parser.parse_prefix(&wire) {
        Ok(message) if message.is_regular() => wire.truncate(message.as_bytes().len()),
        Ok(message) => return message.to_regular().ok(),
        Err(_) => {}
    }
    Some(wire)
}

/// Other codes are answers, such as YXDOMAIN for a DNAME whose result is too long.
fn is_error(code: u8) -> bool {
    matches!(code, rcode::FORMERR | rcode::SERVFAIL | rcode::NOTIMP | rcode::REFUSED)
}

/// Whether a server that was asked to recurse only names other servers.
fn is_referral(response: &Outline<'_>) -> bool {
    let has = |rtype| response.authorities().any(|record| record.rtype == rtype);
    let Header { flags, records: [answers, ..], .. } = response.header;
    flags.rcode() == rcode::NOERROR && answers == 0 && has(rtype::NS) && !has(rtype::SOA)
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::Name;

    use super::*;

    #[test]
    fn a_mended_reply_has_no_name_that_its_header_spells() {
        // The owner points at a zero in the flags, and the additional record is missing.
        let header = [0, 7, 0x80, 0, 0, 1, 0, 1, 0, 0, 0, 1];
        let answer = [0xC0, 3, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 1];
        let wire = [&header[..], &[0, 0, 1, 0, 1], &answer].concat();
        let request =
            Request { key: Key::new(Name::ROOT, rtype::A), recurse: true, has_edns: true };
        let mut parser = Parser::new();
        let Verdict::Damaged(Response::Answer(mended)) = request.judge(7, wire, &mut parser) else {
            panic!("the answer is whole");
        };
        assert!(parser.parse(&mended).unwrap().is_regular());
    }
}
