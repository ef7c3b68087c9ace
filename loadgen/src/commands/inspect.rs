//! `inspect`: what a capture holds.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::flags::Ports;
use crate::capture::{Capture, Census, Ranked};
use crate::figures::{count, counted, percent};
use crate::progress;
use crate::report::{Findings, Report, Table};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A pcap, pcapng, dnstap, query list or message file, compressed or not. - is standard input
    file: PathBuf,
    #[command(flatten)]
    ports: Ports,
}

#[derive(Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    census: Census,
    busiest_zones: Vec<Ranked>,
    busiest_askers: Vec<Ranked>,
    /// How far below the truth the count of a busy zone or asker may be.
    max_undercount: u64,
}

pub fn run(arguments: Arguments) -> Result<Inspection> {
    let capture = Capture::open(&arguments.file, &arguments.ports.port)?;
    let (census, busiest) =
        capture.survey(|census| progress::show_count(census.lookups, "lookups read"))?;
    Ok(Inspection {
        census,
        busiest_zones: busiest.zones(),
        busiest_askers: busiest.askers(),
        max_undercount: busiest.max_undercount(),
    })
}

impl Findings for Inspection {
    fn report(&self) -> Report {
        let busiest = [
            self.ranking("Busiest zones", &self.busiest_zones),
            self.ranking("Busiest askers", &self.busiest_askers),
        ];
        let undercount = (self.max_undercount > 0).then(|| {
            let most = count(self.max_undercount);
            format!("There are too many zones or askers to count each exactly. Their counts may be low by up to {most}.")
        });
        let mut report = Report {
            title: "pith-loadgen inspect".into(),
            finding: self.finding(),
            facts: self.facts(),
            tables: self.census.tables().chain(busiest.into_iter().flatten()).collect(),
            notes: undercount.into_iter().collect(),
            ..Report::default()
        };
        self.census.annotate(&mut report);
        report
    }
}

impl Inspection {
    fn finding(&self) -> Vec<String> {
        let Census { lookups, distinct_keys, .. } = self.census;
        if lookups == 0 {
            let why = "The table of what was skipped says what it holds instead.";
            return vec!["The file holds DNS, but no lookups.".into(), why.into()];
        }
        let volume = format!(
            "The file holds {} of {}{}, so a cache that starts empty can answer at most {} of them.",
            counted(lookups, "lookup"),
            self.about(),
            counted(distinct_keys, "distinct key"),
            self.share(lookups - distinct_keys),
        );
        let busiest = |what: &str, ranking: &[Ranked]| {
            let Ranked { name, lookups } = ranking.first()?;
            let name = name.strip_suffix('.').filter(|name| !name.is_empty()).unwrap_or(name);
            Some(format!("The busiest {what} is {name}, with {}.", self.share(*lookups)))
        };
        let (zone, asker) =
            (busiest("zone", &self.busiest_zones), busiest("asker", &self.busiest_askers));
        [Some(volume), zone, asker].into_iter().flatten().collect()
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let census = &self.census;
        let mut facts = vec![
            ("queries", count(census.queries)),
            ("responses", count(census.responses)),
            ("distinct keys", format!("{}{}", self.about(), count(census.distinct_keys))),
            ("with DO", self.share(census.dnssec_ok_lookups)),
            ("with a subnet", self.share(census.subnet_lookups)),
        ];
        facts.extend((census.updates > 0).then(|| ("updates", count(census.updates))));
        let mean = census.response_bytes.checked_div(census.responses);
        facts.extend(mean.map(|mean| ("mean response", format!("{mean} bytes"))));
        facts.extend(census.seconds().filter(|&seconds| seconds > 0.0).map(|seconds| {
            let rate = census.lookups as f64 / seconds;
            ("time", format!("{seconds:.3} s, {rate:.1} lookups a second"))
        }));
        facts
    }

    fn ranking(&self, title: &str, ranking: &[Ranked]) -> Option<Table> {
        let mut table = Table::new(title, ["", "lookups", "share"]);
        for Ranked { name, lookups } in ranking {
            table.row(name, [count(*lookups), self.share(*lookups)]);
        }
        (!ranking.is_empty()).then_some(table)
    }

    fn share(&self, lookups: u64) -> String {
        percent(lookups as f64 / self.census.lookups.max(1) as f64)
    }

    fn about(&self) -> &'static str {
        if self.census.is_distinct_exact() { "" } else { "about " }
    }
}
