//! Gathers a comparison's rows into a report.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::standing::Standing;
use super::{Arguments, Interface, Row, Stage};
use crate::commands::charts::OverTime;
use crate::commands::flags::name_of;
use crate::commands::workload::Summary;
use crate::driver::Shape;
use crate::figures::{Metric, listed};
use crate::process;
use crate::ratio::Spread;
use crate::report::{Bar, Chart, Findings, Plot, Report, Table};
use crate::target::{Measured, Moment, Server, Target};

/// In a fill of fewer, a server's fixed costs outweigh those of its entries.
const FEW_ENTRIES: u64 = 100_000;
/// A ratio that is within this of 1 is called level.
const LEVEL: f64 = 0.05;

#[derive(Serialize)]
pub struct Comparison {
    traffic: Summary,
    form: Interface,
    tls: bool,
    rounds: u32,
    shards: usize,
    pinned: bool,
    versions: BTreeMap<Target, String>,
    not_found: Vec<Target>,
    rows: BTreeMap<Row, Standing>,
    warnings: Vec<String>,
    /// Where each kind of problem came up.
    #[serde(skip)]
    problems: BTreeMap<&'static str, BTreeMap<Row, BTreeSet<Target>>>,
    #[serde(skip)]
    usual: (Shape, f64),
    #[serde(skip)]
    timelines: BTreeMap<Target, Vec<Moment>>,
}

impl Comparison {
    pub fn new(arguments: &Arguments, traffic: Summary, not_found: Vec<Target>) -> Self {
        Self {
            traffic,
            form: arguments.form,
            tls: arguments.tls,
            rounds: arguments.rounds,
            shards: arguments.shards,
            pinned: arguments.shards + arguments.concurrency.threads <= process::cpu_count(),
            versions: BTreeMap::new(),
            not_found,
            rows: BTreeMap::new(),
            warnings: Vec::new(),
            problems: BTreeMap::new(),
            usual: (arguments.shape(), arguments.rate),
            timelines: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, row: Row, stage: Stage, target: Target, measured: Measured) {
        for problem in problems(row, &measured, self.shards) {
            self.problems.entry(problem).or_default().entry(row).or_default().insert(target);
        }
        self.versions.entry(target).or_insert_with(|| target.version());
        let (shape, rate) = (row.shape(self.usual.0), row.is_paced().then_some(self.usual.1));
        let new = || Standing::new(row, row.headline(stage), shape, rate);
        self.rows.entry(row).or_insert_with(new).add(target, measured);
    }

    pub fn add_timeline(&mut self, stage: Stage, server: &Server) {
        if matches!(stage, Stage::Filled | Stage::Udp) && server.target != Target::Floor {
            self.timelines.insert(server.target, server.timeline.moments.clone());
        }
    }

    pub fn finish(mut self) -> Result<Self> {
        ensure!(!self.rows.is_empty(), "none of these rows can be measured on these targets");
        self.rows.values_mut().for_each(Standing::summarize);
        for (problem, rows) in &self.problems {
            let places = rows.iter().map(|(&row, targets)| {
                format!("{} ({})", name_of(row), listed(targets.iter().map(Target::to_string)))
            });
            self.warnings.push(format!("In {}: {problem}.", listed(places)));
        }
        Ok(self)
    }

    /// Each row that has a peer, with the best one and pith's advantage over it.
    fn leads(&self) -> impl Iterator<Item = (Row, Target, Spread)> {
        let lead = |(&row, standing): (_, &Standing)| standing.lead().map(|(p, by)| (row, p, by));
        self.rows.iter().filter_map(lead)
    }

    fn finding(&self) -> Vec<String> {
        let rows_where = |is_wanted: fn(f64) -> bool| {
            let wanted = self.leads().filter(|(.., ratio)| is_wanted(ratio.median));
            wanted.map(|(row, _, by)| format!("{} ({:.2}×)", name_of(row), by.median)).collect()
        };
        let groups: [(_, Vec<_>); 3] = [
            ("pith is ahead of the best peer in", rows_where(|ratio| ratio > 1.0 + LEVEL)),
            ("It is level in", rows_where(|ratio| (ratio - 1.0).abs() <= LEVEL)),
            ("It is behind in", rows_where(|ratio| ratio < 1.0 - LEVEL)),
        ];
        let [ahead, level, behind] = groups
            .map(|(start, rows)| (!rows.is_empty()).then(|| format!("{start} {}.", listed(rows))));
        if self.leads().next().is_none() {
            let alone = "No row has both pith and a peer, so there is nothing to compare.".into();
            let figures = self.rows.values().filter_map(Standing::first_figure).take(2);
            return [alone].into_iter().chain(figures).collect();
        }
        let ahead = ahead.unwrap_or("pith is ahead of the best peer in no row.".into());
        let behind = behind.unwrap_or("It is behind in no row.".into());
        [Some(ahead), level, Some(behind)].into_iter().flatten().collect()
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let versions = self.versions.iter().map(|(t, number)| format!("{t} {number}"));
        let versions: Vec<_> = versions.map(|version| version.trim().to_owned()).collect();
        let placement = match self.pinned {
            true => "pinned apart from the generator",
            false => "sharing CPUs with the generator",
        };
        vec![
            self.traffic.fact(),
            ("form", name_of(self.form) + if self.tls { ", over TLS" } else { "" }),
            ("servers", versions.join(", ")),
            ("cores", format!("{} for each server, {placement}", self.shards)),
            ("rounds", format!("{}; figures are medians, with the range in brackets", self.rounds)),
        ]
    }
}

/// What makes a measurement less than it seems.
fn problems(row: Row, measured: &Measured, shards: usize) -> impl Iterator<Item = &'static str> {
    let figure = |metric| measured.figures.get(&metric).copied();
    let filled = match row {
        Row::Memory => figure(Metric::Entries).map(|entries| entries as u64),
        Row::Put | Row::PutLeased => Some(measured.tally.operations()),
        _ => None,
    };
    let should_hit = matches!(row, Row::Hit | Row::HitTcp | Row::CachedbHit);
    let problems = [
        (
            filled.is_some_and(|entries| entries < FEW_ENTRIES),
            "too few entries for the figure to mean much; give more with --entries or --file",
        ),
        (
            measured.is_generator_bound(shards),
            "the generator was the bottleneck, so operations/s is a lower bound",
        ),
        (!measured.held_its_pace(), "the rate was not held; lower --rate"),
        (!measured.tally.refused.is_empty(), "some puts were refused"),
        (should_hit && figure(Metric::UpstreamShare) > Some(0.01), "over 1% were not hits"),
    ];
    problems.into_iter().filter_map(|(applies, problem)| applies.then_some(problem))
}

