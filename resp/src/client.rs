//! One client's choices, and the commands that make them: `AUTH`, `HELLO`, `SELECT` and the like.

use crate::command::{Command, ServerCommand};
use crate::error::{Error, Quoted};
use crate::reply::{Reply, Version};
use crate::request::{Args, MAX_REQUEST};
use crate::verb::{self, ConnectionVerb, Verb};
use crate::word::{integer, is};

/// As many as Redis has by default.
pub const DATABASES: u8 = 16;

/// The version of Redis that pith claims to be. Clients choose their commands by it.
pub const REDIS_VERSION: &str = "7.2.0";

/// Room for a `HELLO` with the longest password.
const MAX_REQUEST_BEFORE_LOGIN: usize = 2 << 10;

/// Decides who may log in.
pub trait Passwords {
    fn are_required(&self) -> bool;

    /// Called for each attempt to log in. `None` stands for a user other than `default`, which must
    /// be refused.
    fn accept(&self, password: Option<&[u8]>) -> bool;
}

/// Lets everyone in.
pub struct NoPassword;

impl Passwords for NoPassword {
    fn are_required(&self) -> bool {
        false
    }

    fn accept(&self, password: Option<&[u8]>) -> bool {
        password.is_some()
    }
}

/// The state of one connection.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    id: u64,
    is_logged_in: bool,
    database: u8,
    version: Version,
}

impl Client {
    /// `id` is what `CLIENT ID` gives.
    pub fn new(id: u64, passwords: &impl Passwords) -> Self {
        Self { id, is_logged_in: !passwords.are_required(), database: 0, version: Version::Resp2 }
    }

    #[inline]
    pub fn is_logged_in(&self) -> bool {
        self.is_logged_in
    }

    /// Always below [`DATABASES`].
    #[inline]
    pub fn database(&self) -> u8 {
        self.database
    }

    /// The limit to give [`parse_request`](crate::parse_request).
    #[inline]
    pub fn request_limit(&self) -> usize {
        if self.is_logged_in { MAX_REQUEST } else { MAX_REQUEST_BEFORE_LOGIN }
    }

    /// Writes a reply in the version of the protocol that the client has chosen.
    #[inline]
    pub fn send(&self, reply: Reply<'_>, output: &mut Vec<u8>) {
        reply.write(self.version, output);
    }

