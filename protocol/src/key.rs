//! What an answer is stored and looked up under.

use crate::dns::{Flags, Header, Message, Name, NameBuf, Parser, Question};
use crate::frame::{Body, FrameError};
use crate::{Subnet, SubnetError};

const DNSSEC_OK: u8 = 1;
const CHECKING_DISABLED: u8 = 2;
const HAS_SUBNET: u8 = 4;

/// A question, and everything else about an asker that can change its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    /// Keeps apart the answers of resolvers with different views or filters.
    pub namespace: u32,
    /// The name's letter case is not part of the key, but a hit is spelled as it is here.
    pub question: Question<'a>,
    /// The DO bit.
    pub dnssec_ok: bool,
    /// The CD bit.
    pub checking_disabled: bool,
    /// The source subnet that goes upstream with the query.
    pub subnet: Option<Subnet>,
}

impl<'a> Key<'a> {
    /// A key in namespace 0 and class IN, with DO and CD clear and no subnet.
    #[inline]
    pub fn new(name: Name<'a>, qtype: u16) -> Self {
        Question::new(name, qtype).into()
    }

    /// The key of a query, or of the query that a response answers.
    #[inline]
    pub fn of(message: &Message<'a>, namespace: u32) -> Result<Self, SubnetError> {
        let edns = message.edns();
        Ok(Self {
            namespace,
            question: message.question(),
            dnssec_ok: edns.is_some_and(|edns| edns.dnssec_ok),
            checking_disabled: message.header().flags.has(Flags::CD),
            subnet: edns.map_or(Ok(None), |edns| edns.client_subnet())?.map(|option| option.source),
        })
    }

    /// As [`of`](Self::of), for a message that is about to be stored. Storing checks it anyway, so
    /// it is parsed only if it may have an OPT record.
    #[inline(always)]
    pub fn of_unchecked(wire: &'a [u8], namespace: u32, parser: &mut Parser) -> Option<Self> {
        let Header { flags, records: [.., additional], .. } = Header::read(wire).ok()?;
        let question = Question::read(wire, Header::LEN).ok()?;
        let mut key =
            Self { namespace, checking_disabled: flags.has(Flags::CD), ..question.into() };
        if additional > 0 {
            let parsed = Key::of(&parser.parse(wire).ok()?, namespace).ok()?;
            (key.dnssec_ok, key.subnet) = (parsed.dnssec_ok, parsed.subnet);
        }
        Some(key)
    }

    pub fn to_buf(&self) -> KeyBuf {
        let question = Question { name: Name::ROOT, ..self.question };
        KeyBuf { name: self.question.name.to_buf(), rest: Key { question, ..*self } }
    }

    /// The subnet, unless its length is 0, which counts as none (RFC 7871, section 7.1.2).
    #[inline(always)]
    pub fn source(&self) -> Option<Subnet> {
        self.subnet.filter(|subnet| subnet.prefix() > 0)
    }

    /// Appends the key as frames carry it.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let flags = (u8::from(self.dnssec_ok) * DNSSEC_OK)
            | (u8::from(self.checking_disabled) * CHECKING_DISABLED)
            | (u8::from(self.subnet.is_some()) * HAS_SUBNET);
        let [a, b, c, d] = self.namespace.to_be_bytes();
        out.extend([a, b, c, d, flags]);
        self.question.write(out);
        if let Some(subnet) = self.subnet {
            subnet.write(out);
        }
    }

    #[inline(always)]
    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let namespace = body.u32()?;
        let flags = body.flags("key flags", DNSSEC_OK | CHECKING_DISABLED | HAS_SUBNET)?;
        let question = Question::read(body.0, 0)?;
        body.take(question.wire_len())?;
        let mut subnet = None;
        if flags & HAS_SUBNET != 0 {
            // A copy, so that the body itself can stay in registers.
            let mut rest = body.0;
            subnet = Some(Subnet::read(&mut rest)?);
            body.0 = rest;
        }
        Ok(Self {
            namespace,
            question,
            dnssec_ok: flags & DNSSEC_OK != 0,
            checking_disabled: flags & CHECKING_DISABLED != 0,
            subnet,
        })
    }
}

/// An owned [`Key`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyBuf {
    name: NameBuf,
    rest: Key<'static>,
}

impl KeyBuf {
    pub fn as_key(&self) -> Key<'_> {
        Key { question: Question { name: self.name.as_name(), ..self.rest.question }, ..self.rest }
    }
}

impl<'a> From<Question<'a>> for Key<'a> {
    #[inline]
    fn from(question: Question<'a>) -> Self {
        Self { namespace: 0, question, dnssec_ok: false, checking_disabled: false, subnet: None }
    }
}
