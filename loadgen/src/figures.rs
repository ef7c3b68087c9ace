//! The quantities that are measured, and how each is written.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::ratio::Spread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    BytesPerEntry,
    Entries,
    OperationsPerSecond,
    CpuMicrosPerOperation,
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
    AllocatorAllocatedBytes,
    AllocatorResidentBytes,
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
            Self::AllocatorAllocatedBytes => "allocator's allocated",
            Self::AllocatorResidentBytes => "allocator's resident",
            Self::HugePageBytes => "on huge pages",
            Self::ConnectionsPerSecond => "connections/s",
        }
    }

    /// `None` if neither more nor less is better in itself.
    pub fn is_more_better(self) -> Option<bool> {
        use Metric::*;
        match self {
            OperationsPerSecond | ConnectionsPerSecond | HitRatio => Some(true),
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
            OperationsPerSecond | ConnectionsPerSecond => short(value),
            BytesPerEntry => format!("{value:.1}"),
            CpuMicrosPerOperation => format!("{value:.*}", if value < 2.0 { 3 } else { 1 }),
            P50Micros | P90Micros | P99Micros | P999Micros | MaxMicros => {
                format!("{value:.*}", usize::from(value < 100.0))
            }
            HitRatio => format!("{:.1}%", 100.0 * value),
            ServerLoad | GeneratorLoad => format!("{:.0}%", 100.0 * value),
            _ => bytesize::ByteSize(value as u64).to_string(),
        }
    }
}

/// With commas between thousands.
pub fn count(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// About three digits, in thousands or millions if need be.
pub fn short(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2}M", value / 1e6),
        1e5.. => format!("{:.0}k", value / 1e3),
        1e3.. => format!("{:.1}k", value / 1e3),
        _ => format!("{value:.0}"),
    }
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
