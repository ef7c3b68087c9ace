//! What a capture holds.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};

use anyhow::{Result, bail};
use domain::base::iana::{Rcode, Rtype};
use pith_protocol::Key;
use pith_protocol::dns::{Flags, Message};
use serde::{Serialize, Serializer};

use crate::figures::count;
use crate::report::{Report, Table};

/// Keeping this many of the smallest hashes counts exactly up to here, and within 2% beyond.
const SKETCH: usize = 16_384;
const SHOWN_TYPES: usize = 12;

/// Why a packet, frame or line was left out.
pub type Reason = Cow<'static, str>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Census {
    pub file: String,
    pub format: &'static str,
    /// These two include the copies of a packet, as in other tools.
    pub queries: u64,
    pub responses: u64,
    /// Queries, and responses whose query was not captured.
    pub lookups: u64,
    /// Lookups without a captured response, which were given an invented one.
    pub synthesized: u64,
    /// Dynamic updates (RFC 2136). They are not lookups, and are also listed in `skipped`.
    pub updates: u64,
    /// Whether there is DNS besides lookups, such as an update or a NOTIFY.
    #[serde(skip)]
    pub(super) has_other_dns: bool,
    /// Whether some line of a list stood for several lookups.
    #[serde(skip)]
    has_counts: bool,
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
    pub skipped: BTreeMap<Reason, u64>,
    pub warnings: Vec<String>,
}

impl Census {
    pub(super) fn new(file: String, format: &'static str) -> Self {
        Self { file, format, ..Self::default() }
    }

    pub(super) fn count_message(&mut self, message: &Message<'_>, time: Option<u64>, times: u64) {
        let flags = message.header().flags;
        if flags.has(Flags::QR) {
            self.responses += 1;
            self.response_bytes += message.as_bytes().len() as u64;
            *self.response_codes.entry(flags.rcode()).or_default() += 1;
        } else {
            self.queries += times;
            self.has_counts |= times > 1;
            self.iterative_queries += u64::from(!flags.has(Flags::RD));
        }
        if let Some(time) = time {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
    }

    pub(super) fn count_lookup(&mut self, key: &Key<'_>, was_answered: bool, times: u64) {
        self.lookups += times;
        self.synthesized += times * u64::from(!was_answered);
        self.dnssec_ok_lookups += times * u64::from(key.dnssec_ok);
        self.subnet_lookups += times * u64::from(key.subnet.is_some());
        *self.types.entry(key.question.qtype).or_default() += times;
        let hash = hash_of(key);
        let is_small = self.sketch.len() < SKETCH || self.sketch.last() > Some(&hash);
        if is_small && self.sketch.insert(hash) {
            if self.sketch.len() > SKETCH {
                self.sketch.pop_last();
            }
            self.distinct_keys = estimate(&self.sketch).min(self.lookups);
        }
    }

    pub(super) fn ensure_dns(&self) -> Result<()> {
        if self.has_other_dns { Ok(()) } else { self.ensure_lookups() }
    }

    pub(super) fn ensure_lookups(&self) -> Result<()> {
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
            _ if self.has_other_dns => bail!("{file} holds DNS, but no lookups{}", details()),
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

    pub fn is_distinct_exact(&self) -> bool {
        self.sketch.len() < SKETCH
    }

    /// From the first message to the last, if the file has times.
    pub fn seconds(&self) -> Option<f64> {
        seconds(self.span)
    }

    /// The lookups of the commonest types, and the responses of each code.
    pub fn tables(&self) -> impl Iterator<Item = Table> {
        let types = counts("Lookups by type", type_names(&self.types), SHOWN_TYPES);
        let codes = counts("Responses by code", rcode_names(&self.response_codes), usize::MAX);
        [types, codes].into_iter().filter(|table| !table.rows.is_empty())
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
        report.notes.extend(self.has_counts.then(|| {
            "A line with a count stands for that many lookups in a row. Real ones are spread out, so a small cache would hit less often.".into()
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

/// It is the same in every run, so that a file always gives the same result.
pub fn hash_of(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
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
