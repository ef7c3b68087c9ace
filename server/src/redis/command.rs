//! The commands' names, their numbers of arguments, and their errors in Redis's words.

use std::fmt;

use pith_cache::PairError;

use super::request::{Args, ProtocolError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Keyed(KeyedVerb),
    Control(ControlVerb),
}

/// The first argument of these is a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyedVerb {
    Get,
    Mget,
    Set,
    Setex,
    Psetex,
    Del,
    Exists,
    Expire,
    Ttl,
    Pttl,
    Type,
    Strlen,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ControlVerb {
    Auth,
    Hello,
    Quit,
    Ping,
    Echo,
    Select,
    Client,
    Config,
    Info,
    Scan,
    Dbsize,
    Flushdb,
    Flushall,
}

const ANY: usize = usize::MAX;

/// Each name with its fewest and most arguments. The commonest come first.
const COMMANDS: [(&str, Verb, usize, usize); 26] = {
    use ControlVerb::*;
    use KeyedVerb::*;
    use Verb::{Control, Keyed};
    [
        ("get", Keyed(Get), 1, 1),
        ("set", Keyed(Set), 2, ANY),
        ("setex", Keyed(Setex), 3, 3),
        ("psetex", Keyed(Psetex), 3, 3),
        ("mget", Keyed(Mget), 1, ANY),
        ("del", Keyed(Del), 1, ANY),
        ("unlink", Keyed(Del), 1, ANY),
        ("exists", Keyed(Exists), 1, ANY),
        ("expire", Keyed(Expire), 2, ANY),
        ("ttl", Keyed(Ttl), 1, 1),
        ("pttl", Keyed(Pttl), 1, 1),
        ("type", Keyed(Type), 1, 1),
        ("strlen", Keyed(Strlen), 1, 1),
        ("ping", Control(Ping), 0, 1),
        ("echo", Control(Echo), 1, 1),
        ("auth", Control(Auth), 1, ANY),
        ("hello", Control(Hello), 0, ANY),
        ("quit", Control(Quit), 0, ANY),
        ("select", Control(Select), 1, 1),
        ("client", Control(Client), 1, ANY),
        ("config", Control(Config), 1, ANY),
        ("info", Control(Info), 0, ANY),
        ("scan", Control(Scan), 1, ANY),
        ("dbsize", Control(Dbsize), 0, 0),
        ("flushdb", Control(Flushdb), 0, ANY),
        ("flushall", Control(Flushall), 0, ANY),
    ]
};

/// Finds a command, and checks how many arguments it has.
#[inline(always)]
pub fn identify<'a>(name: &'a [u8], args: Args<'a>) -> Result<Verb, Error<'a>> {
    match COMMANDS.iter().find(|command| is(name, command.0)) {
        Some(&(_, verb, fewest, most)) if (fewest..=most).contains(&args.len()) => Ok(verb),
        Some(&(name, ..)) => Err(Error::Arity(name)),
        None => Err(Error::Unknown(Quoted(name), FirstArgs(args))),
    }
}

/// Whether a word is this one, in any letter case. `lower` must be letters only.
#[inline(always)]
pub fn is(word: &[u8], lower: &str) -> bool {
    word.len() == lower.len() && word.iter().zip(lower.bytes()).all(|(a, b)| a | 0x20 == b)
}

/// As in Redis, a number has one spelling: no `+` and no leading zeros.
#[inline(always)]
pub fn integer(word: &[u8]) -> Result<i64, Error<'static>> {
    let (sign, digits) = match word {
        b"0" => return Ok(0),
        [b'1'..=b'9', ..] => (1, word),
        [b'-', b'1'..=b'9', ..] => (-1, &word[1..]),
        _ => return Err(Error::NotInteger),
    };
    let append = |number: i64, &digit: &u8| {
        number.checked_mul(10)?.checked_add(sign * i64::from(char::from(digit).to_digit(10)?))
    };
    digits.iter().try_fold(0, append).ok_or(Error::NotInteger)
}

#[derive(Debug, thiserror::Error)]
pub enum Error<'a> {
    #[error("ERR unknown command '{0}'{1}")]
    Unknown(Quoted<'a>, FirstArgs<'a>),
    #[error("ERR unknown subcommand '{0}'. Try {1} HELP.")]
    UnknownSubcommand(Quoted<'a>, &'static str),
    #[error("ERR wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR Unsupported option {0}")]
    Unsupported(Quoted<'a>),
    #[error("ERR value is not an integer or out of range")]
    NotInteger,
    #[error("ERR invalid expire time in '{0}' command")]
    ExpireTime(&'static str),
    #[error("ERR DB index is out of range")]
    Database,
    #[error("ERR invalid cursor")]
    Cursor,
    #[error("ERR the pattern is {len} bytes but the limit is {limit}")]
    PatternTooLong { len: usize, limit: usize },
    #[error("NOAUTH Authentication required.")]
    NoAuth,
    #[error("WRONGPASS invalid username-password pair or user is disabled.")]
    WrongPassword,
    #[error(
        "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?"
    )]
    NoPasswordSet,
    #[error("ERR Protocol version is not an integer or out of range")]
    VersionNotInteger,
    #[error("NOPROTO unsupported protocol version")]
    Version,
    #[error("ERR Syntax error in HELLO option '{0}'")]
    HelloOption(Quoted<'a>),
    #[error("ERR {0}")]
    Pair(PairError),
    #[error("ERR Protocol error: {0}")]
    Protocol(ProtocolError),
    #[error("ERR {0:#}")]
    Failed(&'a anyhow::Error),
}

/// How much of a client's words an error repeats.
const QUOTED_BYTES: usize = 128;

#[derive(Debug)]
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.0[..self.0.len().min(QUOTED_BYTES)]).fmt(out)
    }
}

#[derive(Debug)]
pub struct FirstArgs<'a>(Args<'a>);

impl fmt::Display for FirstArgs<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.len() > 0 {
            out.write_str(", with args beginning with: ")?;
        }
        let (mut args, mut room) = (self.0, QUOTED_BYTES);
        while room > 0
            && let Some(arg) = args.next()
        {
            write!(out, "'{}' ", Quoted(&arg[..arg.len().min(room)]))?;
            room = room.saturating_sub(arg.len() + "'' ".len());
        }
        Ok(())
    }
}
