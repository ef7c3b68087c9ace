//! `compare`: one workload on pith and on each installed peer, interleaved and repeated.

mod findings;
mod rows;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use pith_server::allocator::Allocator;

use self::findings::Comparison;
use self::rows::{Row, Turn};
use super::options::{Traffic, between, duration, name_of};
use crate::dialect::Form;
use crate::driver::Shape;
use crate::figures::interleave;
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// What to measure, separated by commas
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "memory,put,get,multi-get,get-32,round-trip,evict"
    )]
    rows: Vec<Row>,
    /// Which servers to measure, separated by commas [default: all that are installed]
    #[arg(long, value_enum, value_delimiter = ',')]
    targets: Vec<Target>,
    /// How many times each server is started and measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// How long each row is measured in each round, after a tenth as long of warm-up
    #[arg(long, default_value = "1s", value_parser = duration)]
    duration: Duration,
    #[command(flatten)]
    shape: Shape,
    /// Requests a second in the tail rows
    #[arg(long, default_value_t = 50_000.0, value_parser = between(1.0, 1e9))]
    rate: f64,
    /// The form of keys and values
    #[arg(long, value_enum, default_value_t = Form::Native)]
    form: Form,
    /// Reach every server over TLS. This leaves out the floor
    #[arg(long)]
    tls: bool,
    /// The memory limit in the rows that evict
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    evict_memory: ByteSize,
    /// Cores for each server: pith's shards, memcached's workers, or the I/O threads of Redis
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shards: u16,
    /// pith's allocator
    #[arg(long, value_enum)]
    allocator: Option<Allocator>,
    #[command(flatten)]
    traffic: Traffic,
}

pub fn run(mut arguments: Arguments) -> Result<Comparison> {
    arguments.rows.sort();
    arguments.rows.dedup();
    ensure!(
        !arguments.tls || arguments.form == Form::Native,
        "--tls needs --form native, because pith's Redis listener has no TLS"
    );
    for target in &arguments.targets {
        ensure!(
            target.is_installed(),
            "{} is not on the PATH",
            target.program().unwrap_or_default()
        );
    }
    let is_wanted = |target: &Target| {
        (arguments.targets.is_empty() || arguments.targets.contains(target))
            && !(arguments.tls && *target == Target::Floor)
    };
    let wanted = Target::value_variants().iter().copied().filter(is_wanted);
    let (targets, not_found): (Vec<_>, _) = wanted.partition(|target| target.is_installed());

    let workload = arguments.traffic.load()?;
    let mut comparison = Comparison::new(&arguments, workload.summary.clone(), not_found);
    for stage in arguments.rows.chunk_by(|a, b| a.stage() == b.stage()) {
        for (round, target) in interleave(&targets, arguments.rounds) {
            let rows: Vec<_> = stage.iter().copied().filter(|row| row.suits(target)).collect();
            let Some(&first) = rows.first() else { continue };
            let context = |row| format!("{target}, row {}", name_of(row));
            let label = format!("round {round} of {}, {target}, ", arguments.rounds);
            let mut turn = Turn::begin(&arguments, &workload, target, &rows, label)
                .with_context(|| context(first))?;
            for row in rows {
                comparison.add(row, target, turn.play(row).with_context(|| context(row))?);
            }
            comparison.add_server(first.stage(), turn.server)?;
        }
    }
    comparison.finish()
}
