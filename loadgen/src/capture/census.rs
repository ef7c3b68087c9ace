//! What a capture holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use domain::base::iana::{Rcode, Rtype};
use pith_protocol::Key;
use pith_protocol::dns::{Flags, Message};
use serde::{Serialize, Serializer};

use super::exchanges::hash_of;
use crate::figures::count;
use crate::report::{Findings, Report, Table};

/// Keeping this many of the smallest hashes counts exactly up to here, and within 2% beyond.
const SKETCH: usize = 16_384;
const SHOWN_TYPES: usize = 12;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Census {
    pub file: String,
    pub format: &'static str,
    pub queries: u64,
    pub responses: u64,
    /// Queries, and responses whose query was not captured.
    pub lookups: u64,
    /// Lookups without a captured response, which were given an invented one.
    pub synthesized: u64,
    /// Queries with RD clear, such as a resolver sends upstream.
    pub iterative_queries: u64,
    pub dnssec_ok_lookups: u64,
    pub subnet_lookups: u64,
    pub response_bytes: u64,
    /// Exact for a small capture, and otherwise an estimate.
    pub distinct_keys: u64,
    #[serde(skip)]
    sketch: BTreeSet<u64>,
    /// The first and last time, in nanoseconds.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    span: Option<(u64, u64)>,
    #[serde(serialize_with = "by_type_name")]
    types: BTreeMap<u16, u64>,
    #[serde(serialize_with = "by_rcode_name")]
    response_codes: BTreeMap<u8, u64>,
    /// Packets, frames and lines that were left out, by reason.
    pub skipped: BTreeMap<&'static str, u64>,
    pub warnings: Vec<String>,
}

impl Census {
    pub(super) fn new(file: String, format: &'static str) -> Self {
        Self { file, format, ..Self::default() }
    }

