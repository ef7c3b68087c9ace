//! The two kinds of entry, and the requests that reach each.

use std::borrow::Cow;
use std::num::NonZeroU32;

use bytes::Bytes;
use pith_protocol::dns::{Builder, Edns, MAX_MESSAGE, Message, Parser, rtype};
use pith_protocol::route::Route;
use pith_protocol::{Generation, Key, KeyBuf, RedisKey, Refusal, Reply, Request};

use crate::address::NodeAddress;
use crate::connection::Received;
use crate::error::Error;

/// What an entry is stored under.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Answer(&'a Key<'a>),
    Value(RedisKey<'a>),
}

pub enum SubjectBuf {
    Answer(Box<KeyBuf>),
    Value { database: u8, key: Box<[u8]> },
}

/// What a node holds for a subject.
#[derive(Clone)]
pub struct Held {
    pub bytes: Bytes,
    pub is_stale: bool,
    /// Of a Redis entry that expires. An answer has its TTLs.
    pub seconds_left: Option<u32>,
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn route(self) -> Route {
        match self {
            Self::Answer(key) => Route::of(key.question.name),
            Self::Value(key) => Route::of_redis_key(key.bytes),
        }
    }

    pub fn get_copy(self) -> Request<'a> {
        match self {
            Self::Answer(&key) => Request::GetCopy { key },
            Self::Value(key) => Request::GetValue { key, is_copy: true },
        }
    }

    pub fn delete(self) -> Request<'a> {
        match self {
            Self::Answer(&key) => Request::Delete { key },
            Self::Value(key) => Request::DeleteValue { key },
        }
    }

    /// `as_of` is when the TTLs, or `seconds_left`, were right, on the node's clock.
    #[inline]
    pub fn store(
        self,
        bytes: &'a [u8],
        seconds_left: Option<u32>,
        generation: Generation,
        as_of: u32,
    ) -> Request<'a> {
        match self {
            Self::Answer(&key) => Request::Store { key, generation, as_of, message: bytes },
            Self::Value(key) => {
                let expires_at = seconds_left.map(|seconds| as_of.saturating_add(seconds));
                let expires_at =
                    expires_at.map(|time| NonZeroU32::new(time).unwrap_or(NonZeroU32::MIN));
                Request::SetValue { key, generation, expires_at, value: bytes }
            }
        }
    }

    /// What to store for a copy of `held`, or `None` if it is about to expire.
    pub fn copy_of(self, held: &Held) -> Option<Cow<'_, [u8]>> {
        // A copy loses a second, and another may pass before it arrives.
        const LEAST_SECONDS: u32 = 3;
        let Self::Answer(_) = self else {
            let is_lasting = held.seconds_left.is_none_or(|seconds| seconds >= LEAST_SECONDS);
            return is_lasting.then_some(Cow::Borrowed(&held.bytes));
        };
        let mut parser = Parser::new();
        let message = parser.parse(&held.bytes).ok()?;
        let mut records = message.records().iter().filter(|record| record.rtype != rtype::OPT);
        if held.is_stale || records.any(|record| record.ttl < LEAST_SECONDS) {
            return None;
        }
        // Such a scope may only mean that upstream echoed no subnet. Stored with it, the answer
        // would also serve the narrower subnets inside.
        let echo = message.edns().and_then(|edns| edns.client_subnet().ok()?);
        match echo.is_some_and(|echo| echo.scope > 0 && echo.scope == echo.source.prefix()) {
            true => without_options(&message).map(Cow::Owned),
            false => Some(Cow::Borrowed(&held.bytes)),
        }
    }

    pub fn to_buf(self) -> SubjectBuf {
        match self {
            Self::Answer(key) => SubjectBuf::Answer(Box::new(key.to_buf())),
            Self::Value(key) => SubjectBuf::Value { database: key.database, key: key.bytes.into() },
        }
    }
}

impl SubjectBuf {
    pub fn with<T>(&self, read: impl FnOnce(Subject<'_>) -> T) -> T {
        match *self {
            Self::Answer(ref key) => read(Subject::Answer(&key.as_key())),
            Self::Value { database, ref key } => {
                read(Subject::Value(RedisKey { database, bytes: key }))
            }
        }
    }
}

impl Held {
    /// Reads the reply to any get.
    #[inline]
    pub fn read(received: Received, node: &NodeAddress) -> Result<Option<Self>, Error> {
        let found = match received.reply(node)? {
            Reply::Lookup(lookup) => lookup.answer.map(|bytes| (bytes.len(), lookup.stale, None)),
            Reply::Value(value) => {
                value.map(|value| (value.bytes.len(), false, value.seconds_left))
            }
            _ => return Err(Error::unexpected_reply(node)),
        };
        Ok(found.map(|(len, is_stale, seconds_left)| Self {
            bytes: received.into_tail(len),
            is_stale,
            seconds_left,
        }))
    }
}

/// A longer response would not fit in a request.
#[inline]
pub fn check_size(response: &[u8]) -> Result<(), Error> {
    if response.len() > MAX_MESSAGE { Err(Refusal::TooLarge.into()) } else { Ok(()) }
}

fn without_options(message: &Message<'_>) -> Option<Vec<u8>> {
    let (mut wire, header) = (Vec::new(), message.header());
    let mut builder = Builder::new(&mut wire, header.id, header.flags, message.question());
    for record in message.records().iter().filter(|record| record.rtype != rtype::OPT) {
        builder.copy(message, record);
    }
    builder.edns(&Edns::new(message.edns()?.dnssec_ok, &[])).finish().ok()?;
    Some(wire)
}
