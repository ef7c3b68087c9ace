//! The frames that a client sends.

use std::num::NonZeroU32;

use crate::frame::{self, Body, Frame, FrameError};
use crate::{Generation, Key, Purge, VERSION};

const HELLO: u8 = 0x01;
const PING: u8 = 0x02;
const GET: u8 = 0x03;
const PUT: u8 = 0x04;
const DELETE: u8 = 0x05;
const RELEASE: u8 = 0x06;
const STATS: u8 = 0x07;
const PURGE: u8 = 0x08;
const EXPORT: u8 = 0x09;
const SNAPSHOT: u8 = 0x0A;

const MAGIC: &[u8] = b"pith";
const ALLOW_STALE: u8 = 1;
const WANT_LEASE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A plain tag is quicker to test than one hidden in the key.
#[repr(u8)]
pub enum Request<'a> {
    Hello(Hello<'a>),
    Ping,
    Get {
        key: Key<'a>,
        options: GetOptions,
    },
    /// `generation` is that of the miss which led to `message` being fetched.
    Put {
        key: Key<'a>,
        generation: Generation,
        message: &'a [u8],
    },
    Delete {
        key: Key<'a>,
    },
    /// Ends a lease without storing an answer.
    Release {
        key: Key<'a>,
        lease: LeaseId,
        reason: Release,
    },
    Stats,
    Purge(Purge<'a>),
    /// Asks for some of a namespace's fresh entries. The first request has cursor 0.
    Export {
        namespace: u32,
        cursor: u64,
    },
    Snapshot,
}

/// A connection's first request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hello<'a> {
    /// The shard whose core should serve the connection, modulo the node's shard count.
    pub shard: u16,
    pub token: &'a [u8],
}

/// Leaves the token out, so that it cannot reach a log.
impl std::fmt::Debug for Hello<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hello").field("shard", &self.shard).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GetOptions {
    /// Return an expired entry, marked stale, if one is still held.
    pub allow_stale: bool,
    /// Say who should resolve the question, when someone should.
    pub want_lease: bool,
}

/// Tells one lease on a key from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeaseId(pub NonZeroU32);

/// Why a lease's holder has nothing to store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// It did not try, so another caller takes over.
    Abandoned,
    /// Resolution failed, so further attempts are held back for a while (RFC 9520).
    Failed,
    /// The answer cannot be shared, so every caller resolves for itself.
    Uncacheable,
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub fn read(frame: &Frame<'a>) -> Result<Self, FrameError> {
        Self::read_with(frame, |request| request)
    }

    /// Hands the request to `take`. A get or a put then goes straight to where that keeps it,
    /// whereas copying a returned one stalls the CPU.
    #[inline(always)]
    pub fn read_with<T>(frame: &Frame<'a>, take: impl FnOnce(Self) -> T) -> Result<T, FrameError> {
        let mut body = Body(frame.body);
        match frame.opcode {
            GET => {
                let flags = body.flags("get options", ALLOW_STALE | WANT_LEASE)?;
                let options = GetOptions {
                    allow_stale: flags & ALLOW_STALE != 0,
                    want_lease: flags & WANT_LEASE != 0,
                };
                let key = Key::read(&mut body)?;
                body.finish(())?;
                Ok(take(Self::Get { key, options }))
            }
            PUT => {
                let generation = Generation(body.u64()?);
                let key = Key::read(&mut body)?;
                Ok(take(Self::Put { generation, key, message: body.0 }))
            }
            opcode => Self::read_rare(opcode, Body(frame.body)).map(take),
        }
    }

    fn read_rare(opcode: u8, mut whole: Body<'a>) -> Result<Self, FrameError> {
        let body = &mut whole;
        let request = match opcode {
            HELLO => {
                if body.take(MAGIC.len())? != MAGIC {
                    return Err(FrameError::BadMagic);
                }
                match body.u8()? {
                    VERSION => Self::Hello(Hello { shard: body.u16()?, token: body.rest() }),
                    version => return Err(FrameError::UnsupportedVersion { version }),
                }
            }
            PING => Self::Ping,
            DELETE => Self::Delete { key: Key::read(body)? },
            RELEASE => {
                let lease = LeaseId::read(body)?;
                let reasons = [Release::Abandoned, Release::Failed, Release::Uncacheable];
                let reason = body.choice("release reason", 0, &reasons)?;
                Self::Release { lease, reason, key: Key::read(body)? }
            }
            STATS => Self::Stats,
            PURGE => Self::Purge(Purge::read(body)?),
            EXPORT => Self::Export { namespace: body.u32()?, cursor: body.u64()? },
            SNAPSHOT => Self::Snapshot,
            opcode => return Err(FrameError::UnknownOpcode { opcode }),
        };
        whole.finish(request)
    }

    /// Appends the request as a frame.
    #[inline]
    pub fn write(&self, id: u32, out: &mut Vec<u8>) {
        frame::write(id, out, |out| match *self {
            Self::Hello(Hello { shard, token }) => {
                out.extend_from_slice(MAGIC);
                out.push(VERSION);
                out.extend(shard.to_be_bytes());
                out.extend_from_slice(token);
                HELLO
            }
            Self::Ping => PING,
            Self::Get { ref key, options } => {
                out.push(
                    (u8::from(options.allow_stale) * ALLOW_STALE)
                        | (u8::from(options.want_lease) * WANT_LEASE),
                );
                key.write(out);
                GET
            }
            Self::Put { ref key, generation, message } => {
                out.extend(generation.0.to_be_bytes());
                key.write(out);
                out.extend_from_slice(message);
                PUT
            }
            Self::Delete { ref key } => {
                key.write(out);
                DELETE
            }
            Self::Release { ref key, lease, reason } => {
                out.extend(lease.0.get().to_be_bytes());
                out.push(reason as u8);
                key.write(out);
                RELEASE
            }
            Self::Stats => STATS,
            Self::Purge(purge) => {
                purge.write(out);
                PURGE
            }
            Self::Export { namespace, cursor } => {
                out.extend(namespace.to_be_bytes());
                out.extend(cursor.to_be_bytes());
                EXPORT
            }
            Self::Snapshot => SNAPSHOT,
        });
    }

    /// The key that routes the request, if it concerns one entry.
    #[inline]
    pub fn key(&self) -> Option<&Key<'a>> {
        match self {
            Self::Get { key, .. }
            | Self::Put { key, .. }
            | Self::Delete { key }
            | Self::Release { key, .. } => Some(key),
            _ => None,
        }
    }
}

impl LeaseId {
    pub(crate) fn read(body: &mut Body<'_>) -> Result<Self, FrameError> {
        NonZeroU32::new(body.u32()?)
            .map(Self)
            .ok_or(FrameError::BadField { field: "lease", value: 0 })
    }
}
