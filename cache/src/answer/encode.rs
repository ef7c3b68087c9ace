//! Checks a response and packs it into the body of an entry.

use std::borrow::Cow;

use pith_protocol::dns::{ClientSubnet, Edns, MAX_MESSAGE, Message, Parser, option};
use pith_protocol::{Key, Refusal};

use super::admission::{self, refuse_if};
use super::audience::Audience;
use super::key::Prepared;
use super::key_fields::{KeyFields, ResponseFields};
use crate::pack::{EntryId, MAX_ENTRIES, Packer, Ticket};

/// An answer that waits in the packer to be stored.
#[derive(Clone, Copy)]
pub struct PackedAnswer {
    pub entry: EntryId,
    /// Its smallest TTL.
    pub lifetime: u32,
}

pub struct Encoder {
    max_ttl: u32,
    /// Of each answer in the packer, by its index there.
    lifetimes: [Lifetime; MAX_ENTRIES],
}

#[derive(Clone, Copy, Default)]
struct Lifetime {
    seconds: u32,
    /// The only time for which it is right, if a signature limits it.
    signed_as_of: Option<u32>,
}

enum PackError {
    Refused(Refusal),
    /// The response may be stored, but only as rewritten here.
    Irregular(Vec<u8>),
}

impl Encoder {
    pub fn new(max_ttl: u32) -> Self {
        Self { max_ttl, lifetimes: [Lifetime::default(); _] }
    }

    /// Packs a response ahead of its turn in a batch. One that fails is tried again in its turn.
    #[inline(never)]
    pub fn pack_ahead<'a>(
        &mut self,
        packer: &mut Packer,
        parser: &mut Parser,
        key: &Key<'_>,
        response: &'a [u8],
        as_of: u32,
    ) -> Option<Ticket<'a>> {
        if !packer.has_room(response.len()) {
            return None;
        }
        let entry = self.draft(packer, parser, key, response, as_of).ok()?;
        Some(packer.ticket(entry, response))
    }

    /// Packs a response whose TTLs count from `as_of`, unless its batch has done so.
    #[inline]
    pub fn pack(
        &mut self,
        packer: &mut Packer,
        parser: &mut Parser,
        prepared: &Prepared<'_>,
        response: &[u8],
        as_of: u32,
    ) -> Result<PackedAnswer, Refusal> {
        let is_timely = |entry: &EntryId| {
            self.lifetimes[entry.index()].signed_as_of.is_none_or(|time| time == as_of)
        };
        let entry = match packer.redeem(prepared.ticket, response).filter(is_timely) {
            Some(entry) => entry,
            None => self.pack_alone(packer, parser, prepared.key, response, as_of)?,
        };
        Ok(PackedAnswer { entry, lifetime: self.lifetimes[entry.index()].seconds })
    }

    #[inline(never)]
    fn pack_alone(
        &mut self,
        packer: &mut Packer,
        parser: &mut Parser,
        key: &Key<'_>,
        response: &[u8],
        as_of: u32,
    ) -> Result<EntryId, Refusal> {
        let mut response = Cow::Borrowed(response);
        loop {
            packer.make_room(response.len());
            response = match (self.draft(packer, parser, key, &response, as_of), &response) {
                (Ok(entry), _) => {
                    packer.finish();
                    return Ok(entry);
                }
                (Err(PackError::Refused(refusal)), _) => return Err(refusal),
                (Err(PackError::Irregular(rewritten)), Cow::Borrowed(_)) => rewritten.into(),
                (Err(PackError::Irregular(_)), Cow::Owned(_)) => return Err(Refusal::Malformed),
            }
        }
    }

    #[inline]
    fn draft(
        &mut self,
        packer: &mut Packer,
        parser: &mut Parser,
        key: &Key<'_>,
        response: &[u8],
        as_of: u32,
    ) -> Result<EntryId, PackError> {
        admission::check_header(response)?;
        packer.load(response);
        let message = parser.parse(response).map_err(|_| Refusal::Malformed)?;
        let admission = admission::admit(&message, key, self.max_ttl, as_of)?;
        if !message.is_regular() {
            return Err(PackError::irregular(message));
        }

        let mut errors = Vec::new();
        let mut records = message.records();
        if let Some(edns) = message.edns() {
            let kept = edns.iter().filter(|&(code, _)| code == option::EXTENDED_ERROR);
            kept.for_each(|(code, value)| option::write(code, value, &mut errors));
            records = &records[..records.len() - 1];
        }
        let len = records.last().map_or(0, |last| last.span().end);
        refuse_if(len + longest_opt(key, &errors) > MAX_MESSAGE, Refusal::TooLarge)?;

        let entry = packer.draft(response.len(), |draft| {
            let fields = ResponseFields::new(message.header().flags, admission.scope);
            match admission.audience {
                Audience::NoSubnet => KeyFields::of(key, &[]).write(fields, &mut draft.out),
                other => KeyFields::of(key, &other.to_bytes()).write(fields, &mut draft.out),
            }
            let excess = |record: &_| admission.ttl(record) - admission.lifetime;
            draft.lowercase_question(message.question().name);
            draft.message(&message, records, excess, &errors);
        });
        self.lifetimes[entry.index()] = Lifetime {
            seconds: admission.lifetime,
            signed_as_of: admission.is_signed.then_some(as_of),
        };
        Ok(entry)
    }
}

impl PackError {
    #[cold]
    fn irregular(message: Message<'_>) -> Self {
        message.to_regular().map_or(Self::Refused(Refusal::TooLarge), Self::Irregular)
    }
}

impl From<Refusal> for PackError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The most that a hit's OPT record can take.
#[inline]
fn longest_opt(key: &Key<'_>, errors: &[u8]) -> usize {
    let options = errors.len() + key.source().map_or(0, |_| ClientSubnet::MAX_OPTION_LEN);
    if options > 0 || key.dnssec_ok { Edns::BARE_LEN + options } else { 0 }
}
