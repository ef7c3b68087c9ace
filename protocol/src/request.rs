//! The frames that a client sends.

use std::num::NonZeroU32;

use crate::frame::{self, Body, Frame, FrameError};
use crate::{Generation, Key, Purge, PurgeRecord, RedisKey, VERSION};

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
const DESCRIBE: u8 = 0x0B;
const STORE: u8 = 0x0C;
const GET_COPY: u8 = 0x0D;
const APPLY_PURGE: u8 = 0x0E;
const FOLLOW_PURGES: u8 = 0x0F;
const GET_VALUE: u8 = 0x10;
const SET_VALUE: u8 = 0x11;
const DELETE_VALUE: u8 = 0x12;
const LIST: u8 = 0x13;
const WATCH: u8 = 0x14;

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
    Describe,
    /// A put whose TTLs count from `as_of` on the node's clock, however late it arrives.
    Store {
        key: Key<'a>,
        generation: Generation,
        as_of: u32,
        message: &'a [u8],
    },
    /// A get at a name's second home. It accepts a stale answer, takes no lease and counts as
    /// neither a hit nor a miss, but the entry counts as used.
    GetCopy {
        key: Key<'a>,
    },
    /// With `wait`, the reply comes once the purge is on disk and its entries are removed.
    ApplyPurge {
        record: PurgeRecord<'a>,
        wait: bool,
    },
    /// Asks for the log's records after a generation. If there are none, the reply waits for one.
    FollowPurges {
        after: Generation,
    },
    /// `is_copy` makes it count as [`GetCopy`](Self::GetCopy) does.
    GetValue {
        key: RedisKey<'a>,
        is_copy: bool,
    },
    /// `expires_at` is on the node's clock.
    SetValue {
        key: RedisKey<'a>,
        generation: Generation,
        expires_at: Option<NonZeroU32>,
        value: &'a [u8],
    },
    DeleteValue {
        key: RedisKey<'a>,
    },
    /// Asks for some of the entries that a purge would remove. The first request has cursor 0.
    List {
        target: Purge<'a>,
        cursor: u64,
    },
    /// Asks for the samples of lookups after `cursor`, and keeps the node taking them for a few
    /// seconds. The first request has cursor 0.
    Watch {
        cursor: u64,
    },
}

/// A connection's first request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hello<'a> {
    /// The shard whose core should serve the connection, modulo the node's shard count.
    pub shard: u16,
    pub token: &'a [u8],
}

impl Hello<'_> {
    /// Asking for this shard also asks for one of the places that a full node keeps for operators.
    pub const OPERATOR_SHARD: u16 = u16::MAX;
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
            STORE => {
                let (generation, as_of) = (Generation(body.u64()?), body.u32()?);
                let key = Key::read(&mut body)?;
                Ok(take(Self::Store { key, generation, as_of, message: body.0 }))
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
            DESCRIBE => Self::Describe,
            GET_COPY => Self::GetCopy { key: Key::read(body)? },
            APPLY_PURGE => {
                let wait = body.flags("wait", 1)? != 0;
                Self::ApplyPurge { wait, record: PurgeRecord::new(body.rest())? }
            }
            FOLLOW_PURGES => Self::FollowPurges { after: Generation(body.u64()?) },
            GET_VALUE => {
                let is_copy = body.flags("copy", 1)? != 0;
                Self::GetValue { is_copy, key: RedisKey::read(body)? }
            }
            SET_VALUE => {
                let (generation, expires_at) =
                    (Generation(body.u64()?), NonZeroU32::new(body.u32()?));
                let key = RedisKey::read(body)?;
                Self::SetValue { key, generation, expires_at, value: body.rest() }
            }
            DELETE_VALUE => Self::DeleteValue { key: RedisKey::read(body)? },
            LIST => Self::List { cursor: body.u64()?, target: Purge::read(body)? },
            WATCH => Self::Watch { cursor: body.u64()? },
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
            Self::Describe => DESCRIBE,
            Self::Store { ref key, generation, as_of, message } => {
                out.extend(generation.0.to_be_bytes());
                out.extend(as_of.to_be_bytes());
                key.write(out);
                out.extend_from_slice(message);
                STORE
            }
            Self::GetCopy { ref key } => {
                key.write(out);
                GET_COPY
            }
            Self::ApplyPurge { record, wait } => {
                out.push(wait.into());
                out.extend_from_slice(record.as_bytes());
                APPLY_PURGE
            }
            Self::FollowPurges { after } => {
                out.extend(after.0.to_be_bytes());
                FOLLOW_PURGES
            }
            Self::GetValue { key, is_copy } => {
                out.push(is_copy.into());
                key.write(out);
                GET_VALUE
            }
            Self::SetValue { key, generation, expires_at, value } => {
                out.extend(generation.0.to_be_bytes());
                out.extend(expires_at.map_or(0, NonZeroU32::get).to_be_bytes());
                key.write(out);
                out.extend_from_slice(value);
                SET_VALUE
            }
            Self::DeleteValue { key } => {
                key.write(out);
                DELETE_VALUE
            }
            Self::List { target, cursor } => {
                out.extend(cursor.to_be_bytes());
                target.write(out);
                LIST
            }
            Self::Watch { cursor } => {
                out.extend(cursor.to_be_bytes());
                WATCH
            }
        });
    }

    /// The key that routes the request, if it concerns one answer.
    #[inline]
    pub fn key(&self) -> Option<&Key<'a>> {
        match self {
            Self::Get { key, .. }
            | Self::Put { key, .. }
            | Self::Store { key, .. }
            | Self::GetCopy { key }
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
