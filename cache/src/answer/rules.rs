//! Decides whether a response may be stored, for how long, and for whom.

use pith_protocol::dns::{Flags, Header, Message, Record, Section, rcode, rtype};
use pith_protocol::{Key, Refusal};

use super::Audience;

/// RFC 2308, section 5, advises one to three hours.
const MAX_NEGATIVE_TTL: u32 = 3600;

/// By an entry's mark: the least lifetime, and how long before its end a refresh is due.
const REFRESH: [(u32, u32); 4] = [(0, 0), (8, 2), (64, 8), (256, 32)];

pub struct Admission {
    /// The smallest TTL, once clamped.
    pub lifetime: u32,
    pub audience: Audience,
    /// The most that a TTL may be, by section.
    limits: [u32; 3],
}

impl Admission {
    #[inline(always)]
    pub fn ttl(&self, record: &Record) -> u32 {
        record.ttl.min(self.limits[record.section as usize])
    }
}

/// What the header alone decides. A truncated or failed response need not parse.
#[inline(always)]
pub fn check_header(wire: &[u8]) -> Result<(), Refusal> {
    let Header { flags, questions, .. } = Header::read(wire).map_err(|_| Refusal::Malformed)?;
    refuse_if(!flags.has(Flags::QR) || flags.opcode() != 0, Refusal::NotAnAnswer)?;
    refuse_if(flags.has(Flags::TC), Refusal::Truncated)?;
    refuse_if(!matches!(flags.rcode(), rcode::NOERROR | rcode::NXDOMAIN), Refusal::ResponseCode)?;
    refuse_if(questions != 1, Refusal::NotAnAnswer)
}

#[inline(always)]
pub fn admit(message: &Message<'_>, key: &Key<'_>, max_ttl: u32) -> Result<Admission, Refusal> {
    let (flags, qtype) = (message.header().flags, key.question.qtype);
    refuse_if(message.question() != key.question, Refusal::WrongQuestion)?;
    refuse_if(matches!(qtype, rtype::IXFR | rtype::AXFR), Refusal::ZoneTransfer)?;
    refuse_if(matches!(qtype, rtype::OPT | rtype::TKEY | rtype::TSIG), Refusal::NotAnAnswer)?;
    // Data that was not validated must never reach an asker who wants it validated.
    refuse_if(flags.has(Flags::CD) && !key.checking_disabled, Refusal::WrongFlags)?;
    let audience = audience(message, key)?;

    let (mut is_answered, mut has_ns, mut negative_ttl, mut smallest) =
        (false, false, None, max_ttl);
    for record in message.records() {
        match (record.section, record.rtype) {
            (_, rtype::TSIG) => return Err(Refusal::Signed),
            // MAILB, MAILA and ANY are answered by other types.
            (Section::Answer, rtype) => {
                is_answered |= rtype == qtype || (253..=rtype::ANY).contains(&qtype)
            }
            (_, rtype::OPT) => continue,
            (Section::Authority, rtype::NS) => has_ns = true,
            (Section::Authority, rtype::SOA) => {
                let minimum =
                    message.data(record).last_chunk().copied().map_or(0, u32::from_be_bytes);
                negative_ttl =
                    Some(record.ttl.min(minimum).min(negative_ttl.unwrap_or(MAX_NEGATIVE_TTL)));
            }
            (Section::Additional, rtype::SIG) if message.data(record).starts_with(&[0, 0]) => {
                return Err(Refusal::Signed);
            }
            _ => {}
        }
        smallest = smallest.min(record.ttl);
    }

    let authority_limit = match negative_ttl {
        _ if is_answered && flags.rcode() == rcode::NOERROR => max_ttl,
        Some(ttl) => ttl.min(max_ttl),
        None if has_ns && flags.rcode() == rcode::NOERROR => return Err(Refusal::Referral),
        None => return Err(Refusal::MissingSoa),
    };
    let lifetime = smallest.min(authority_limit);
    refuse_if(lifetime == 0, Refusal::ZeroTtl)?;
    Ok(Admission { lifetime, audience, limits: [max_ttl, authority_limit, max_ttl] })
}

/// Checks the OPT record against the key, and reads the scope from it.
#[inline(always)]
fn audience(message: &Message<'_>, key: &Key<'_>) -> Result<Audience, Refusal> {
    let mut echo = None;
    if let Some(edns) = message.edns() {
        refuse_if(edns.extended_rcode != 0, Refusal::ResponseCode)?;
        refuse_if(edns.dnssec_ok != key.dnssec_ok, Refusal::WrongFlags)?;
        echo = edns.client_subnet().map_err(|_| Refusal::Malformed)?;
    }
    match (key.source(), echo) {
        (None, None) => Ok(Audience::Plain),
        (None, Some(echo)) if echo.source.prefix() == 0 => Ok(Audience::Plain),
        // An upstream that ignores the option gives everyone the same answer.
        (Some(_), None) => Ok(Audience::Everyone),
        (Some(source), Some(echo)) if echo.source == source => Ok(match echo.scope {
            0 => Audience::Everyone,
            scope if scope <= source.prefix() => Audience::Within(source.truncate(scope)),
            scope => Audience::Only { source, scope },
        }),
        _ => Err(Refusal::WrongSubnet),
    }
}

/// Whether a refused response still shows that the stored one is out of date.
pub fn supersedes(refusal: Refusal) -> bool {
    matches!(refusal, Refusal::ZeroTtl | Refusal::MissingSoa)
}

#[inline(always)]
pub fn refresh_mark(lifetime: u32) -> u8 {
    REFRESH[1..].iter().map(|&(least, _)| u8::from(lifetime >= least)).sum()
}

#[inline(always)]
pub fn refresh_window(mark: u8) -> u32 {
    REFRESH[usize::from(mark & 3)].1
}

#[inline(always)]
pub fn refuse_if(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Err(refusal) } else { Ok(()) }
}
