//! The errors that a client is sent, in Redis's words where Redis has them.

use std::fmt;

use crate::request::{Args, ProtocolError};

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
    /// `what` is a word such as "key".
    #[error("ERR the {what} is {len} bytes but the limit is {limit}")]
    TooLong { what: &'static str, len: usize, limit: usize },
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
    #[error("ERR max number of clients reached")]
    TooManyClients,
    #[error("ERR Protocol error: {0}")]
    Protocol(ProtocolError),
    /// A valid command could not be carried out, for this reason.
    #[error("ERR {0}")]
    Failed(&'a str),
}

/// How much of a client's words an error repeats.
const QUOTED_BYTES: usize = 128;

/// A client's word, cut to a length that an error may repeat.
#[derive(Debug)]
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.0[..self.0.len().min(QUOTED_BYTES)]).fmt(out)
    }
}

/// The start of a command's arguments, as Redis lists them after an unknown name.
#[derive(Debug)]
pub struct FirstArgs<'a>(pub Args<'a>);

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
