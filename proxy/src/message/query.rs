//! Reads what an asker sent, and turns away what is not an ordinary query.

use pith_protocol::dns::{
    DnsError, Edns, Flags, Header, MAX_MESSAGE, Message, Name, Parser, Question, rcode, rtype,
};
use pith_protocol::{Key, Subnet};

use super::outline::Outline;

const QUERY: u8 = 0;
const NOTIFY: u8 = 4;
const UPDATE: u8 = 5;
const OPCODE: u16 = 0x7800;
/// RFC 6891, section 9. Its upper bits go in the OPT record.
const BADVERS: u8 = 16;
/// What every asker can take (RFC 1035, section 2.3.4).
const PLAIN_UDP_SIZE: u16 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// A query that deserves an answer.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// What goes to the caches and upstream. As read, it has namespace 0 and the asker's subnet.
    pub key: Key<'a>,
    /// The subnet that the asker sent, which its reply echoes.
    pub(crate) own_subnet: Option<Subnet>,
    pub(crate) id: u16,
    pub(crate) flags: Flags,
    pub(crate) has_edns: bool,
    /// The longest reply that the asker may be sent.
    pub limit: usize,
}

/// A message that gets an error, or no reply at all.
#[derive(Clone, Copy, Debug)]
pub struct Rejection<'a> {
    /// `None` for what must not be answered.
    header: Option<Header>,
    rcode: u8,
    question: Option<Question<'a>>,
    /// The DO bit, if the reply needs an OPT record.
    dnssec_ok: Option<bool>,
}

impl<'a> Query<'a> {
    #[inline]
    pub fn read(
        wire: &'a [u8],
        transport: Transport,
        parser: &mut Parser,
    ) -> Result<Self, Rejection<'a>> {
        // Answering a response could start an endless exchange.
        let Some(header) = Header::read(wire).ok().filter(|header| !header.flags.has(Flags::QR))
        else {
            return Err(Rejection { header: None, rcode: 0, question: None, dnssec_ok: None });
        };
        let question = Question::read(wire, Header::LEN).ok().filter(|_| header.questions == 1);
        let message = parser.parse(wire);
        let edns = match &message {
            Ok(message) => message.edns(),
            Err(_) => Outline::read(wire).and_then(|outline| outline.edns),
        };
        let has_bad_opt = matches!(message, Err(DnsError::BadOpt { .. }));
        let dnssec_ok = edns.map(|edns| edns.dnssec_ok).or(has_bad_opt.then_some(false));
        let reject = |rcode| Rejection { header: Some(header), rcode, question, dnssec_ok };

        let (message, question) = match (header.flags.opcode(), message, question) {
            _ if edns.is_some_and(|edns| edns.version > 0) => return Err(reject(BADVERS)),
            (QUERY, Ok(message), Some(question)) => (message, question),
            (QUERY, ..) => return Err(reject(rcode::FORMERR)),
            (NOTIFY | UPDATE, ..) => return Err(reject(rcode::REFUSED)),
            _ => return Err(reject(rcode::NOTIMP)),
        };
        check(&message).map_err(reject)?;
        let subnet = match edns.map_or(Ok(None), |edns| edns.client_subnet()) {
            Ok(None) => None,
            Ok(Some(option)) if option.scope == 0 => Some(option.source),
            _ => return Err(reject(rcode::FORMERR)),
        };
        let key = Key {
            dnssec_ok: dnssec_ok == Some(true),
            checking_disabled: header.flags.has(Flags::CD),
            subnet,
            ..question.into()
        };
        let offered = edns.map_or(0, |edns| edns.udp_size);
        let limit = match transport {
            Transport::Udp => offered.clamp(PLAIN_UDP_SIZE, Edns::SAFE_UDP_SIZE).into(),
            Transport::Tcp => MAX_MESSAGE,
        };
        let Header { id, flags, .. } = header;
        Ok(Self { key, own_subnet: subnet, id, flags, has_edns: edns.is_some(), limit })
    }

    /// The same query with its name held elsewhere.
    pub(crate) fn with_name<'b>(&self, name: Name<'b>) -> Query<'b> {
        let Self { key, own_subnet, id, flags, has_edns, limit } = *self;
        let key = Key { question: Question { name, ..key.question }, ..key };
        Query { key, own_subnet, id, flags, has_edns, limit }
    }

    pub(crate) fn reject(&self, rcode: u8) -> Rejection<'a> {
        Rejection {
            header: Some(Header { id: self.id, flags: self.flags, ..Header::default() }),
            rcode,
            question: Some(self.key.question),
            dnssec_ok: self.has_edns.then_some(self.key.dnssec_ok),
        }
    }
}

/// The response code for a well-formed query that is not passed on.
#[inline]
fn check(message: &Message<'_>) -> Result<(), u8> {
    let is_signed =
        message.records().iter().any(|record| matches!(record.rtype, rtype::TSIG | rtype::SIG));
    match (message.question().qtype, message.header().records) {
        // Upstream would take the proxy's address, or the lack of a signature, for the asker's.
        (rtype::AXFR | rtype::IXFR | rtype::TKEY, _) => Err(rcode::REFUSED),
        _ if is_signed => Err(rcode::REFUSED),
        (rtype::OPT | rtype::TSIG, _) => Err(rcode::FORMERR),
        (_, [0, 0, _]) => Ok(()),
        _ => Err(rcode::FORMERR),
    }
}

impl Rejection<'_> {
    /// Appends the reply, which is never longer than the message, or nothing if none is due.
    pub fn write(&self, out: &mut Vec<u8>) {
        let Some(Header { id, flags, .. }) = self.header else { return };
        let echoed = Flags(flags.0 & (OPCODE | Flags::RD.0 | Flags::CD.0));
        let header = Header {
            id,
            flags: (echoed | Flags::QR | Flags::RA).with_rcode(self.rcode),
            questions: self.question.is_some().into(),
            records: [0, 0, self.dnssec_ok.is_some().into()],
        };
        out.extend(header.to_bytes());
        self.question.inspect(|question| question.write(out));
        if let Some(dnssec_ok) = self.dnssec_ok {
            Edns { extended_rcode: self.rcode >> 4, ..Edns::new(dnssec_ok, &[]) }.write(out);
        }
    }
}