    /// Answers a request that is wrong, or that concerns only the connection. Any other is returned,
    /// and nothing is written for it.
    pub fn interpret<'a>(
        &mut self,
        mut words: Args<'a>,
        passwords: &impl Passwords,
        output: &mut Vec<u8>,
    ) -> Command<'a> {
        use ConnectionVerb::{Auth, Hello, Quit};
        let Some(name) = words.next() else { return Command::Answered };
        if is_http(name) {
            return Command::Http;
        }
        let command = verb::identify(name, words).and_then(|verb| match verb {
            _ if !self.is_logged_in && !matches!(verb, Verb::Connection(Auth | Hello | Quit)) => {
                Err(Error::NoAuth)
            }
            Verb::Keyed(verb) => Command::keyed(verb, words),
            Verb::Server(verb) => ServerCommand::parse(verb, words).map(Command::Server),
            Verb::Connection(verb) => {
                self.answer(verb, words, passwords, output)?;
                Ok(if verb == Quit { Command::Close } else { Command::Answered })
            }
        });
        command.unwrap_or_else(|error| {
            self.send(Reply::Error(error), output);
            Command::Answered
        })
    }

    fn answer<'a>(
        &mut self,
        verb: ConnectionVerb,
        mut args: Args<'a>,
        passwords: &impl Passwords,
        output: &mut Vec<u8>,
    ) -> Result<(), Error<'a>> {
        let reply = match verb {
            ConnectionVerb::Ping | ConnectionVerb::Echo => {
                args.next().map_or(Reply::Status("PONG"), Reply::Bulk)
            }
            ConnectionVerb::Quit => Reply::Ok,
            ConnectionVerb::Auth => self.auth(args, passwords)?,
            ConnectionVerb::Select => self.select(args.next().unwrap_or_default())?,
            ConnectionVerb::Client => self.client(args)?,
            ConnectionVerb::Hello => return self.hello(args, passwords, output),
        };
        self.send(reply, output);
        Ok(())
    }

    fn auth(
        &mut self,
        mut args: Args<'_>,
        passwords: &impl Passwords,
    ) -> Result<Reply<'static>, Error<'static>> {
        match (args.next(), args.next(), args.next()) {
            (Some(_), None, _) if !passwords.are_required() => Err(Error::NoPasswordSet),
            (Some(password), None, _) => self.log_in(b"default", password, passwords),
            (Some(user), Some(password), None) => self.log_in(user, password, passwords),
            _ => Err(Error::Syntax),
        }?;
        Ok(Reply::Ok)
    }

    fn log_in(
        &mut self,
        user: &[u8],
        password: &[u8],
        passwords: &impl Passwords,
    ) -> Result<(), Error<'static>> {
        if !passwords.accept((user == b"default").then_some(password)) {
            return Err(Error::WrongPassword);
        }
        self.is_logged_in = true;
        Ok(())
    }

    fn hello<'a>(
        &mut self,
        mut args: Args<'a>,
        passwords: &impl Passwords,
        output: &mut Vec<u8>,
    ) -> Result<(), Error<'a>> {
        let version = match args.next().map(integer) {
            None => self.version,
            Some(Ok(2)) => Version::Resp2,
            Some(Ok(3)) => Version::Resp3,
            Some(Ok(_)) => return Err(Error::Version),
            Some(Err(_)) => return Err(Error::VersionNotInteger),
        };
        let mut credentials = None;
        while let Some(option) = args.next() {
            if is(option, "auth") && args.len() >= 2 {
                credentials = args.next().zip(args.next());
            } else if !is(option, "setname") || args.next().is_none() {
                return Err(Error::HelloOption(Quoted(option)));
            }
        }
        match credentials {
            Some((user, password)) => self.log_in(user, password, passwords)?,
            None if self.is_logged_in => {}
            None => return Err(Error::NoAuth),
        }
        self.version = version;
        let fields = [
            ("server", Reply::Bulk(b"redis")),
            ("version", Reply::Bulk(REDIS_VERSION.as_bytes())),
            ("proto", Reply::Integer(version as i64)),
            ("id", Reply::Integer(self.id as i64)),
            ("mode", Reply::Bulk(b"standalone")),
            ("role", Reply::Bulk(b"master")),
            ("modules", Reply::Array(0)),
        ];
        self.send(Reply::Map(fields.len()), output);
        for (name, value) in fields {
            self.send(Reply::Bulk(name.as_bytes()), output);
            self.send(value, output);
        }
        Ok(())
    }

    fn select(&mut self, index: &[u8]) -> Result<Reply<'static>, Error<'static>> {
        let database = u8::try_from(integer(index)?).ok();
        self.database = database.filter(|&index| index < DATABASES).ok_or(Error::Database)?;
        Ok(Reply::Ok)
    }

    /// Clients name themselves as they connect. Nothing here lists clients, so no name is kept.
    fn client<'a>(&self, mut args: Args<'a>) -> Result<Reply<'static>, Error<'a>> {
        let subcommand = args.next().unwrap_or_default();
        let (name, arity, reply) = match subcommand {
            _ if is(subcommand, "setinfo") => ("client|setinfo", 2, Reply::Ok),
            _ if is(subcommand, "setname") => ("client|setname", 1, Reply::Ok),
            _ if is(subcommand, "id") => ("client|id", 0, Reply::Integer(self.id as i64)),
            _ => return Err(Error::UnknownSubcommand(Quoted(subcommand), "CLIENT")),
        };
        if args.len() == arity { Ok(reply) } else { Err(Error::Arity(name)) }
    }
}

/// A web page can make a browser send commands in the body of a request, after one of these words.
fn is_http(name: &[u8]) -> bool {
    let starts_with = |prefix: &[u8]| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    starts_with(b"POST") || starts_with(b"Host:")
}
