//! A DNS sidecar that gives any resolver the shared pith cache tier.
//!
//! A query comes in through `front`, is read by `message`, judged by `policy`, and answered by
//! `answer`, which asks `upstream` when no cache has it. Each worker thread has its own runtime, UDP
//! sockets and connections to the tier. The main thread, in `service`, does everything else.
//! `redis` is a second way in, for Unbound, and leads straight to the tier.

mod answer;
mod asker;
mod counts;
mod datagrams;
mod dnstap;
mod front;
mod message;
mod monitor;
mod on_purge;
mod options;
mod policy;
mod redis;
mod service;
mod upstream;

use std::ffi::OsString;
use std::process::ExitCode;

use tokio::runtime::Builder;

pub use crate::message::query::{Query, Rejection, Transport};
pub use crate::message::reply::Outcome;
use crate::options::Options;
pub use crate::upstream::wire::{Request, Response, Verdict};

/// All of `pith-proxy`.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    pith_daemon::flags::run(args, |options: Options| {
        options.logging.start();
        pith_daemon::process::raise_file_limit();
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(service::run(options));
        // A stuck dnstap reader or name lookup must not keep the process alive.
        runtime.shutdown_background();
        result
    })
}
