//! The rules of caching: whether a response may be stored, for how long, and for whom.

use pith_protocol::dns::{
    Flags, Header, Message, Question, Record, Section, Signature, rcode, rtype,
};
use pith_protocol::{Key, Refusal};

use super::alias_chain::AliasChain;
use super::audience::Audience;

/// RFC 2308, section 5, advises one to three hours.
const MAX_NEGATIVE_TTL: u32 = 3600;

/// A question of this class is answered by records of any (RFC 1035, section 3.2.5).
const CLASS_ANY: u16 = 255;

pub struct Admission {
    /// The smallest TTL, once clamped.
    pub lifetime: u32,
    pub audience: Audience,
    /// The scope that a hit echoes.
    pub scope: u8,
    /// Whether it has an RRSIG, which makes its TTLs depend on the time.
    pub is_signed: bool,
    /// The most that a TTL may be, by section.
    limits: [u32; 3],
}

impl Admission {
    #[inline]
    pub fn ttl(&self, record: &Record) -> u32 {
        record.ttl.min(self.limits[record.section as usize])
    }
}

/// What the header alone decides. A truncated or failed response need not parse.
#[inline]
pub fn check_header(wire: &[u8]) -> Result<(), Refusal> {
    let Header { flags, questions, .. } = Header::read(wire).map_err(|_| Refusal::Malformed)?;
    refuse_if(!flags.has(Flags::QR) || flags.opcode() != 0, Refusal::NotAnAnswer)?;
    refuse_if(flags.has(Flags::TC), Refusal::Truncated)?;
    refuse_if(!matches!(flags.rcode(), rcode::NOERROR | rcode::NXDOMAIN), Refusal::ResponseCode)?;
    refuse_if(questions != 1, Refusal::NotAnAnswer)
}

/// Judges a response whose TTLs count from `as_of`.
#[inline]
pub fn admit(
    message: &Message<'_>,
    key: &Key<'_>,
    mut max_ttl: u32,
    as_of: u32,
) -> Result<Admission, Refusal> {
    let (flags, Question { qtype, qclass, .. }) = (message.header().flags, key.question);
    refuse_if(message.question() != key.question, Refusal::WrongQuestion)?;
    refuse_if(matches!(qtype, rtype::IXFR | rtype::AXFR), Refusal::ZoneTransfer)?;
    refuse_if(matches!(qtype, rtype::OPT | rtype::TKEY | rtype::TSIG), Refusal::NotAnAnswer)?;
    // Data that was not validated must never reach an asker who wants it validated.
    refuse_if(flags.has(Flags::CD) && !key.checking_disabled, Refusal::WrongFlags)?;
    let (audience, scope) = audience_and_scope(message, key)?;

    let (mut is_answered, mut has_ns, mut is_signed) = (false, false, false);
    let (mut chain, mut negative_ttl, mut smallest) = (AliasChain::new(), None, max_ttl);
    for record in message.records().iter().filter(|record| !record.repeats) {
        match (record.section, record.rtype) {
            (_, rtype::TSIG) => return Err(Refusal::Signed),
            (Section::Answer, rtype) => {
                refuse_if(record.class != qclass && qclass != CLASS_ANY, Refusal::WrongQuestion)?;
                // MAILB, MAILA and ANY are answered by other types.
                is_answered |= rtype == qtype || (253..=rtype::ANY).contains(&qtype);
                chain.add(message, record);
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
        // RFC 4035, section 5.3.3.
        if record.rtype == rtype::RRSIG {
            is_signed = true;
            max_ttl = max_ttl.min(Signature::read(message.data(record)).max_ttl(as_of));
        }
        smallest = smallest.min(record.ttl);
    }
    refuse_if(!chain.holds_all(message), Refusal::WrongQuestion)?;

    let authority_limit = match negative_ttl {
        _ if is_answered && flags.rcode() == rcode::NOERROR => max_ttl,
        Some(ttl) => ttl.min(max_ttl),
        None if has_ns && flags.rcode() == rcode::NOERROR => return Err(Refusal::Referral),
        None => return Err(Refusal::MissingSoa),
    };
    let lifetime = smallest.min(authority_limit);
    refuse_if(lifetime == 0, Refusal::ZeroTtl)?;
    let limits = [max_ttl, authority_limit, max_ttl];
    Ok(Admission { lifetime, audience, scope, is_signed, limits })
}

/// Checks the OPT record against the key, and reads from it whom the answer serves.
#[inline(always)]
fn audience_and_scope(message: &Message<'_>, key: &Key<'_>) -> Result<(Audience, u8), Refusal> {
    let mut echo = None;
    if let Some(edns) = message.edns() {
        refuse_if(edns.extended_rcode != 0, Refusal::ResponseCode)?;
        refuse_if(edns.dnssec_ok != key.dnssec_ok, Refusal::WrongFlags)?;
        echo = edns.client_subnet().map_err(|_| Refusal::Malformed)?;
    }
    match (key.source(), echo) {
        (None, None) => Ok((Audience::NoSubnet, 0)),
        (None, Some(echo)) if echo.source.prefix() == 0 => Ok((Audience::NoSubnet, 0)),
        // Some resolvers tailor the answer and still leave the option out.
        (Some(source), None) => Ok((Audience::Exactly(source), source.prefix())),
        (Some(source), Some(echo)) if echo.source == source => Ok(match echo.scope {
            scope if scope <= source.prefix() => (Audience::Within(source.truncate(scope)), scope),
            scope => (Audience::Exactly(source), scope),
        }),
        _ => Err(Refusal::WrongSubnet),
    }
}

/// Whether a refused response still shows that the stored one is out of date.
pub fn outdates_stored_answer(refusal: Refusal) -> bool {
    matches!(refusal, Refusal::ZeroTtl | Refusal::MissingSoa)
}

#[inline]
pub fn refuse_if(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Err(refusal) } else { Ok(()) }
}
