//! Where values stand on a chart's axis, and how its ticks are written.

use bytesize::ByteSize;
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

use crate::figures::count;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    Seconds,
    Mebibytes,
    PerSecond,
    /// A share from 0 to 1, shown as far down as the values go.
    Percent,
    /// Logarithmic.
    Micros,
    /// Logarithmic.
    Bytes,
    /// A percentile as its number of nines, so that p99 stands at 2.
    Nines,
}

/// A place on an axis, and its label.
pub(super) type Tick = (f64, String);

impl Axis {
    pub(super) fn place(self, value: f64) -> f64 {
        match self {
            Self::Micros => value.max(1.0).log10(),
            Self::Bytes => value.log2(),
            _ => value,
        }
    }

    /// At least two ticks, from below the place `least` to above the place `most`.
    pub(super) fn ticks(self, least: f64, most: f64) -> Vec<Tick> {
        let whole = |label: &dyn Fn(f64) -> String| {
            let (first, last) = (least.floor(), most.ceil().max(least.floor() + 1.0));
            let step = ((last - first) / 7.0).ceil();
            let steps = 0..=((last - first) / step).ceil() as u32;
            steps.map(|at| first + f64::from(at) * step).map(|at| (at, label(at))).collect()
        };
        match self {
            Self::Seconds => even_ticks(0.0, most, 1.0, " s"),
            Self::Mebibytes => even_ticks(0.0, most, 1.0, " MiB"),
            Self::PerSecond if most >= 1e6 => even_ticks(0.0, most, 1e6, "M"),
            Self::PerSecond => even_ticks(0.0, most, 1e3, "k"),
            Self::Percent => even_ticks(least.min(most - 0.01).max(0.0), most, 0.01, "%"),
            Self::Bytes => whole(&|log| ByteSize(log.exp2() as u64).to_string().replace(".0", "")),
            Self::Micros => whole(&|log| match 10_u64.pow(log as u32) {
                micros @ ..1000 => format!("{micros} µs"),
                micros => format!("{} ms", count(micros / 1000)),
            }),
            Self::Nines => {
                let named = [(2_f64.log10(), "p50"), (1.0, "p90"), (2.0, "p99"), (3.0, "p99.9")];
                named.into_iter().chain([(4.0, "p99.99")]).map(|(at, p)| (at, p.into())).collect()
            }
        }
    }
}

/// At round multiples of `unit`, all with the same number of decimals.
fn even_ticks(least: f64, most: f64, unit: f64, suffix: &str) -> Vec<Tick> {
    let (least, most) = (least / unit, (most / unit).max(least / unit + 1e-3));
    let round = RangedCoordf64::from(least..most).key_points(7);
    let step = if let [first, second, ..] = round[..] { second - first } else { most - least };
    // The margin keeps a rounding error from adding a tick or a decimal.
    let decimals = (-step.log10() - 1e-6).ceil().max(0.0) as usize;
    let steps = (least / step + 1e-6).floor() as i64..=(most / step - 1e-6).ceil() as i64;
    let values = steps.map(|at| at as f64 * step);
    values.map(|value| (value * unit, format!("{value:.decimals$}{suffix}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_enclose_the_values_with_even_precision() {
        for (axis, least, most, want) in [
            (Axis::Micros, 24.0, 3000.0, "10 µs, 100 µs, 1 ms, 10 ms"),
            (Axis::PerSecond, 1e6, 2.2e6, "0.0M, 0.5M, 1.0M, 1.5M, 2.0M, 2.5M"),
            (Axis::Percent, 0.83, 1.0, "80%, 85%, 90%, 95%, 100%"),
            (Axis::Bytes, 4194304.0, 4194304.0, "4 MiB, 8 MiB"),
        ] {
            let ticks = axis.ticks(axis.place(least), axis.place(most));
            assert_eq!(ticks.into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(", "), want);
        }
    }
}
