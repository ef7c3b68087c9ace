//! Measures the shard, the client and the sidecar beside their peers. Build it with `--release`.

mod calls;
mod check;
mod commands;
mod cores;
mod fleet;
mod ladder;
mod misses;
mod names;
mod operations;
mod restart;
mod results;
mod servers;
mod sidecar;
mod stalls;
mod subjects;
mod tracker;
mod turnover;
mod workload;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use pith_loadgen::report::Output;
use pith_server::allocator::Selectable;

#[global_allocator]
static ALLOCATOR: tracker::Tracking<Selectable> = tracker::Tracking(Selectable);

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Memory and speed of Cloudflare's layouts, a map of messages, Segcache and pith
    Ladder(Job<ladder::Options>),
    /// Misses at equal memory, against Segcache's policies and LRU
    Misses(Job<misses::Options>),
    /// Entries held after the memory has been rewritten many times, against a fresh fill
    Turnover(Job<turnover::Options>),
    /// The longest single call during index growth, eviction, expiry and a purge
    Stalls(Job<stalls::Options>),
    /// Two shards on two cores, with local keys, borrowed keys and one hot key
    Cores(Job<cores::Options>),
    /// The time of each kind of call, by the number of entries
    Operations(Job<operations::Options>),
    /// What the symbol table saves on names that it was not trained on
    Names(Job<names::Options>),
    /// Upstream queries of simulated resolvers with private caches, a shared one, and leases
    Fleet(Job<fleet::Options>),
    /// pith-proxy and pithd against Unbound and Valkey, on hits in the shared tier
    Sidecar(Job<sidecar::Options>),
    /// The async client against the redis crate, with many tasks that make single calls
    Calls(Job<calls::Options>),
    /// The time that pithd takes to load a snapshot, against Redis
    Restart(Job<restart::Options>),
    /// pith import, export, snapshot and purge, against redis-cli. Needs `pith` beside this program
    Commands(Job<commands::Options>),
    /// Be pithd
    #[command(hide = true)]
    Pithd(Daemon),
    /// Be pith-proxy
    #[command(hide = true)]
    Proxy(Daemon),
    /// One row of the ladder, in a process of its own
    #[command(hide = true)]
    Rung { job: String },
}

#[derive(clap::Args)]
struct Job<T: clap::Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
struct Daemon {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    flags: Vec<OsString>,
}

impl Daemon {
    fn args(self) -> impl Iterator<Item = OsString> {
        std::iter::once(OsString::new()).chain(self.flags)
    }
}

impl<T: clap::Args> Job<T> {
    fn run(self, measure: fn(&T) -> Result<results::Results>) -> Result<()> {
        self.output.check()?;
        self.output.write(&measure(&self.options)?)
    }
}

fn main() -> Result<ExitCode> {
    let result = match Cli::parse().command {
        Command::Ladder(job) => job.run(ladder::run),
        Command::Misses(job) => job.run(misses::run),
        Command::Turnover(job) => job.run(turnover::run),
        Command::Stalls(job) => job.run(stalls::run),
        Command::Cores(job) => job.run(cores::run),
        Command::Operations(job) => job.run(operations::run),
        Command::Names(job) => job.run(names::run),
        Command::Fleet(job) => job.run(fleet::run),
        Command::Sidecar(job) => job.run(sidecar::run),
        Command::Calls(job) => job.run(calls::run),
        Command::Restart(job) => job.run(restart::run),
        Command::Commands(job) => job.run(commands::run),
        Command::Pithd(daemon) => return Ok(pith_server::main(daemon.args())),
        Command::Proxy(daemon) => return Ok(pith_proxy::main(daemon.args())),
        Command::Rung { job } => ladder::rung::serve(&job),
    };
    result.map(|()| ExitCode::SUCCESS)
}
