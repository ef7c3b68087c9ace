//! Measures the shard and the client in process, beside their peers. Build it with `--release`.

mod calls;
mod check;
mod cores;
mod fleet;
mod ladder;
mod misses;
mod names;
mod operations;
mod results;
mod segcache_peer;
mod stalls;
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
    /// Traffic held after the memory has been rewritten many times, against a fresh fill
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
    /// The async client against the redis crate, with many tasks that make single calls
    Calls(Job<calls::Options>),
    /// Be pithd
    #[command(hide = true)]
    Pithd {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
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

impl<T: clap::Args> Job<T> {
    fn run(self, measure: fn(&T) -> Result<results::Results>) -> Result<()> {
        self.output.check()?;
        pith_loadgen::process::clean_up_on_signals()?;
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
        Command::Calls(job) => job.run(calls::run),
        Command::Pithd { flags } => {
            return Ok(pith_server::main(["pithd".into()].into_iter().chain(flags)));
        }
        Command::Rung { job } => ladder::rung::serve(&job),
    };
    result.map(|()| ExitCode::SUCCESS)
}
