//! Puts the results of `run` and `replay` in words, tables and charts.

use super::{Disturbance, Load, Loads, Phase};
use crate::commands::charts::{self, OverTime};
use crate::figures::{Metric, count, counted, percent, three_digits};
use crate::report::{Report, Table};
use crate::target::{Moment, Status};

impl Loads {
    pub fn report(&self, title: &str) -> Report {
        let phases: Vec<_> = match &self.with_two_copies {
            Some(_) => self.all().map(|load| (load.name(), &load.lookups)).collect(),
            None => {
                let fill = self.first.fill.iter().map(|fill| ("fill", fill));
                fill.chain([("lookups", &self.first.lookups)]).collect()
            }
        };
        let over_time = self.over_time();
        let tallies =
            phases.iter().zip(0..).map(|((name, p), at)| (name.to_string(), at, &p.tally));
        let mut report = Report {
            title: title.into(),
            finding: self.first.finding(),
            facts: self.first.facts(),
            tables: vec![results(&phases)],
            notes: phases.iter().flat_map(|(name, phase)| phase.notes(name)).collect(),
            charts: vec![
                charts::latency("Latency by percentile", tallies),
                over_time.throughput(),
                over_time.hit_ratio(),
                over_time.memory(),
            ],
        };
        if let Some(event) = &self.first.event {
            report.finding = self.all().filter_map(Load::event_finding).collect();
            report.finding.push(all_right(self.all().map(|l| l.lookups.tally.hits).sum()));
            report.tables.insert(0, self.event_table(event));
            let hit_ratio = report.charts.remove(2);
            report.charts.splice(..0, [hit_ratio, over_time.latency()]);
        }
        report
    }

    fn event_table(&self, event: &Disturbance) -> Table {
        let header = [""].into_iter().chain(self.all().map(Load::name));
        let mut table = Table::new(format!("A node is {}", event.kind.past_tense()), header);
        let columns: Vec<_> = self.all().flat_map(|l| &l.event).map(Disturbance::cells).collect();
        for (at, label) in Disturbance::LABELS.into_iter().enumerate() {
            table.row(label, columns.iter().map(|cells| cells[at].clone()));
        }
        table
    }

    /// Fills take different times, so the timelines are shifted until their events coincide.
    fn over_time(&self) -> OverTime {
        let event_at = |load: &Load| load.event.as_ref().map_or(0.0, |event| event.seconds);
        let latest = self.all().map(event_at).fold(0.0, f64::max);
        let series = self.all().zip(0..).map(|(load, group)| {
            let shifted =
                |at: &Moment| Moment { seconds: at.seconds + latest - event_at(load), ..*at };
            (load.name().to_owned(), group, load.timeline.moments.iter().map(shifted).collect())
        });
        let event = self.first.event.as_ref();
        let marker = event.map(|event| (latest, format!("node {}", event.kind.past_tense())));
        OverTime { series: series.collect(), marker }
    }
}

impl Load {
    fn name(&self) -> &'static str {
        if self.copies == 1 { "one copy" } else { "two copies" }
    }

    fn finding(&self) -> Vec<String> {
        let show = |metric: Metric| self.lookups.figures.get(&metric).map(|&v| metric.show(v));
        let [rate, cpu, p99, hits] = [
            Metric::OperationsPerSecond,
            Metric::CpuMicrosPerOperation,
            Metric::P99Micros,
            Metric::HitRatio,
        ]
        .map(|metric| show(metric).unwrap_or_default());
        let nodes = counted(self.nodes as u64, "node");
        let memory = self.bytes_per_entry.map(three_digits);
        let memory = memory.map(|bytes| format!(", and an entry takes {bytes} bytes"));
        vec![
            format!("{nodes} served {rate} operations a second, at {cpu} µs of CPU each."),
            format!("{hits} of lookups hit, p99 was {p99} µs{}.", memory.unwrap_or_default()),
            all_right(self.lookups.tally.hits),
        ]
    }

    fn event_finding(&self) -> Option<String> {
        let event = self.event.as_ref()?;
        Some(format!(
            "With {}, {} of lookups hit before a node was {} and {} after, and the slowest took {} ms.",
            self.name(),
            percent(event.hit_ratio_before),
            event.kind.past_tense(),
            percent(event.hit_ratio_after),
            three_digits(event.max_micros_after / 1e3),
        ))
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Status { version, allocator, shards, counters } = &self.server;
        let counter = |name| counters.get(name).copied().unwrap_or(0);
        let (entries, evictions) = (count(counter("entries")), count(counter("evictions")));
        let resident = Metric::SettledBytes.show(counter("rss_bytes") as f64);
        let (nodes, threads) =
            (counted(self.nodes as u64, "node"), counted(self.threads as u64, "thread"));
        let Self { namespace, shape, .. } = self;
        vec![
            ("tier", format!("{nodes} of pithd {version} on {allocator}, namespace {namespace}")),
            ("load", format!("{threads}, each with {shape} to each node")),
            (
                "at the end",
                format!(
                    "entries: {entries}, shards: {shards}, evictions: {evictions}, resident: {resident}"
                ),
            ),
        ]
    }
}

fn all_right(answers: u64) -> String {
    match answers {
        0 => "Nothing hit, so no answer was checked.".into(),
        _ => format!("Every answer was right, of {} checked.", count(answers)),
    }
}

fn results(phases: &[(&str, &Phase)]) -> Table {
    let mut table = Table::new("Results", [""].into_iter().chain(phases.iter().map(|p| p.0)));
    table.row("operations", phases.iter().map(|(_, phase)| count(phase.tally.operations())));
    table.row("answers checked", phases.iter().map(|(_, phase)| count(phase.tally.hits)));
    for metric in phases[phases.len() - 1].1.figures.keys() {
        let show = |phase: &Phase| phase.figures.get(metric).map(|&value| metric.show(value));
        table.row(metric.label(), phases.iter().map(|(_, phase)| show(phase).unwrap_or_default()));
    }
    table
}
