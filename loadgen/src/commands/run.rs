//! `run`: fills one pithd, then looks entries up as a resolver would.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use pith_protocol::Counters;
use serde::Serialize;

use super::charts;
use super::options::{Destination, Summary, Traffic, between, duration};
use crate::driver::{Pace, Plan, Pool, Shape, Tally};
use crate::figures::{Figures, Metric, count};
use crate::report::{Findings, Report, Table};
use crate::target::{Measured, Moment, Server, Status};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// How long to measure lookups
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// How long to look up before measuring
    #[arg(long, default_value = "1s", value_parser = duration)]
    warmup: Duration,
    /// Lookups a second, in an open loop. Without it, each reply lets another request go
    #[arg(long, value_parser = between(1.0, 1e9))]
    rate: Option<f64>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Serialize)]
pub struct Run {
    traffic: Summary,
    rate: Option<f64>,
    /// Absent if the fill added no entry, or evicted some.
    bytes_per_entry: Option<f64>,
    fill: Phase,
    #[serde(flatten)]
    load: Load,
}

pub fn run(arguments: Arguments) -> Result<Run> {
    let Arguments { duration, warmup, rate, shape, traffic, destination } = arguments;
    let workload = traffic.load()?;
    let (mut server, namespace) = destination.open(&workload.answers)?;

    let empty = server.counters()?;
    server.note(0.0)?;
    let fill = server.measure(
        "fill",
        &mut Pool { namespace, ..workload.pool() }.fill(),
        Plan::whole(shape),
    )?;
    let bytes_per_entry = bytes_per_entry(&empty, &server.counters()?);

    let plan = Plan { shape, pace: rate.map_or(Pace::Closed, Pace::Rate), warmup, duration };
    let lookups = server.measure("lookups", &mut workload.resolves(namespace)?, plan)?;
    let load = Load::new(server, namespace, shape, lookups)?;
    let fill = Phase::new(fill, load.server.shards);
    Ok(Run { traffic: workload.summary, rate, bytes_per_entry, fill, load })
}

/// The growth in resident memory over the growth in entries, if nothing was evicted.
pub fn bytes_per_entry(before: &Counters, after: &Counters) -> Option<f64> {
    let growth =
        |name| after.get(name).unwrap_or(&0).saturating_sub(*before.get(name).unwrap_or(&0));
    let is_known = growth("entries") > 0 && growth("evictions") == 0;
    is_known.then(|| growth("rss_bytes") as f64 / growth("entries") as f64)
}

impl Findings for Run {
    fn report(&self) -> Report {
        let mut report = self.load.report("pith-loadgen run", Some(&self.fill));
        report.facts.insert(0, self.traffic.fact());
        report.facts.extend(
            self.rate.map(|rate| ("open loop", format!("{} lookups a second", count(rate as u64)))),
        );
        let per_entry = self.bytes_per_entry.map(|bytes| format!("{bytes:.1} resident bytes"));
        let unknown = "not measured: the fill evicted entries, or added none";
        report.facts.push(("per entry", per_entry.unwrap_or(unknown.into())));
        report
    }
}

/// One stretch of load.
#[derive(Serialize)]
pub struct Phase {
    #[serde(flatten)]
    figures: Figures,
    seconds: f64,
    operations: u64,
    hits: u64,
    misses: u64,
    stored: u64,
    refused: BTreeMap<&'static str, u64>,
    generator_bound: bool,
    held_its_pace: bool,
    #[serde(skip)]
    tally: Tally,
}

impl Phase {
    fn new(measured: Measured, shards: usize) -> Self {
        let (generator_bound, held_its_pace) =
            (measured.is_generator_bound(shards), measured.held_its_pace());
        let Measured { tally, figures } = measured;
        Self {
            generator_bound,
            held_its_pace,
            figures,
            seconds: tally.elapsed.as_secs_f64(),
            operations: tally.operations(),
            hits: tally.hits,
            misses: tally.misses,
            stored: tally.stored,
            refused: tally.refused.clone(),
            tally,
        }
    }

    fn notes(&self, name: &str) -> impl Iterator<Item = String> {
        let bound = self.generator_bound.then(|| {
            format!("{name}: the generator was the bottleneck, so the server can go faster. Its CPU per operation still holds.")
        });
        let late = (!self.held_its_pace).then(|| {
            format!(
                "{name}: the pace was not held. Requests were {:.2?} behind at the end.",
                self.tally.behind.unwrap_or_default()
            )
        });
        let refused = self.refused.iter().map(move |(reason, &puts)| {
            format!("{name}: {} answers were refused as {reason}.", count(puts))
        });
        bound.into_iter().chain(late).chain(refused)
    }
}

/// Lookups on one pithd, and the server's state after them.
#[derive(Serialize)]
pub struct Load {
    #[serde(flatten)]
    shape: Shape,
    namespace: u32,
    lookups: Phase,
    server: Status,
    timeline: Vec<Moment>,
}

impl Load {
    pub fn new(
        mut server: Server,
        namespace: u32,
        shape: Shape,
        lookups: Measured,
    ) -> Result<Self> {
        let status = server.control.status()?;
        let lookups = Phase::new(lookups, status.shards);
        Ok(Self { shape, namespace, lookups, server: status, timeline: server.timeline })
    }

    pub fn report(&self, title: &str, fill: Option<&Phase>) -> Report {
        let phases: Vec<_> = fill
            .map(|fill| ("fill", fill))
            .into_iter()
            .chain([("lookups", &self.lookups)])
            .collect();
        let mut table =
            Table::new("Results", [""].into_iter().chain(phases.iter().map(|phase| phase.0)));
        table.row("operations", phases.iter().map(|(_, phase)| count(phase.operations)));
        table.row("answers checked", phases.iter().map(|(_, phase)| count(phase.hits)));
        for metric in self.lookups.figures.keys() {
            let show = |phase: &Phase| phase.figures.get(metric).map(|&value| metric.show(value));
            table.row(
                metric.label(),
                phases.iter().map(|(_, phase)| show(phase).unwrap_or_default()),
            );
        }

        let Status { version, allocator, shards, counters } = &self.server;
        let counter = |name| counters.get(name).copied().unwrap_or(0);
        let (entries, evictions) = (count(counter("entries")), count(counter("evictions")));
        let resident = Metric::SettledBytes.show(counter("rss_bytes") as f64);
        let timelines = [(String::new(), &self.timeline[..])];
        Report {
            title: title.into(),
            facts: vec![
                (
                    "server",
                    format!(
                        "pithd {version}, shards: {shards}, allocator: {allocator}, namespace: {}",
                        self.namespace
                    ),
                ),
                ("load", self.shape.to_string()),
                (
                    "at the end",
                    format!("{entries} entries, {evictions} evictions, {resident} resident"),
                ),
            ],
            tables: vec![table],
            notes: phases.iter().flat_map(|(name, phase)| phase.notes(name)).collect(),
            charts: vec![
                charts::latency(
                    "Latency by percentile",
                    phases.iter().map(|(name, phase)| (name.to_string(), &phase.tally)),
                ),
                charts::throughput(&timelines),
                charts::memory(&timelines),
            ],
        }
    }
}
