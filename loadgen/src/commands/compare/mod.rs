//! `compare`: one workload on pith and on each installed peer, interleaved and repeated.
//!
//! A *turn* is one server's time at the rows of one stage.

mod cache_turn;
mod dns_turn;
mod findings;
mod row;
mod saving_turn;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use pith_server::allocator::Allocator;
use pith_settings::parse::{self, count_in, number_in};

use self::cache_turn::CacheTurn;
use self::dns_turn::DnsTurn;
use self::findings::Comparison;
use self::row::{Interface, Row, Stage};
use self::saving_turn::SavingTurn;
use super::flags::{Concurrency, name_of};
use super::workload::{Traffic, Workload};
use crate::driver::Shape;
use crate::figures::interleave;
use crate::process;
use crate::target::{Measured, Server, Target, Upstream};
use crate::traffic::NameSpace;

/// How many names DNS servers are asked for, unless told otherwise.
const USUAL_NAMES: u64 = 200_000;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// How the servers are reached
    #[arg(long, value_enum, default_value_t = Interface::Native)]
    form: Interface,
    /// What to measure, separated by commas [default: memory, put, get, multi-get, get-32,
    /// round-trip and evict; with --form dns, all of its rows but the cachedb ones]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Row>,
    /// Which servers to measure, separated by commas [default: all that are installed]
    #[arg(long, value_enum, value_delimiter = ',')]
    targets: Vec<Target>,
    /// How many times each server is started and measured
    #[arg(long, default_value_t = 3, value_parser = count_in(1..=1000_u32))]
    rounds: u32,
    /// How long each row is measured in each round, after a tenth as long of warm-up
    #[arg(long, default_value = "1s", value_parser = parse::duration)]
    duration: Duration,
    #[command(flatten)]
    concurrency: Concurrency,
    /// Requests a second in the tail rows
    #[arg(long, default_value = "50k", value_parser = number_in(1.0..=1e9))]
    rate: f64,
    /// Reach every server over TLS. This leaves out the floor
    #[arg(long)]
    tls: bool,
    /// The memory limit in the rows that evict
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse::size)]
    evict_memory: ByteSize,
    /// Cores for each server: pith's shards, memcached's workers, or the I/O threads of Redis
    #[arg(long, default_value_t = 1, value_parser = count_in(1..=1024_usize))]
    shards: usize,
    /// pithd's --busy-poll. With 0, its CPU figures include no polling [default: as pithd has it]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    busy_poll: Option<Duration>,
    /// pith's allocator
    #[arg(long, value_enum)]
    allocator: Option<Allocator>,
    #[command(flatten)]
    traffic: Traffic,
}

trait Turn {
    /// Rows are played in their own order, each at most once.
    fn play(&mut self, row: Row) -> Result<Measured>;

    fn server(&self) -> &Server;
}

pub fn run(mut arguments: Arguments) -> Result<Comparison> {
    let rows = arguments.staged_rows()?;
    let (targets, not_found) = arguments.targets_for(&rows)?;
    let (workload, upstream) = arguments.prepare()?;
    let mut comparison = Comparison::new(&arguments, workload.summary.clone(), not_found);
    for rows in rows.chunk_by(|a, b| a.0 == b.0) {
        let stage = rows[0].0;
        for (round, target) in interleave(&targets, arguments.rounds) {
            let rows = rows.iter().map(|row| row.1).filter(|row| row.suits(stage, target));
            let rows: Vec<_> = rows.collect();
            let Some(&first) = rows.first() else { continue };
            let context = |row| format!("{target}, row {}", name_of(row));
            let label = format!("round {round} of {}, {target}, ", arguments.rounds);
            let entrant =
                Entrant { arguments: &arguments, workload: &workload, target, stage, label };
            let mut turn =
                entrant.begin(&rows, upstream.as_ref()).with_context(|| context(first))?;
            for row in rows {
                comparison.add(row, stage, target, turn.play(row).with_context(|| context(row))?);
            }
            comparison.add_timeline(stage, turn.server());
        }
    }
    comparison.finish()
}

/// A server that is about to have its turn.
struct Entrant<'a> {
    arguments: &'a Arguments,
    workload: &'a Workload,
    target: Target,
    stage: Stage,
    label: String,
}

impl<'a> Entrant<'a> {
    /// Starts the server, and brings it to the state that `rows` need.
    fn begin(
        self,
        rows: &[Row],
        upstream: Option<&'a Arc<Upstream>>,
    ) -> Result<Box<dyn Turn + 'a>> {
        Ok(match upstream {
            Some(upstream) => Box::new(DnsTurn::begin(self, upstream)?),
            None if self.stage == Stage::Saving => Box::new(SavingTurn::begin(self, rows)?),
            None => Box::new(CacheTurn::begin(self, rows)?),
        })
    }
}

impl Arguments {
    fn shape(&self) -> Shape {
        self.concurrency.shape_or(self.form.usual_shape())
    }

    /// The rows in the order of play.
    fn staged_rows(&self) -> Result<Vec<(Stage, Row)>> {
        let form = self.form;
        ensure!(
            !self.tls || form == Interface::Native,
            "--tls needs --form native, because only pith's own protocol has TLS"
        );
        ensure!(
            self.shards == 1 || form != Interface::Dns,
            "--form dns gives each server one core"
        );
        let mut staged = Vec::new();
        for &row in if self.rows.is_empty() { form.usual_rows() } else { &self.rows } {
            let (name, form_name) = (name_of(row), name_of(form));
            match row.stage(form) {
                None => {
                    bail!("--form {form_name} has no row {name}; --help says what each row needs")
                }
                Some(Stage::UnixSocket | Stage::Saving) if self.tls => {
                    bail!("the row {name} cannot be measured with --tls")
                }
                Some(stage) => staged.push((stage, row)),
            }
        }
        staged.sort();
        staged.dedup();
        Ok(staged)
    }

    /// Those that can take part, and those that could if they were installed.
    fn targets_for(&self, rows: &[(Stage, Row)]) -> Result<(Vec<Target>, Vec<Target>)> {
        let has_row = |target: Target| rows.iter().any(|&(stage, row)| row.suits(stage, target));
        for &target in &self.targets {
            let program = target.program().unwrap_or_default();
            ensure!(target.is_installed(), "{program} is not on the PATH");
            let is_usable = has_row(target) || target == Target::Floor;
            ensure!(
                is_usable,
                "{target} has none of these rows with --form {}",
                name_of(self.form)
            );
        }
        let wanted = Target::value_variants().iter().copied().filter(|&target| {
            (self.targets.is_empty() || self.targets.contains(&target))
                && has_row(target)
                && !(self.tls && target == Target::Floor)
        });
        Ok(wanted.partition(|target| target.is_installed()))
    }

    /// The traffic and, for DNS servers, the upstream that they fetch it from.
    fn prepare(&mut self) -> Result<(Workload, Option<Arc<Upstream>>)> {
        if self.form != Interface::Dns {
            return Ok((self.traffic.load()?, None));
        }
        self.traffic.entries.get_or_insert(USUAL_NAMES);
        let workload = self.traffic.load()?;
        let (names, answers) = NameSpace::of(&workload.answers)?;
        // So that the upstream's threads start on the generator's CPUs.
        process::set_cpus_apart(1, self.concurrency.threads)?;
        Ok((workload.narrowed_to(answers), Some(Upstream::start(names)?)))
    }
}
