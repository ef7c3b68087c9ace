//! The commands that concern the connection or the whole server.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pith_cache::DATABASES;

use super::command::{ControlVerb, Error, Quoted, integer, is};
use super::reply::{self, Reply, Version};
use super::request::Args;
use super::{info, scan};
use crate::access::Secrets;
use crate::connection::Next;
use crate::node::Node;
use crate::removal::{self, Removal};

/// Who is at the other end, and what they have chosen.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub node: &'a Arc<Node>,
    pub id: u64,
    pub passwords: &'a Secrets,
    /// Shared with the timer that closes a connection which gives no password.
    pub trust: &'a Cell<bool>,
    pub database: u8,
    pub version: Version,
}

impl Client<'_> {
    #[inline(always)]
    pub fn is_trusted(&self) -> bool {
        self.trust.get()
    }

    pub fn send(&self, reply: Reply<'_>, output: &mut Vec<u8>) {
        reply.write(self.version, output);
    }

    /// Answers a command, or says what the connection must do about it.
    pub fn answer<'i>(
        &mut self,
        verb: ControlVerb,
        mut args: Args<'i>,
        output: &mut Vec<u8>,
    ) -> Result<Option<Next>, Error<'i>> {
        let reply = match verb {
            ControlVerb::Ping | ControlVerb::Echo => {
                args.next().map_or(Reply::Status("PONG"), Reply::Bulk)
            }
            ControlVerb::Auth => self.auth(args)?,
            ControlVerb::Select => self.select(args.next().unwrap_or_default())?,
            ControlVerb::Client => self.client(args)?,
            ControlVerb::Dbsize => Reply::Integer(info::keys_in(self.node, self.database) as i64),
            ControlVerb::Hello => return self.hello(args, output).map(|()| None),
            ControlVerb::Config => return info::config(self, args, output).map(|()| None),
            ControlVerb::Info => return Ok(Some(info::start(self.node, args))),
            ControlVerb::Scan => return scan::start(self.node, self.database, args).map(Some),
            ControlVerb::Flushdb => return self.flush(Some(self.database), args).map(Some),
            ControlVerb::Flushall => return self.flush(None, args).map(Some),
            ControlVerb::Quit => {
                self.send(Reply::Ok, output);
                return Ok(Some(Next::Close));
            }
        };
        self.send(reply, output);
        Ok(None)
    }

    fn auth(&self, mut args: Args<'_>) -> Result<Reply<'static>, Error<'static>> {
        match (args.next(), args.next(), args.next()) {
            (Some(_), None, _) if !self.passwords.are_required() => Err(Error::NoPasswordSet),
            (Some(password), None, _) => self.log_in(b"default", password),
            (Some(user), Some(password), None) => self.log_in(user, password),
            _ => Err(Error::Syntax),
        }?;
        Ok(Reply::Ok)
    }

    fn log_in(&self, user: &[u8], password: &[u8]) -> Result<(), Error<'static>> {
        if !self.passwords.accept(password) || user != b"default" {
            self.node.unauthorized.fetch_add(1, Relaxed);
            return Err(Error::WrongPassword);
        }
        self.trust.set(true);
        Ok(())
    }

    fn hello<'i>(&mut self, mut args: Args<'i>, output: &mut Vec<u8>) -> Result<(), Error<'i>> {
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
            Some((user, password)) => self.log_in(user, password)?,
            None if self.is_trusted() => {}
            None => return Err(Error::NoAuth),
        }
        self.version = version;
        let fields = [
            ("server", Reply::Bulk(b"redis")),
            ("version", Reply::Bulk(info::REDIS_VERSION.as_bytes())),
            ("proto", Reply::Integer(version as i64)),
            ("id", Reply::Integer(self.id as i64)),
            ("mode", Reply::Bulk(b"standalone")),
            ("role", Reply::Bulk(b"master")),
            ("modules", Reply::Array(0)),
        ];
        self.send(Reply::Map(fields.len()), output);
        for (name, value) in fields {
            reply::write_all([Reply::Bulk(name.as_bytes()), value], version, output);
        }
        Ok(())
    }

    fn select(&mut self, index: &[u8]) -> Result<Reply<'static>, Error<'static>> {
        let database = u8::try_from(integer(index)?).ok();
        self.database =
            database.filter(|&index| usize::from(index) < DATABASES).ok_or(Error::Database)?;
        Ok(Reply::Ok)
    }

    /// Clients name themselves as they connect. Nothing here lists clients, so no name is kept.
    fn client<'i>(&self, mut args: Args<'i>) -> Result<Reply<'static>, Error<'i>> {
        let subcommand = args.next().unwrap_or_default();
        let (name, arity, reply) = match subcommand {
            _ if is(subcommand, "setinfo") => ("client|setinfo", 2, Reply::Ok),
            _ if is(subcommand, "setname") => ("client|setname", 1, Reply::Ok),
            _ if is(subcommand, "id") => ("client|id", 0, Reply::Integer(self.id as i64)),
            _ => return Err(Error::UnknownSubcommand(Quoted(subcommand), "CLIENT")),
        };
        if args.len() == arity { Ok(reply) } else { Err(Error::Arity(name)) }
    }

    fn flush(&self, database: Option<u8>, mut args: Args<'_>) -> Result<Next, Error<'static>> {
        if args.len() > 1 || args.any(|mode| !is(mode, "sync") && !is(mode, "async")) {
            return Err(Error::Syntax);
        }
        let removal = removal::remove(Arc::clone(self.node), Removal::Flush(database));
        Ok(Next::Await(Box::pin(async {
            match removal.await {
                Ok(_) => reply::encode([Reply::Ok]),
                Err(error) => reply::encode([Reply::Error(Error::Failed(&error))]),
            }
        })))
    }
}
