//! Decides where the allocators differ by more than the noise, and says so.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use pith_server::allocator::Allocator;
use serde::Serialize;

use super::{Arguments, Turn};
use crate::commands::charts::{self, OverTime};
use crate::commands::flags::name_of;
use crate::commands::workload::Summary;
use crate::driver::Tally;
use crate::figures::{Metric, Rounds, count, listed, percent};
use crate::layouts::Layout;
use crate::ratio::Spread;
use crate::report::{Findings, Report, Table};
use crate::target::Moment;

/// A smaller difference is no reason to choose an allocator, even if it is beyond the noise.
const WORTH_CHOOSING: f64 = 0.05;

#[derive(Serialize)]
pub struct Trial {
    traffic: Summary,
    layout: Option<Layout>,
    rounds: u32,
    churn_operations: u64,
    memory_limit_bytes: Option<u64>,
    allocators: BTreeMap<String, Contender>,
    /// For each metric, the allocators that another beats by more than the noise, and that other.
    verdicts: BTreeMap<Metric, Verdict>,
}

#[derive(Default, Serialize)]
struct Contender {
    #[serde(flatten)]
    spreads: BTreeMap<Metric, Spread>,
    /// Of the last round.
    timeline: Vec<Moment>,
    #[serde(skip)]
    rounds: Rounds,
    #[serde(skip)]
    churn: Tally,
}

#[derive(Serialize)]
struct Verdict {
    best: String,
    beats: Vec<String>,
    /// How far the worst of those is from the best, as a share of the worst.
    margin: f64,
}

impl Trial {
    pub(super) fn new(arguments: &Arguments, traffic: Summary) -> Self {
        Self {
            traffic,
            layout: arguments.layout,
            rounds: arguments.rounds,
            churn_operations: arguments.churn_operations(),
            memory_limit_bytes: arguments.layout.is_none().then_some(arguments.memory.0),
            allocators: BTreeMap::new(),
            verdicts: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, allocator: Allocator, turn: Turn) {
        let contender = self.allocators.entry(allocator.to_string()).or_default();
        contender.rounds.0.push(turn.figures);
        contender.churn.add(&turn.churn);
        (contender.spreads, contender.timeline) = (contender.rounds.spreads(), turn.timeline);
        let judged = self.metrics().into_iter().map(|metric| Some((metric, self.judge(metric)?)));
        self.verdicts = judged.flatten().collect();
    }

    fn metrics(&self) -> BTreeSet<Metric> {
        self.allocators.values().flat_map(|contender| contender.spreads.keys().copied()).collect()
    }

    fn judge(&self, metric: Metric) -> Option<Verdict> {
        let sign = if metric.is_more_better()? { -1.0 } else { 1.0 };
        let spreads =
            self.allocators.iter().flat_map(|(name, c)| Some((name, c.spreads.get(&metric)?)));
        let (best, lead) =
            spreads.clone().min_by(|a, b| (sign * a.1.median).total_cmp(&(sign * b.1.median)))?;
        let beaten = spreads.filter(|(_, spread)| lead.differs_from(spread));
        let margins = beaten.clone().map(|(_, other)| (lead.median / other.median - 1.0).abs());
        let beats = beaten.map(|(name, _)| name.clone()).collect();
        Some(Verdict { best: best.clone(), beats, margin: margins.reduce(f64::max)? })
    }

    fn finding(&self) -> Vec<String> {
        if self.rounds < 3 {
            return vec![
                "No difference can be called from fewer than three rounds.".into(),
                "The figures below show only what each allocator did once or twice.".into(),
            ];
        }
        let choice = |metric, good: &str, more: &str| {
            let verdict = self.verdicts.get(&metric).filter(|v| v.margin >= WORTH_CHOOSING)?;
            let (margin, others) = (percent(verdict.margin), listed(verdict.beats.clone()));
            Some(format!("{} {good}, with up to {margin} {more} than {others}.", verdict.best))
        };
        let speed = choice(Metric::OperationsPerSecond, "is the fastest", "more operations");
        let memory = choice(Metric::SettledBytes, "is the smallest", "less memory");
        match (speed, memory) {
            (None, None) => vec![
                "The allocators do not differ here, in speed or in memory, by enough to matter."
                    .into(),
                match self.layout {
                    None => "Keep the default. `--layout` shows a cache where they do.".into(),
                    Some(_) => "More --entries or --rounds may tell them apart.".into(),
                },
            ],
            (speed, memory) => vec![
                speed.unwrap_or("No difference in speed exceeds the noise.".into()),
                memory.unwrap_or("They need about the same memory.".into()),
            ],
        }
    }

    fn table(&self) -> Table {
        let names = self.allocators.keys().map(String::as_str);
        let header = [""].into_iter().chain(names).chain(["verdict"]);
        let mut table = Table::new("Speed during the churn, and memory", header);
        for metric in self.metrics() {
            let cells = self.allocators.values().map(|contender| {
                let spread = contender.spreads.get(&metric);
                spread.map(|spread| spread.show(|value| metric.show(value))).unwrap_or_default()
            });
            let verdict = match self.verdicts.get(&metric) {
                Some(Verdict { best, beats, .. }) => {
                    format!("{best} beats {}", listed(beats.clone()))
                }
                None if metric.is_more_better().is_none() => String::new(),
                None if self.rounds < 3 => "too few rounds".into(),
                None => "within noise".into(),
            };
            table.row(metric.label(), cells.chain([verdict]));
        }
        table
    }
}

impl Findings for Trial {
    fn report(&self) -> Report {
        let contenders =
            || self.allocators.iter().zip(0..).map(|((name, c), at)| (name.clone(), at, c));
        let series =
            contenders().map(|(name, at, contender)| (name, at, contender.timeline.clone()));
        let over_time = OverTime { series: series.collect(), marker: None };
        let bars = |metric: Metric| {
            let spreads = contenders().map(|(name, at, contender)| (name, at, &contender.spreads));
            charts::bars(metric.label().into(), metric, spreads)
        };
        let shown = [Metric::OperationsPerSecond, Metric::SettledBytes];
        let mut charts = Vec::from(shown.map(bars));
        charts.extend([over_time.memory(), over_time.throughput()]);
        let tallies = contenders().map(|(name, at, contender)| (name, at, &contender.churn));
        charts.extend(
            self.layout.is_none().then(|| charts::latency("Latency in the churn", tallies)),
        );

        let cache = match (self.layout, self.memory_limit_bytes) {
            (Some(layout), _) => format!("the layout {}; memory is its growth", name_of(layout)),
            (_, limit) => format!("pithd, limited to {}", ByteSize(limit.unwrap_or(0))),
        };
        Report {
            title: "pith-loadgen ab".into(),
            finding: self.finding(),
            facts: vec![
                self.traffic.fact(),
                ("cache", cache),
                (
                    "churn",
                    format!("{} operations for each allocator", count(self.churn_operations)),
                ),
                (
                    "rounds",
                    format!("{}; figures are medians, with the range in brackets", self.rounds),
                ),
            ],
            tables: vec![self.table()],
            notes: Vec::new(),
            charts,
        }
    }
}
