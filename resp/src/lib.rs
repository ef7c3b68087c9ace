//! The part of the Redis protocol that `pithd` and `pith-proxy` serve. It stores nothing.
//!
//! [`parse_request`] finds a request in a connection's bytes. A [`Client`] answers it if it concerns
//! only the connection, and otherwise gives the caller a [`Command`] to carry out and [`Reply`] to.
//!
//! ```
//! use pith_resp::{Action, Client, Command, NoPassword, Progress, Reply, parse_request};
//!
//! let (mut client, mut output) = (Client::new(1, &NoPassword), Vec::new());
//! let mut input: &[u8] = b"SELECT 2\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n";
//! let (mut progress, mut scratch) = (Progress::default(), Vec::new());
//! while let Some(request) = parse_request(input, &mut progress, client.request_limit())? {
//!     match client.interpret(request.args(&mut scratch)?, &NoPassword, &mut output) {
//!         Command::Answered => {}
//!         Command::OneKey { key: b"k", action: Action::Get } => client.send(Reply::Null, &mut output),
//!         other => panic!("{other:?}"),
//!     }
//!     (input, progress) = (&input[request.len..], Progress::default());
//! }
//! assert_eq!((client.database(), &output[..]), (2, &b"+OK\r\n$-1\r\n"[..]));
//! # Ok::<(), pith_resp::ProtocolError>(())
//! ```

#![forbid(unsafe_code)]

mod action;
mod client;
mod command;
mod error;
mod inline;
mod reply;
mod request;
mod socket_file;
mod verb;
mod word;

pub use action::Action;
pub use client::{Client, DATABASES, NoPassword, Passwords, REDIS_VERSION};
pub use command::{Command, OneKey, Scan, ServerCommand};
pub use error::Error;
pub use reply::{Reply, Version};
pub use request::{Args, MAX_REQUEST, Progress, ProtocolError, Request, parse_request};
pub use socket_file::SocketFile;
