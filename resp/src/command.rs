//! The commands that need stored data, with their arguments read and checked.

use crate::action::Action;
use crate::error::{Error, Quoted};
use crate::request::{Args, MAX_REQUEST, Progress, parse_request, split_bulk};
use crate::verb::{self, KeyedVerb, ServerVerb, Verb};
use crate::word::{integer, is};

/// What is left to do about a request, once a [`Client`](crate::Client) has seen it.
#[derive(Debug)]
pub enum Command<'a> {
    /// Nothing: the reply, which may be an error, has been written.
    Answered,
    /// Send the replies so far, and close the connection.
    Close,
    /// Close the connection: a web page may be making a browser send commands.
    Http,
    /// The reply is that of the action.
    OneKey {
        key: &'a [u8],
        action: Action<'a>,
    },
    /// The reply is an array of the values for [`Action::Get`] (`MGET`). For `DEL` and `EXISTS` it
    /// is the number of keys that were found.
    ManyKeys {
        keys: Args<'a>,
        action: Action<'a>,
    },
    Server(ServerCommand<'a>),
}

/// A command that concerns the whole server, or the client's whole database.
#[derive(Debug)]
pub enum ServerCommand<'a> {
    /// `CONFIG GET`, with one or more patterns.
    ConfigGet(Args<'a>),
    /// `INFO`, with the sections asked for, if any.
    Info(Args<'a>),
    Scan(Scan<'a>),
    Dbsize,
    Flushdb,
    Flushall,
}

#[derive(Debug)]
pub struct Scan<'a> {
    pub cursor: u64,
    pub pattern: Option<&'a [u8]>,
    /// How many keys to look at before replying.
    pub count: u64,
    /// False if `TYPE` names another type than strings.
    pub wants_strings: bool,
}

/// A valid request whose reply is that of one action on one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OneKey<'a> {
    /// How many bytes of the input it takes up.
    pub len: usize,
    pub key: &'a [u8],
    pub action: Action<'a>,
}

impl<'a> OneKey<'a> {
    /// Reads the request that `input` starts with, if all of it is there and it is of this kind.
    /// Use it for clients that have logged in. `progress` is as for [`parse_request`].
    #[inline]
    pub fn read(input: &'a [u8], progress: &mut Progress) -> Option<Self> {
        Self::read_plain(input).or_else(|| Self::read_any(input, progress))
    }

    /// Reads a `GET` or a `SET` without options in one pass, as client libraries spell them.
    #[inline]
    fn read_plain(input: &'a [u8]) -> Option<Self> {
        let (name, args) = input.split_first_chunk()?;
        let (key, mut rest) = split_bulk(args)?;
        let action = match name {
            b"*2\r\n$3\r\nGET\r\n" => Action::Get,
            b"*3\r\n$3\r\nSET\r\n" => {
                let value;
                (value, rest) = split_bulk(rest)?;
                Action::Set { value, millis: None, if_present: None }
            }
            _ => return None,
        };
        Some(Self { len: input.len() - rest.len(), key, action })
    }

    fn read_any(input: &'a [u8], progress: &mut Progress) -> Option<Self> {
        let request = parse_request(input, progress, MAX_REQUEST).ok()??;
        let mut args = request.array()?;
        let Ok(Verb::Keyed(verb)) = verb::identify(args.next()?, args) else { return None };
        match Command::keyed(verb, args) {
            Ok(Command::OneKey { key, action }) => Some(Self { len: request.len, key, action }),
            _ => None,
        }
    }
}

impl<'a> Command<'a> {
    #[inline]
    pub(crate) fn keyed(verb: KeyedVerb, args: Args<'a>) -> Result<Self, Error<'a>> {
        let mut rest = args;
        let key = rest.next().expect("the arguments have been counted");
        let action = Action::parse(verb, rest)?;
        Ok(match verb {
            KeyedVerb::Mget => Self::ManyKeys { keys: args, action },
            KeyedVerb::Del | KeyedVerb::Exists if rest.len() > 0 => {
                Self::ManyKeys { keys: args, action }
            }
            _ => Self::OneKey { key, action },
        })
    }
}

impl<'a> ServerCommand<'a> {
    pub(crate) fn parse(verb: ServerVerb, mut args: Args<'a>) -> Result<Self, Error<'a>> {
        let has_only_a_mode =
            || args.len() <= 1 && { args }.all(|mode| is(mode, "sync") || is(mode, "async"));
        match verb {
            ServerVerb::Info => Ok(Self::Info(args)),
            ServerVerb::Scan => Scan::parse(args).map(Self::Scan),
            ServerVerb::Dbsize => Ok(Self::Dbsize),
            ServerVerb::Flushdb | ServerVerb::Flushall if !has_only_a_mode() => Err(Error::Syntax),
            ServerVerb::Flushdb => Ok(Self::Flushdb),
            ServerVerb::Flushall => Ok(Self::Flushall),
            ServerVerb::Config => match args.next().unwrap_or_default() {
                other if !is(other, "get") => {
                    Err(Error::UnknownSubcommand(Quoted(other), "CONFIG"))
                }
                _ if args.len() == 0 => Err(Error::Arity("config|get")),
                _ => Ok(Self::ConfigGet(args)),
            },
        }
    }
}

impl<'a> Scan<'a> {
    fn parse(mut args: Args<'a>) -> Result<Self, Error<'a>> {
        let cursor = args.next().and_then(|word| str::from_utf8(word).ok()?.parse().ok());
        let cursor = cursor.ok_or(Error::Cursor)?;
        let mut scan = Self { cursor, pattern: None, count: 10, wants_strings: true };
        while let Some(option) = args.next() {
            match args.next() {
                Some(pattern) if is(option, "match") => scan.pattern = Some(pattern),
                Some(kind) if is(option, "type") => scan.wants_strings = is(kind, "string"),
                Some(count) if is(option, "count") && integer(count)? > 0 => {
                    scan.count = integer(count)? as u64
                }
                _ => return Err(Error::Syntax),
            }
        }
        Ok(scan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_reader_takes_only_what_the_full_one_reads_the_same() {
        let requests: [&[u8]; _] = [
            b"*2\r\n$3\r\nGET\r\n$10\r\n0123456789\r\n",
            b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$0\r\n\r\n",
        ];
        for request in requests {
            assert_eq!(OneKey::read_plain(request).unwrap().len, request.len());
            for at in 0..request.len() {
                assert_eq!(OneKey::read_plain(&request[..at]), None);
                for byte in *b"01$*\r\nx" {
                    let changed = [&request[..at], &[byte], &request[at + 1..]].concat();
                    let full = OneKey::read_any(&changed, &mut Progress::default());
                    assert!(OneKey::read_plain(&changed).is_none_or(|quick| Some(quick) == full));
                }
            }
        }
    }
}