    pub(super) fn count_message(&mut self, message: &Message<'_>, time: Option<u64>) {
        let flags = message.header().flags;
        if flags.has(Flags::QR) {
            self.responses += 1;
            self.response_bytes += message.as_bytes().len() as u64;
            *self.response_codes.entry(flags.rcode()).or_default() += 1;
        } else {
            self.queries += 1;
            self.iterative_queries += u64::from(!flags.has(Flags::RD));
        }
        if let Some(time) = time {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
    }

    pub(super) fn count_lookup(&mut self, key: &Key<'_>, was_answered: bool) {
        self.lookups += 1;
        self.synthesized += u64::from(!was_answered);
        self.dnssec_ok_lookups += u64::from(key.dnssec_ok);
        self.subnet_lookups += u64::from(key.subnet.is_some());
        *self.types.entry(key.question.qtype).or_default() += 1;
        let hash = hash_of(key);
        let is_small = self.sketch.len() < SKETCH || self.sketch.last() > Some(&hash);
        if is_small && self.sketch.insert(hash) {
            if self.sketch.len() > SKETCH {
                self.sketch.pop_last();
            }
            self.distinct_keys = estimate(&self.sketch).min(self.lookups);
        }
    }

    pub(super) fn ensure_some(&self) -> Result<()> {
        let Self { file, format, .. } = self;
        let skipped =
            self.skipped.iter().map(|(reason, count)| format!("; skipped, {reason}: {count}"));
        let details = || {
            skipped
                .chain(self.warnings.first().map(|warning| format!("; {warning}")))
                .collect::<String>()
        };
        match *format {
            _ if self.lookups > 0 => Ok(()),
            "query list" => bail!(
                "{file} is not pcap, pcapng, dnstap or a message file, and has no line such as \"example.com A\"{}",
                details()
            ),
            "pcap" | "pcapng" => {
                bail!("{file} holds no DNS (--port names the ports that carry it){}", details())
            }
            _ => bail!("{file} holds no DNS{}", details()),
        }
    }

    /// Says where a report's traffic came from, and what was wrong with it.
    pub fn annotate(&self, report: &mut Report) {
        let Self { file, format, lookups, synthesized, .. } = self;
        report
            .facts
            .insert(0, ("traffic", format!("{file} ({format}), {} lookups", count(*lookups))));
        report.notes.extend(self.warnings.iter().map(|warning| format!("{warning}.")));
        report.notes.extend((*synthesized > 0).then(|| {
            format!("{} lookups have no captured response. Theirs are synthesized, so their sizes and TTLs are a model's.", count(*synthesized))
        }));
        report.notes.extend((self.iterative_queries > 0).then(|| {
            format!("{} queries have RD clear. If they are a resolver's own, filter them out: they are not a cache's lookups.", count(self.iterative_queries))
        }));
        if !self.skipped.is_empty() {
            report.tables.push(counts(
                "Skipped",
                self.skipped.iter().map(|(reason, &count)| (reason.to_string(), count)),
                usize::MAX,
            ));
        }
    }
}

impl Findings for Census {
    fn report(&self) -> Report {
        let share = |part: u64| format!("{:.1}%", 100.0 * part as f64 / self.lookups as f64);
        let about = if self.sketch.len() < SKETCH { "" } else { "about " };
        let mut facts = vec![
            ("queries", count(self.queries)),
            ("responses", count(self.responses)),
            ("distinct keys", format!("{about}{}", count(self.distinct_keys))),
            ("with DO", share(self.dnssec_ok_lookups)),
            ("with a subnet", share(self.subnet_lookups)),
        ];
        facts.extend(
            self.response_bytes
                .checked_div(self.responses)
                .map(|mean| ("mean response", format!("{mean} bytes"))),
        );
        facts.extend(seconds(self.span).filter(|&seconds| seconds > 0.0).map(|seconds| {
            (
                "time",
                format!("{seconds:.3} s, {:.1} lookups a second", self.lookups as f64 / seconds),
            )
        }));
        let mut tables = vec![counts("Lookups by type", type_names(&self.types), SHOWN_TYPES)];
        tables.extend(
            (self.responses > 0).then(|| {
                counts("Responses by code", rcode_names(&self.response_codes), usize::MAX)
            }),
        );
        let mut report =
            Report { title: "pith-loadgen inspect".into(), facts, tables, ..Report::default() };
        self.annotate(&mut report);
        report
    }
}

/// The `limit` most frequent, and then the others together.
fn counts(title: &str, counts: impl Iterator<Item = (String, u64)>, limit: usize) -> Table {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let others: u64 = counts.drain(limit.min(counts.len())..).map(|(_, count)| count).sum();
    let mut table = Table::new(title, ["", "count"]);
    for (name, number) in counts.into_iter().chain((others > 0).then(|| ("others".into(), others)))
    {
        table.row(name, [count(number)]);
    }
    table
}

fn estimate(sketch: &BTreeSet<u64>) -> u64 {
    match sketch.last() {
        Some(&largest) if sketch.len() == SKETCH => {
            ((SKETCH - 1) as f64 * u64::MAX as f64 / largest as f64) as u64
        }
        _ => sketch.len() as u64,
    }
}

fn seconds(span: Option<(u64, u64)>) -> Option<f64> {
    span.map(|(first, last)| (last - first) as f64 / 1e9)
}

fn type_names(types: &BTreeMap<u16, u64>) -> impl Iterator<Item = (String, u64)> {
    types.iter().map(|(&qtype, &count)| (Rtype::from_int(qtype).to_string(), count))
}

fn rcode_names(codes: &BTreeMap<u8, u64>) -> impl Iterator<Item = (String, u64)> {
    codes.iter().map(|(&code, &count)| (Rcode::masked_from_int(code).to_string(), count))
}

fn as_seconds<S: Serializer>(span: &Option<(u64, u64)>, out: S) -> Result<S::Ok, S::Error> {
    seconds(*span).serialize(out)
}

fn by_type_name<S: Serializer>(types: &BTreeMap<u16, u64>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(type_names(types))
}

fn by_rcode_name<S: Serializer>(codes: &BTreeMap<u8, u64>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(rcode_names(codes))
}