impl Findings for Comparison {
    fn report(&self) -> Report {
        let title = "pith against each row's best peer";
        let mut summary = Table::new(title, ["", "judged by", "best peer", "pith's advantage"]);
        let mut ratios = Vec::new();
        for (row, peer, value) in self.leads() {
            let judge = self.rows[&row].headline.label().into();
            summary.row(name_of(row), [judge, peer.to_string(), value.to_string()]);
            let (name, text) =
                (format!("{} ({peer})", name_of(row)), format!("{:.2}×", value.median));
            ratios.push(Bar { name, value, text, group: 0 });
        }
        let summary = (!ratios.is_empty()).then_some(summary);
        let ratios =
            Chart { title: title.into(), is_more_better: true, plot: Plot::Ratios(ratios) };
        let series = self.timelines.iter().map(|(&t, at)| (t.to_string(), t as usize, at.clone()));
        let charts = [ratios]
            .into_iter()
            .chain(self.rows.values().map(Standing::bars))
            .chain(self.rows.values().filter_map(Standing::latency))
            .chain([OverTime { series: series.collect(), marker: None }.memory()]);
        let missing = self.not_found.iter().filter_map(|target| target.program());
        Report {
            title: "pith-loadgen compare".into(),
            finding: self.finding(),
            facts: self.facts(),
            tables: summary.into_iter().chain(self.rows.values().map(Standing::table)).collect(),
            notes: missing
                .map(|program| format!("{program} was not found on the PATH."))
                .chain(self.warnings.clone())
                .collect(),
            charts: charts.collect(),
        }
    }
}
