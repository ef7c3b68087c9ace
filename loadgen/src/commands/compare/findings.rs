//! Gathers a comparison's rounds into ratios, tables and charts.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Arguments;
use super::rows::{Row, Stage};
use crate::commands::charts;
use crate::commands::options::{Summary, name_of};
use crate::dialect::Form;
use crate::driver::{Shape, Tally};
use crate::figures::{Metric, Rounds, count};
use crate::process;
use crate::ratio::Spread;
use crate::report::{Bar, Chart, Findings, Report, Table};
use crate::target::{Measured, Moment, Server, Target};

/// In a fill of fewer, a server's fixed costs outweigh those of its entries.
const FEW_ENTRIES: u64 = 100_000;

/// The columns of a row's table, where it has them.
const SHOWN: [Metric; 9] = [
    Metric::BytesPerEntry,
    Metric::Entries,
    Metric::OperationsPerSecond,
    Metric::CpuMicrosPerOperation,
    Metric::P50Micros,
    Metric::P99Micros,
    Metric::P999Micros,
    Metric::HitRatio,
    Metric::ServerLoad,
];

type ByMetric = BTreeMap<Metric, Spread>;

#[derive(Serialize)]
pub struct Comparison {
    traffic: Summary,
    form: Form,
    tls: bool,
    rounds: u32,
    shards: usize,
    pinned: bool,
    versions: BTreeMap<Target, String>,
    not_found: Vec<Target>,
    rows: BTreeMap<Row, Standing>,
    warnings: Vec<String>,
    #[serde(skip)]
    usual: (Shape, f64),
    #[serde(skip)]
    timelines: BTreeMap<Target, Vec<Moment>>,
}

/// How the targets did in one row.
#[derive(Serialize)]
struct Standing {
    #[serde(flatten)]
    shape: Shape,
    rate: Option<f64>,
    headline: Metric,
    best_peer: Option<Target>,
    targets: BTreeMap<Target, ByMetric>,
    /// How many times better pith is than each other target.
    ratios: BTreeMap<Target, ByMetric>,
    #[serde(skip)]
    rounds: BTreeMap<Target, (Rounds, Tally)>,
}

