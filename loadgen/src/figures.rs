//! The quantities that are measured, and how each is written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ratio::Spread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    BytesPerEntry,
    Entries,
    /// Queries that reach the upstream, over those that were asked.
    UpstreamShare,
    Milliseconds,
    OperationsPerCpuSecond,
    OperationsPerSecond,
    CpuMicrosPerOperation,
    GeneratorMicrosPerOperation,
    P50Micros,
    P90Micros,
    P99Micros,
    P999Micros,
    MaxMicros,
    HitRatio,
    /// The server's CPU time over the time that passed.
    ServerLoad,
    /// The share of the time in which the generator had work.
    GeneratorLoad,
    FilledBytes,
    PeakBytes,
    SettledBytes,
    HugePageBytes,
    ConnectionsPerSecond,
}

pub type Figures = BTreeMap<Metric, f64>;

impl Metric {
    pub const LATENCIES: [Self; 5] =
        [Self::P50Micros, Self::P90Micros, Self::P99Micros, Self::P999Micros, Self::MaxMicros];

    pub fn label(self) -> &'static str {
        match self {
            Self::BytesPerEntry => "resident bytes/entry",
            Self::Entries => "entries",
            Self::UpstreamShare => "sent upstream",
            Self::Milliseconds => "milliseconds",
            Self::OperationsPerCpuSecond => "queries/CPU second",
            Self::GeneratorMicrosPerOperation => "generator CPU µs/op",
            Self::OperationsPerSecond => "operations/s",
            Self::CpuMicrosPerOperation => "server CPU µs/op",
            Self::P50Micros => "p50 µs",
            Self::P90Micros => "p90 µs",
            Self::P99Micros => "p99 µs",
            Self::P999Micros => "p99.9 µs",
            Self::MaxMicros => "max µs",
            Self::HitRatio => "hit ratio",
            Self::ServerLoad => "server busy",
            Self::GeneratorLoad => "generator busy",
            Self::FilledBytes => "resident, filled",
            Self::PeakBytes => "resident, peak",
            Self::SettledBytes => "resident, settled",
            Self::HugePageBytes => "on huge pages",
            Self::ConnectionsPerSecond => "connections/s",
        }
    }

    /// `None` if neither more nor less is better in itself.
    pub fn is_more_better(self) -> Option<bool> {
        use Metric::*;
        match self {
            OperationsPerSecond | OperationsPerCpuSecond | ConnectionsPerSecond | HitRatio => {
                Some(true)
            }
            UpstreamShare | Milliseconds => Some(false),
            BytesPerEntry | CpuMicrosPerOperation | FilledBytes | PeakBytes | SettledBytes => {
                Some(false)
            }
            P50Micros | P90Micros | P99Micros | P999Micros | MaxMicros => Some(false),
            _ => None,
        }
    }

    pub fn show(self, value: f64) -> String {
        use Metric::*;
        match self {
            Entries => count(value as u64),
            OperationsPerSecond | OperationsPerCpuSecond | ConnectionsPerSecond => short(value),
            HitRatio | UpstreamShare | ServerLoad | GeneratorLoad => percent(value),
            FilledBytes | PeakBytes | SettledBytes | HugePageBytes => {
                bytesize::ByteSize(value as u64).to_string()
            }
            _ => three_digits(value),
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Rounded to three significant digits, which is all that a timing has.
pub fn three_digits(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    match rounded {
        0.0 => "0".into(),
        100.0.. => count(rounded as u64),
        _ => format!("{rounded:.*}", (2.0 - rounded.log10().floor()).min(6.0) as usize),
    }
}

/// With commas between thousands.
pub fn count(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// Three digits, in thousands or millions if need be.
pub fn short(value: f64) -> String {
    match value {
        999_500.0.. => three_digits(value / 1e6) + "M",
        999.5.. => three_digits(value / 1e3) + "k",
        _ => three_digits(value),
    }
}

/// As in "a, b and c".
pub fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// The number and the noun, which gets an s unless there is one.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// One contender's figures, round by round.
#[derive(Clone, Debug, Default)]
pub struct Rounds(pub Vec<Figures>);

impl Rounds {
    /// A round that lacks the metric gives NaN, so that rounds still pair up.
    pub fn values(&self, metric: Metric) -> Vec<f64> {
        self.0.iter().map(|round| round.get(&metric).copied().unwrap_or(f64::NAN)).collect()
    }

    pub fn spread(&self, metric: Metric) -> Option<Spread> {
        Spread::of(self.values(metric))
    }

    pub fn spreads(&self) -> BTreeMap<Metric, Spread> {
        let metrics = self.0.iter().flat_map(Figures::keys);
        metrics.filter_map(|&metric| Some((metric, self.spread(metric)?))).collect()
    }

    /// How many times better than `other` these rounds are. Above 1 is better for every metric.
    pub fn advantage(&self, other: &Self, metric: Metric) -> Option<Spread> {
        let (above, below) = if metric.is_more_better()? { (self, other) } else { (other, self) };
        Spread::of_ratios(&above.values(metric), &below.values(metric))
    }
}

/// Each round's order of play. It rotates, so that no contender always goes first.
pub fn interleave<T: Copy>(contenders: &[T], rounds: u32) -> impl Iterator<Item = (u32, T)> {
    (0..rounds).flat_map(move |round| {
        let order = contenders.iter().cycle().skip(round as usize).take(contenders.len());
        order.map(move |&contender| (round + 1, contender))
    })
}
