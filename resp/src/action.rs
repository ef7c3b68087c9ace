//! What a command does to one key.

use crate::error::{Error, Quoted};
use crate::request::Args;
use crate::verb::KeyedVerb;
use crate::word::{integer, is};

const SECOND: i64 = 1000;

/// Redis refuses a lifetime that overflows when it is added to the time.
const MAX_MILLIS: i64 = i64::MAX - u32::MAX as i64 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Get,
    Set {
        value: &'a [u8],
        /// How long the value lives, if it expires. With 0, the key is deleted.
        millis: Option<i64>,
        /// Store only if the key exists (`XX`), or only if it does not (`NX`).
        if_present: Option<bool>,
    },
    Delete,
    Exists,
    /// With 0 or less, the key is deleted.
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
    #[inline]
    pub(crate) fn parse(verb: KeyedVerb, mut args: Args<'a>) -> Result<Self, Error<'a>> {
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

    #[inline]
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
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        if let Self::Set { value, .. } = *self { Some(value) } else { None }
    }
}

/// In milliseconds, from a number of `unit`s that must not be below `least`.
#[inline]
fn lifetime(word: &[u8], unit: i64, least: i64, name: &'static str) -> Result<i64, Error<'static>> {
    let millis = integer(word)?.checked_mul(unit);
    millis.filter(|millis| (least..=MAX_MILLIS).contains(millis)).ok_or(Error::ExpireTime(name))
}