impl Comparison {
    pub fn new(arguments: &Arguments, traffic: Summary, not_found: Vec<Target>) -> Self {
        let shards = arguments.shards.into();
        Self {
            traffic,
            form: arguments.form,
            tls: arguments.tls,
            rounds: arguments.rounds,
            shards,
            pinned: shards < process::cpu_count(),
            versions: BTreeMap::new(),
            not_found,
            rows: BTreeMap::new(),
            warnings: Vec::new(),
            usual: (arguments.shape, arguments.rate),
            timelines: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, row: Row, target: Target, measured: Measured) {
        let filled = match row {
            Row::Memory => measured.figures.get(&Metric::Entries).map(|&entries| entries as u64),
            Row::Put => Some(measured.tally.operations()),
            _ => None,
        };
        let problems = [
            (
                filled.is_some_and(|entries| entries < FEW_ENTRIES),
                "too few entries for the figure to mean much; give more with --entries or --file",
            ),
            (
                measured.is_generator_bound(self.shards),
                "the generator was the bottleneck, so operations/s is a lower bound",
            ),
            (!measured.held_its_pace(), "the rate was not held; lower --rate"),
            (!measured.tally.refused.is_empty(), "some puts were refused"),
        ];
        for (_, problem) in problems.into_iter().filter(|problem| problem.0) {
            let warning = format!("{}, {target}: {problem}.", name_of(row));
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        let standing = self.rows.entry(row).or_insert_with(|| Standing {
            shape: row.shape(self.usual.0),
            rate: row.is_paced().then_some(self.usual.1),
            headline: row.headline(),
            best_peer: None,
            targets: BTreeMap::new(),
            ratios: BTreeMap::new(),
            rounds: BTreeMap::new(),
        });
        let (rounds, all) = standing.rounds.entry(target).or_default();
        rounds.0.push(measured.figures);
        all.latency += measured.tally.latency;
    }

    pub fn add_server(&mut self, stage: Stage, mut server: Server) -> Result<()> {
        self.versions.insert(server.target, server.control.status()?.version);
        if stage == Stage::Filled && server.target != Target::Floor {
            self.timelines.insert(server.target, server.timeline);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Self> {
        ensure!(!self.rows.is_empty(), "none of these rows can be measured on these targets");
        self.rows.values_mut().for_each(Standing::summarize);
        Ok(self)
    }
}

impl Standing {
    fn summarize(&mut self) {
        for (&target, (rounds, _)) in &self.rounds {
            let spreads = rounds.spreads();
            if let Some((pith, _)) =
                self.rounds.get(&Target::Pith).filter(|_| target != Target::Pith)
            {
                let ratios = spreads
                    .keys()
                    .filter_map(|&metric| Some((metric, pith.advantage(rounds, metric)?)));
                self.ratios.insert(target, ratios.collect());
            }
            self.targets.insert(target, spreads);
        }
        let sign = if self.headline.is_more_better() == Some(true) { -1.0 } else { 1.0 };
        let peers = self.targets.iter().filter(|(target, _)| target.program().is_some());
        let scores = peers.filter_map(|(&target, spreads)| {
            Some((target, sign * spreads.get(&self.headline)?.median))
        });
        self.best_peer = scores.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(target, _)| target);
    }

    fn ratio(&self, target: Target) -> Option<Spread> {
        self.ratios.get(&target)?.get(&self.headline).copied()
    }

    fn title(&self, row: Row) -> String {
        match (row, self.rate) {
            (Row::Memory, _) => name_of(row),
            (_, None) => format!("{}: {}", name_of(row), self.shape),
            (_, Some(rate)) => format!("{}: {} a second", name_of(row), count(rate as u64)),
        }
    }

    fn table(&self, row: Row) -> Table {
        let has =
            |metric: &Metric| self.targets.values().any(|spreads| spreads.contains_key(metric));
        let metrics: Vec<_> = SHOWN.into_iter().filter(has).collect();
        let header = [""].into_iter().chain(metrics.iter().map(|metric| metric.label()));
        let mut table = Table::new(self.title(row), header.chain(["pith's advantage"]));
        for (&target, spreads) in &self.targets {
            let cell = |&metric: &Metric| match spreads.get(&metric) {
                Some(spread) if metric == self.headline => spread.show(|value| metric.show(value)),
                Some(spread) => metric.show(spread.median),
                None => String::new(),
            };
            table.row(
                target,
                metrics.iter().map(cell).chain(self.ratio(target).map(|ratio| ratio.to_string())),
            );
        }
        table
    }

    fn bars(&self, row: Row, metric: Metric) -> Chart {
        let targets = self
            .targets
            .iter()
            .map(|(&target, spreads)| (target.to_string(), target as usize, spreads));
        charts::bars(format!("{}: {}", name_of(row), metric.label()), metric, targets)
    }
}

impl Findings for Comparison {
    fn report(&self) -> Report {
        let title = "pith against the best peer of each row (above 1× is better)";
        let mut summary = Table::new(title, ["", "judged by", "best peer", "pith's advantage"]);
        let (mut tables, mut charts, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
        for (&row, standing) in &self.rows {
            tables.push(standing.table(row));
            charts.push(standing.bars(row, standing.headline));
            if standing.headline == Metric::CpuMicrosPerOperation {
                charts.push(standing.bars(row, Metric::OperationsPerSecond));
            }
            if let Some(peer) = standing.best_peer
                && let Some(value) = standing.ratio(peer)
            {
                summary.row(
                    name_of(row),
                    [standing.headline.label().into(), peer.to_string(), value.to_string()],
                );
                let (name, text) =
                    (format!("{} ({peer})", name_of(row)), format!("{:.2}×", value.median));
                ratios.push(Bar { name, value, text, group: 0 });
            }
        }
        if !ratios.is_empty() {
            tables.push(summary);
            charts.insert(0, Chart::Bars { title: title.into(), bars: ratios });
        }
        for (&row, standing) in self
            .rows
            .iter()
            .filter(|(row, _)| matches!(row, Row::Get | Row::RoundTrip) || row.is_paced())
        {
            let tallies =
                standing.rounds.iter().map(|(target, (_, all))| (target.to_string(), all));
            charts.push(charts::latency(
                &format!("{}: latency by percentile", name_of(row)),
                tallies,
            ));
        }
        let timelines: Vec<_> = self
            .timelines
            .iter()
            .map(|(target, moments)| (target.to_string(), &moments[..]))
            .collect();
        charts.extend((!timelines.is_empty()).then(|| charts::memory(&timelines)));

        let versions = self
            .versions
            .iter()
            .map(|(target, version)| format!("{target} {version}").trim().to_owned());
        let placement = if self.pinned {
            "pinned apart from the generator"
        } else {
            "sharing CPUs with the generator"
        };
        let missing = self.not_found.iter().filter_map(|target| target.program());
        Report {
            title: "pith-loadgen compare".into(),
            facts: vec![
                self.traffic.fact(),
                ("form", name_of(self.form) + if self.tls { ", over TLS" } else { "" }),
                ("servers", versions.collect::<Vec<_>>().join(", ")),
                ("cores", format!("{} for each server, {placement}", self.shards)),
                (
                    "rounds",
                    format!("{}; figures are medians, with the range in brackets", self.rounds),
                ),
            ],
            tables,
            notes: missing
                .map(|program| format!("{program} was not found on the PATH."))
                .chain(self.warnings.clone())
                .collect(),
            charts,
        }
    }
}
