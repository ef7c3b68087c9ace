//! What a command does to one key.

use std::time::Duration;

use pith_cache::{PreparedPair, Shard};

use super::command::{Error, KeyedVerb, Quoted, integer, is};
use super::reply::Reply;
use super::request::Args;

const SECOND: i64 = 1000;

/// Redis refuses a lifetime that overflows when it is added to the time.
const MAX_MILLIS: i64 = i64::MAX - u32::MAX as i64 * SECOND;

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Get,
    /// `if_present` is `XX` or `NX`.
    Set {
        value: &'a [u8],
        millis: Option<i64>,
        if_present: Option<bool>,
    },
    Delete,
    Exists,
    Expire {
        millis: i64,
    },
    Ttl,
    Pttl,
    Type,
    Strlen,
}

impl<'a> Action<'a> {
    /// `args` are those after the first key.
    #[inline(always)]
    pub fn parse(verb: KeyedVerb, mut args: Args<'a>) -> Result<Self, Error<'a>> {
        let mut next = || args.next().expect("the arguments have been counted");
        let expiring = |millis, value| Self::Set { value, millis: Some(millis), if_present: None };
        Ok(match verb {
            KeyedVerb::Get | KeyedVerb::Mget => Self::Get,
            KeyedVerb::Set => Self::parse_set(next(), args)?,
            // Redis refuses 0, but Unbound up to 1.22 flushes an entry that way.
            KeyedVerb::Setex => expiring(lifetime(next(), SECOND, 0, "setex")?, next()),
            KeyedVerb::Psetex => expiring(lifetime(next(), 1, 1, "psetex")?, next()),
            KeyedVerb::Del => Self::Delete,
            KeyedVerb::Exists => Self::Exists,
            KeyedVerb::Expire => match (next(), args.next()) {
                (_, Some(option)) => return Err(Error::Unsupported(Quoted(option))),
                (time, None) => {
                    Self::Expire { millis: lifetime(time, SECOND, i64::MIN, "expire")? }
                }
            },
            KeyedVerb::Ttl => Self::Ttl,
            KeyedVerb::Pttl => Self::Pttl,
            KeyedVerb::Type => Self::Type,
            KeyedVerb::Strlen => Self::Strlen,
        })
    }

    #[inline(always)]
    fn parse_set(value: &'a [u8], mut options: Args<'a>) -> Result<Self, Error<'a>> {
        let (mut expiry, mut if_present) = (None, None);
        while let Some(option) = options.next() {
            // An option may be repeated, but not contradicted.
            let is_consistent = if is(option, "ex") || is(option, "px") {
                let unit = if is(option, "ex") { SECOND } else { 1 };
                let time = options.next().ok_or(Error::Syntax)?;
                expiry.replace((time, unit)).is_none_or(|(_, earlier)| earlier == unit)
            } else if is(option, "nx") || is(option, "xx") {
                let wanted = is(option, "xx");
                if_present.replace(wanted).is_none_or(|earlier| earlier == wanted)
            } else {
                false
            };
            if !is_consistent {
                return Err(Error::Syntax);
            }
        }
        let millis = expiry.map(|(time, unit)| lifetime(time, unit, 1, "set")).transpose()?;
        Ok(Self::Set { value, millis, if_present })
    }

    /// What the command may store.
    #[inline(always)]
    pub fn value(&self) -> Option<&'a [u8]> {
        if let Self::Set { value, .. } = *self { Some(value) } else { None }
    }

    #[inline(always)]
    pub fn run<'s>(&self, shard: &'s mut Shard, key: PreparedPair<'_>, now: Now) -> Reply<'s> {
        let expiry = |shard: &Shard| shard.pair_expiry(key, now.second);
        let time_left = |shard: &Shard, until: fn(Now, u32) -> i64| {
            Reply::Integer(expiry(shard).map_or(-2, |at| at.map_or(-1, |at| until(now, at))))
        };
        match *self {
            Self::Get => shard.get_pair(key, now.second).map_or(Reply::Null, Reply::Bulk),
            Self::Set { if_present: Some(wanted), .. } if expiry(shard).is_some() != wanted => {
                Reply::Null
            }
            Self::Set { value, millis, .. } => {
                match shard.set_pair(key, value, millis.map(|millis| now.plus(millis)), now.second)
                {
                    Ok(()) => Reply::Ok,
                    Err(error) => Reply::Error(Error::Pair(error)),
                }
            }
            Self::Delete => Reply::Integer(shard.delete_pair(key, now.second).into()),
            Self::Exists => Reply::Integer(expiry(shard).is_some().into()),
            Self::Expire { millis } => {
                Reply::Integer(shard.expire_pair(key, Some(now.plus(millis)), now.second).into())
            }
            Self::Ttl => time_left(shard, |now, at| i64::from(at - now.second)),
            Self::Pttl => time_left(shard, |now, at| i64::from(at) * SECOND - now.millis),
            Self::Type => Reply::Status(if expiry(shard).is_some() { "string" } else { "none" }),
            Self::Strlen => {
                Reply::Integer(shard.get_pair(key, now.second).map_or(0, <[u8]>::len) as i64)
            }
        }
    }
}

/// In milliseconds, from a number of `unit`s that must not be below `least`.
#[inline(always)]
fn lifetime(word: &[u8], unit: i64, least: i64, name: &'static str) -> Result<i64, Error<'static>> {
    let millis = integer(word)?.checked_mul(unit);
    millis.filter(|millis| (least..=MAX_MILLIS).contains(millis)).ok_or(Error::ExpireTime(name))
}

/// The time since the Unix epoch.
#[derive(Clone, Copy)]
pub struct Now {
    second: u32,
    millis: i64,
}

impl Now {
    #[inline]
    pub fn new(time: Duration) -> Self {
        Self { second: time.as_secs() as u32, millis: time.as_millis() as i64 }
    }

    /// Rounds down, so that expiry is never late.
    #[inline(always)]
    fn plus(self, millis: i64) -> u32 {
        (self.millis.saturating_add(millis) / SECOND).clamp(0, u32::MAX.into()) as u32
    }
}
