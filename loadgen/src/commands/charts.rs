//! The charts that several commands share.

use std::collections::BTreeMap;

use crate::driver::Tally;
use crate::figures::Metric;
use crate::ratio::Spread;
use crate::report::{Axis, Bar, Chart, Curve, Plot};
use crate::target::Moment;

const MIB: f64 = (1 << 20) as f64;

/// One contender's part of a chart: its name, the number of its colour, and its data.
pub type Series<T> = (String, usize, T);

/// Latency by percentile, on an axis that gives each further nine the same room.
pub fn latency<'a>(title: &str, tallies: impl IntoIterator<Item = Series<&'a Tally>>) -> Chart {
    let curve = |(name, group, tally): Series<&Tally>| {
        let nines = (7..=80).map(|step| f64::from(step) / 20.0);
        let nines = [2_f64.log10()].into_iter().chain(nines);
        let points = nines.map(|nines| (nines, tally.micros_at(1.0 - 0.1_f64.powf(nines))));
        Curve { name, group, points: points.collect() }
    };
    let curves = tallies.into_iter().map(curve).collect();
    let plot = Plot::Lines { x: Axis::Nines, y: Axis::Micros, curves, marker: None };
    Chart { title: title.into(), is_more_better: false, plot }
}

/// One metric of each contender.
pub fn bars<'a>(
    title: String,
    metric: Metric,
    contenders: impl Iterator<Item = Series<&'a BTreeMap<Metric, Spread>>>,
) -> Chart {
    let bars = contenders.filter_map(|(name, group, spreads)| {
        let value = *spreads.get(&metric)?;
        Some(Bar { name, value, text: metric.show(value.median), group })
    });
    let is_more_better = metric.is_more_better() == Some(true);
    Chart { title, is_more_better, plot: Plot::Bars(bars.collect()) }
}

/// Timelines, and a moment to point out in them.
pub struct OverTime {
    pub series: Vec<Series<Vec<Moment>>>,
    pub marker: Option<(f64, String)>,
}

impl OverTime {
    pub fn throughput(&self) -> Chart {
        self.chart("Operations a second", true, Axis::PerSecond, |at| at.operations_per_second)
    }

    pub fn memory(&self) -> Chart {
        self.chart("Resident memory", false, Axis::Mebibytes, |at| {
            Some(at.resident_bytes as f64 / MIB)
        })
    }

    pub fn hit_ratio(&self) -> Chart {
        self.chart("Hit ratio", true, Axis::Percent, |at| at.hit_ratio)
    }

    pub fn latency(&self) -> Chart {
        self.chart("p99 latency", false, Axis::Micros, |at| at.p99_micros)
    }

    fn chart(
        &self,
        what: &str,
        is_more_better: bool,
        y: Axis,
        value: fn(&Moment) -> Option<f64>,
    ) -> Chart {
        let curves = self.series.iter().map(|(name, group, moments)| {
            let points = moments.iter().filter_map(|at| Some((at.seconds, value(at)?)));
            Curve { name: name.clone(), group: *group, points: points.collect() }
        });
        let (curves, marker) = (curves.collect(), self.marker.clone());
        let plot = Plot::Lines { x: Axis::Seconds, y, curves, marker };
        Chart { title: format!("{what} over time"), is_more_better, plot }
    }
}
