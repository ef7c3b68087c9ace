//! How the targets did in one row, over all rounds.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Row;
use crate::commands::charts;
use crate::commands::flags::name_of;
use crate::driver::{Shape, Tally};
use crate::figures::{Metric, Rounds, count};
use crate::ratio::Spread;
use crate::report::{Chart, Table};
use crate::target::{Measured, Target};

/// The columns of a row's table, where it has them.
const SHOWN: [Metric; 13] = [
    Metric::BytesPerEntry,
    Metric::Milliseconds,
    Metric::Entries,
    Metric::OperationsPerCpuSecond,
    Metric::OperationsPerSecond,
    Metric::CpuMicrosPerOperation,
    Metric::P50Micros,
    Metric::P99Micros,
    Metric::P999Micros,
    Metric::HitRatio,
    Metric::UpstreamShare,
    Metric::SettledBytes,
    Metric::ServerLoad,
];

type ByMetric = BTreeMap<Metric, Spread>;

#[derive(Serialize)]
pub struct Standing {
    #[serde(flatten)]
    shape: Shape,
    rate: Option<f64>,
    pub headline: Metric,
    best_peer: Option<Target>,
    targets: BTreeMap<Target, ByMetric>,
    /// How many times better pith is than each other target.
    ratios: BTreeMap<Target, ByMetric>,
    #[serde(skip)]
    row: Row,
    #[serde(skip)]
    rounds: BTreeMap<Target, (Rounds, Tally)>,
}

impl Standing {
    pub fn new(row: Row, headline: Metric, shape: Shape, rate: Option<f64>) -> Self {
        let (targets, ratios, rounds) = Default::default();
        Self { shape, rate, headline, best_peer: None, targets, ratios, row, rounds }
    }

    pub fn add(&mut self, target: Target, measured: Measured) {
        let (rounds, all) = self.rounds.entry(target).or_default();
        rounds.0.push(measured.figures);
        all.latency += measured.tally.latency;
    }

    pub fn summarize(&mut self) {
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

    /// The best peer, and how many times better pith is.
    pub fn lead(&self) -> Option<(Target, Spread)> {
        self.best_peer.and_then(|peer| Some((peer, self.ratio(peer)?)))
    }

    /// The headline figure of the first target, with its unit.
    pub fn first_figure(&self) -> Option<String> {
        let (target, spreads) = self.targets.first_key_value()?;
        let (figure, unit) = (spreads.get(&self.headline)?.median, self.headline.label());
        Some(format!(
            "In {}, {target} has {} {unit}.",
            name_of(self.row),
            self.headline.show(figure)
        ))
    }

    pub fn table(&self) -> Table {
        let has =
            |metric: &Metric| self.targets.values().any(|spreads| spreads.contains_key(metric));
        let others = SHOWN.into_iter().filter(|metric| *metric != self.headline && has(metric));
        let metrics: Vec<_> = [self.headline].into_iter().chain(others).collect();
        let header = [""].into_iter().chain(metrics.iter().map(|metric| metric.label()));
        let advantage = (!self.ratios.is_empty()).then_some("pith's advantage");
        let mut table = Table::new(self.title(), header.chain(advantage));
        for (&target, spreads) in &self.targets {
            let cell = |&metric: &Metric| match spreads.get(&metric) {
                Some(spread) if metric == self.headline => spread.show(|value| metric.show(value)),
                Some(spread) => metric.show(spread.median),
                None => String::new(),
            };
            let ratio = self.ratio(target).map(|ratio| ratio.to_string()).unwrap_or_default();
            table.row(target, metrics.iter().map(cell).chain(advantage.map(|_| ratio)));
        }
        table
    }

    pub fn bars(&self) -> Chart {
        let targets = self.targets.iter().map(|(&t, spreads)| (t.to_string(), t as usize, spreads));
        let title = format!("{}: {}", name_of(self.row), self.headline.label());
        charts::bars(title, self.headline, targets)
    }

    /// For the rows that are about latency.
    pub fn latency(&self) -> Option<Chart> {
        let tallies = self.rounds.iter().map(|(&t, (_, all))| (t.to_string(), t as usize, all));
        let title = format!("{}: latency by percentile", name_of(self.row));
        (self.shape == Shape::ONE_AT_A_TIME || self.rate.is_some())
            .then(|| charts::latency(&title, tallies))
    }

    fn ratio(&self, target: Target) -> Option<Spread> {
        self.ratios.get(&target)?.get(&self.headline).copied()
    }

    fn title(&self) -> String {
        match (self.headline, self.rate) {
            (Metric::BytesPerEntry | Metric::Milliseconds, _) => name_of(self.row),
            (_, None) => format!("{}: {}", name_of(self.row), self.shape),
            (_, Some(rate)) => format!("{}: {} a second", name_of(self.row), count(rate as u64)),
        }
    }
}
