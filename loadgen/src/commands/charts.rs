//! The charts that several commands share.

use std::collections::BTreeMap;

use crate::driver::Tally;
use crate::figures::{Metric, short};
use crate::ratio::Spread;
use crate::report::{Bar, Chart, Curve};
use crate::target::Moment;

const MIB: f64 = (1 << 20) as f64;

/// Latency by percentile, on an axis that gives each further nine the same room.
pub fn latency<'a>(title: &str, tallies: impl IntoIterator<Item = (String, &'a Tally)>) -> Chart {
    let curve = |(name, tally): (String, &Tally)| {
        let nines = (0..=80).map(|step| f64::from(step) / 20.0);
        let points = nines.map(|nines| (nines, tally.micros_at(1.0 - 0.1_f64.powf(nines))));
        Curve { name, points: points.collect() }
    };
    Chart::Lines {
        title: title.into(),
        x: |nines| match nines {
            1.0 | 2.0 | 3.0 | 4.0 => format!(
                "p{:.*}",
                (nines as usize).saturating_sub(2),
                100.0 - 100.0 * 0.1_f64.powf(nines)
            ),
            _ => String::new(),
        },
        y: |micros| format!("{micros} µs"),
        curves: tallies.into_iter().map(curve).collect(),
    }
}

/// One metric of each contender, given as its name, its colour and its figures.
pub fn bars<'a>(
    title: String,
    metric: Metric,
    contenders: impl Iterator<Item = (String, usize, &'a BTreeMap<Metric, Spread>)>,
) -> Chart {
    let bars = contenders.filter_map(|(name, group, spreads)| {
        let value = *spreads.get(&metric)?;
        Some(Bar { name, value, text: metric.show(value.median), group })
    });
    Chart::Bars { title, bars: bars.collect() }
}

pub fn throughput(timelines: &[(String, &[Moment])]) -> Chart {
    let title = format!("Throughput over time, {}", Metric::OperationsPerSecond.label());
    over_time(title, timelines, |moment| moment.operations_per_second, short)
}

pub fn memory(timelines: &[(String, &[Moment])]) -> Chart {
    let resident = |moment: &Moment| moment.resident_bytes as f64 / MIB;
    over_time("Resident memory over time".into(), timelines, resident, |mib| format!("{mib} MiB"))
}

fn over_time(
    title: String,
    timelines: &[(String, &[Moment])],
    value: fn(&Moment) -> f64,
    y: fn(f64) -> String,
) -> Chart {
    let curves = timelines.iter().map(|(name, moments)| Curve {
        name: name.clone(),
        points: moments.iter().map(|moment| (moment.seconds, value(moment))).collect(),
    });
    Chart::Lines {
        title,
        x: |seconds| format!("{} s", seconds as f32),
        y,
        curves: curves.collect(),
    }
}
