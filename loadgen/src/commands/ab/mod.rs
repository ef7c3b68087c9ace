//! `ab`: the same work under each allocator, interleaved and repeated.

mod findings;
mod layout;
mod server;

use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use pith_server::allocator::Allocator;
use pith_settings::parse::{self, count_in};

pub use self::layout::serve as serve_layout_trial;

use self::findings::Trial;
use super::flags::Concurrency;
use super::workload::Traffic;
use crate::driver::Tally;
use crate::figures::{Figures, interleave};
use crate::layouts::Layout;
use crate::target::Moment;

/// The churn has this many operations for each second of `--duration`.
const NOMINAL_RATE: f64 = 1e6;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Measure a cache that allocates for each entry, in process, instead of pithd
    #[arg(long, value_enum, conflicts_with_all = ["memory", "shards", "threads", "connections", "depth"])]
    layout: Option<Layout>,
    /// How many times each allocator is measured. A verdict needs three
    #[arg(long, default_value_t = 5, value_parser = count_in(1..=1000_u32))]
    rounds: u32,
    /// Sets the size of the churn: a million operations for each second, however long they take
    #[arg(long, default_value = "4s", value_parser = parse::timeout)]
    duration: Duration,
    /// The server's memory limit
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse::size)]
    memory: ByteSize,
    /// The server's shards
    #[arg(long, default_value_t = 1, value_parser = count_in(1..=1024_usize))]
    shards: usize,
    #[command(flatten)]
    concurrency: Concurrency,
    #[command(flatten)]
    traffic: Traffic,
}

/// What one allocator did in one round.
#[derive(serde::Serialize, serde::Deserialize)]
struct Turn {
    figures: Figures,
    timeline: Vec<Moment>,
    #[serde(skip)]
    churn: Tally,
}

pub fn run(arguments: Arguments) -> Result<Trial> {
    let workload = arguments.traffic.load()?;
    let mut trial = Trial::new(&arguments, workload.summary.clone());
    for (round, allocator) in interleave(&Allocator::ALL, arguments.rounds) {
        let label = format!("round {round} of {}, {allocator}, ", arguments.rounds);
        let turn = match arguments.layout {
            Some(layout) => layout::play(&arguments, layout, allocator, label),
            None => server::play(&arguments, &workload, allocator, label),
        };
        trial.add(allocator, turn.with_context(|| format!("under {allocator}"))?);
    }
    Ok(trial)
}

impl Arguments {
    fn churn_operations(&self) -> u64 {
        (self.duration.as_secs_f64() * NOMINAL_RATE).ceil() as u64
    }
}
