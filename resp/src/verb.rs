//! The commands' names, and how many arguments each takes.

use crate::error::{Error, FirstArgs, Quoted};
use crate::request::Args;
use crate::word::is;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Keyed(KeyedVerb),
    Connection(ConnectionVerb),
    Server(ServerVerb),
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

/// These concern only the client's own connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionVerb {
    Auth,
    Hello,
    Quit,
    Ping,
    Echo,
    Select,
    Client,
}

/// These concern the whole server, or a whole database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerVerb {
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
    use ConnectionVerb::*;
    use KeyedVerb::*;
    use ServerVerb::*;
    use Verb::{Connection, Keyed, Server};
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
        ("ping", Connection(Ping), 0, 1),
        ("echo", Connection(Echo), 1, 1),
        ("auth", Connection(Auth), 1, ANY),
        ("hello", Connection(Hello), 0, ANY),
        ("quit", Connection(Quit), 0, ANY),
        ("select", Connection(Select), 1, 1),
        ("client", Connection(Client), 1, ANY),
        ("config", Server(Config), 1, ANY),
        ("info", Server(Info), 0, ANY),
        ("scan", Server(Scan), 1, ANY),
        ("dbsize", Server(Dbsize), 0, 0),
        ("flushdb", Server(Flushdb), 0, ANY),
        ("flushall", Server(Flushall), 0, ANY),
    ]
};

/// Finds a command, and checks how many arguments it has.
#[inline]
pub fn identify<'a>(name: &'a [u8], args: Args<'a>) -> Result<Verb, Error<'a>> {
    match COMMANDS.iter().find(|command| is(name, command.0)) {
        Some(&(_, verb, fewest, most)) if (fewest..=most).contains(&args.len()) => Ok(verb),
        Some(&(name, ..)) => Err(Error::Arity(name)),
        None => Err(Error::Unknown(Quoted(name), FirstArgs(args))),
    }
}
