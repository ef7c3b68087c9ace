//! The frames that a server sends.

use std::borrow::Cow;

use crate::frame::{self, Body, Frame, FrameError};
use crate::{
    Generation, LeaseId, ListPage, NodeInfo, PurgePage, Purged, Refusal, SamplePage, Stats, Value,
};

const WELCOME: u8 = 0x81;
const DONE: u8 = 0x82;
const HIT: u8 = 0x83;
const LOOKUP: u8 = 0x84;
const WAKE: u8 = 0x85;
const REFUSED: u8 = 0x86;
const DELETED: u8 = 0x87;
const STATS: u8 = 0x88;
const PURGED: u8 = 0x89;
const ENTRIES: u8 = 0x8A;
const NODE: u8 = 0x8B;
const PURGES: u8 = 0x8C;
const VALUE: u8 = 0x8D;
const LISTED: u8 = 0x8E;
const SAMPLES: u8 = 0x8F;
const ERROR: u8 = 0xFF;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    Welcome {
        shards: u16,
        shard: u16,
    },
    /// Answers a ping, a release, a snapshot, a purge that is not waited for, or any store.
    Done,
    Lookup(Lookup<&'a [u8]>),
    /// A second reply to a get that was advised to wait: the lease has ended, so look again.
    Wake,
    Refused(Refusal),
    Deleted {
        existed: bool,
    },
    Stats(Box<Stats>),
    Purged(Purged),
    /// Part of an export, as a message file. A cursor of 0 ends the export.
    Entries {
        cursor: u64,
        messages: &'a [u8],
    },
    Node(NodeInfo<&'a str>),
    Purges(PurgePage<'a>),
    /// A Redis entry, or `None` if there is none.
    Value(Option<Value<&'a [u8]>>),
    Listed(ListPage<'a>),
    Samples(SamplePage<'a>),
    Error {
        code: ErrorCode,
        text: Cow<'a, str>,
    },
}

/// What a get found. `M` holds a message's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup<M> {
    /// A whole DNS response, with id 0.
    pub answer: Option<M>,
    /// Whether `answer` has expired.
    pub stale: bool,
    pub advice: Advice,
    /// To send back with the put that this lookup leads to. A plain fresh hit has [`Generation::ANY`].
    pub generation: Generation,
}

/// What a caller that asked for a lease should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Nothing: use the answer, if there is one.
    None,
    /// Resolve for the whole fleet, then put the answer or release the lease.
    Resolve(LeaseId),
    /// Another caller is resolving. [`Reply::Wake`] follows.
    Wait,
    /// Resolution has just failed, so do not try yet.
    HoldOff,
    /// Resolve without a lease.
    ResolveAlone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    /// The request's fields are wrong. The connection goes on.
    BadRequest = 1,
    /// The connection goes on.
    UnknownOpcode,
    /// The request was understood but could not be carried out. The connection goes on.
    Failed,
    /// The length prefix is out of range. The connection closes, as for all codes below.
    BadFraming,
    BadHandshake,
    UnsupportedVersion,
    Unauthorized,
    /// The server has no room for the connection.
    Overloaded,
}

impl ErrorCode {
    const ALL: [Self; 8] = [
        Self::BadRequest,
        Self::UnknownOpcode,
        Self::Failed,
        Self::BadFraming,
        Self::BadHandshake,
        Self::UnsupportedVersion,
        Self::Unauthorized,
        Self::Overloaded,
    ];
}

impl<M> Lookup<M> {
    #[inline]
    pub fn hit(answer: M) -> Self {
        Self {
            answer: Some(answer),
            stale: false,
            advice: Advice::None,
            generation: Generation::ANY,
        }
    }

    #[inline]
    pub fn miss(generation: Generation) -> Self {
        Self { answer: None, stale: false, advice: Advice::None, generation }
    }

    /// The same lookup with its message held another way.
    #[inline]
    pub fn map<N>(self, convert: impl FnOnce(M) -> N) -> Lookup<N> {
        let Self { answer, stale, advice, generation } = self;
        Lookup { answer: answer.map(convert), stale, advice, generation }
    }
}

impl<'a> Lookup<&'a [u8]> {
    #[inline]
    fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let generation = Generation(body.u64()?);
        let stale = body.flags("stale", 1)? != 0;
        let advice = match body.u8()? {
            0 => Advice::None,
            1 => Advice::Resolve(LeaseId::read(body)?),
            2 => Advice::Wait,
            3 => Advice::HoldOff,
            4 => Advice::ResolveAlone,
            value => return Err(FrameError::BadField { field: "advice", value }),
        };
        let answer = Some(body.rest()).filter(|answer| !answer.is_empty());
        Ok(Self { answer, stale, advice, generation })
    }

    /// Appends the lookup as a frame, as [`Reply::Lookup`] would.
    #[inline(always)]
    pub fn write(&self, id: u32, out: &mut Vec<u8>) {
        frame::write(id, out, |out| self.write_body(out));
    }

    #[inline(always)]
    fn write_body(&self, out: &mut Vec<u8>) -> u8 {
        if let Self {
            answer: Some(answer),
            stale: false,
            advice: Advice::None,
            generation: Generation::ANY,
        } = self
        {
            out.extend_from_slice(answer);
            return HIT;
        }
        out.extend(self.generation.0.to_be_bytes());
        out.push(self.stale.into());
        match self.advice {
            Advice::None => out.push(0),
            Advice::Resolve(lease) => {
                out.push(1);
                out.extend(lease.0.get().to_be_bytes());
            }
            Advice::Wait => out.push(2),
            Advice::HoldOff => out.push(3),
            Advice::ResolveAlone => out.push(4),
        }
        out.extend_from_slice(self.answer.unwrap_or_default());
        LOOKUP
    }
}

impl<'a> Reply<'a> {
    pub fn error(code: ErrorCode, text: impl ToString) -> Self {
        Self::Error { code, text: text.to_string().into() }
    }

    #[inline(always)]
    pub fn read(frame: &Frame<'a>) -> Result<Self, FrameError> {
        match frame.opcode {
            HIT => Ok(Self::Lookup(Lookup::hit(frame.body))),
            DONE => Body(frame.body).finish(Self::Done),
            _ => Self::read_other(frame),
        }
    }

    fn read_other(frame: &Frame<'a>) -> Result<Self, FrameError> {
        let mut body = Body(frame.body);
        let reply = match frame.opcode {
            LOOKUP => Self::Lookup(Lookup::read(&mut body)?),
            WELCOME => Self::Welcome { shards: body.u16()?, shard: body.u16()? },
            WAKE => Self::Wake,
            REFUSED => Self::Refused(body.choice("refusal", 1, &Refusal::ALL)?),
            DELETED => Self::Deleted { existed: body.flags("existed", 1)? != 0 },
            STATS => Self::Stats(Box::new(Stats::read(body.rest())?)),
            PURGED => Self::Purged(Purged { removed: body.u64()?, opaque: body.u64()? }),
            ENTRIES => Self::Entries { cursor: body.u64()?, messages: body.rest() },
            NODE => Self::Node(NodeInfo::read(&mut body)?),
            PURGES => Self::Purges(PurgePage::read(&mut body)?),
            VALUE => Self::Value(Value::read(&mut body)?),
            LISTED => Self::Listed(ListPage::read(&mut body)?),
            SAMPLES => Self::Samples(SamplePage::read(&mut body)?),
            ERROR => Self::Error {
                code: body.choice("error code", 1, &ErrorCode::ALL)?,
                text: String::from_utf8_lossy(body.rest()),
            },
            opcode => return Err(FrameError::UnknownOpcode { opcode }),
        };
        body.finish(reply)
    }

    /// Appends the reply as a frame.
    #[inline]
    pub fn write(&self, id: u32, out: &mut Vec<u8>) {
        frame::write(id, out, |out| match self {
            Self::Welcome { shards, shard } => {
                out.extend(shards.to_be_bytes());
                out.extend(shard.to_be_bytes());
                WELCOME
            }
            Self::Done => DONE,
            Self::Lookup(lookup) => lookup.write_body(out),
            Self::Wake => WAKE,
            Self::Refused(refusal) => {
                out.push(*refusal as u8);
                REFUSED
            }
            Self::Deleted { existed } => {
                out.push((*existed).into());
                DELETED
            }
            Self::Stats(stats) => {
                stats.write(out);
                STATS
            }
            Self::Purged(Purged { removed, opaque }) => {
                out.extend(removed.to_be_bytes());
                out.extend(opaque.to_be_bytes());
                PURGED
            }
            Self::Entries { cursor, messages } => {
                out.extend(cursor.to_be_bytes());
                out.extend_from_slice(messages);
                ENTRIES
            }
            Self::Node(info) => {
                info.write(out);
                NODE
            }
            Self::Purges(page) => {
                page.write(out);
                PURGES
            }
            Self::Value(value) => {
                value.inspect(|value| value.write(out));
                VALUE
            }
            Self::Listed(page) => {
                page.write(out);
                LISTED
            }
            Self::Samples(page) => {
                page.write(out);
                SAMPLES
            }
            Self::Error { code, text } => {
                out.push(*code as u8);
                out.extend_from_slice(text.as_bytes());
                ERROR
            }
        });
    }
}
