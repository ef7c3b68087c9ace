//! Collects the figures of one scrape, and hands them to `prometheus-client` to be written.
//!
//! The daemons count in their own threads' state, so nothing is registered ahead of a scrape.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, MetricEncoder, NoLabelSet,
    prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::{Latency, process};

/// The figures of one scrape. Give a name again, with other labels, for each of its series.
#[derive(Debug)]
pub struct Metrics(BTreeMap<String, Family>);

/// Names and values. A value may be any text: it is escaped.
pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Debug)]
struct Family {
    help: String,
    kind: MetricType,
    series: Vec<(Vec<(String, String)>, Value)>,
}

#[derive(Debug)]
enum Value {
    Number(f64),
    Histogram { seconds: f64, buckets: Vec<(f64, u64)> },
}

impl Metrics {
    pub(super) fn of_process() -> Self {
        let mut metrics = Self(BTreeMap::new());
        let (cpu, resident) = (process::cpu_time().as_secs_f64(), process::resident_bytes() as f64);
        metrics.counter("process_cpu_seconds_total", "CPU time used.", &[], cpu);
        metrics.gauge("process_resident_memory_bytes", "Resident memory.", &[], resident);
        metrics
    }

    /// The name must end in `_total`.
    pub fn counter(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        let name = name.strip_suffix("_total").expect("a counter's name ends in _total");
        self.add(name, help, MetricType::Counter, labels, Value::Number(value));
    }

    pub fn gauge(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        self.add(name, help, MetricType::Gauge, labels, Value::Number(value));
    }

    /// One histogram, the sum of those of several threads. The name must end in `_seconds`.
    pub fn latency<'a>(
        &mut self,
        name: &str,
        help: &str,
        labels: Labels<'_>,
        threads: impl IntoIterator<Item = &'a Latency>,
    ) {
        let (mut buckets, mut seconds): (Vec<_>, _) = (Latency::default().buckets().collect(), 0.0);
        for latency in threads {
            buckets.iter_mut().zip(latency.buckets()).for_each(|(sum, (_, count))| sum.1 += count);
            seconds += latency.total().as_secs_f64();
        }
        self.add(name, help, MetricType::Histogram, labels, Value::Histogram { seconds, buckets });
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, labels: Labels<'_>, value: Value) {
        let new = || Family { help: help.into(), kind, series: Vec::new() };
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.0.entry(name.into()).or_insert_with(new).series.push((labels, value));
    }

    pub(super) fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a String takes any write");
        text
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, Family { help, kind, series }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let mut out = family.encode_family(labels)?;
                match *value {
                    // A count reads better without a decimal point.
                    Value::Number(number) if number == (number as u64) as f64 => {
                        encode_number(&mut out, *kind, number as u64)
                    }
                    Value::Number(number) => encode_number(&mut out, *kind, number),
                    Value::Histogram { seconds, ref buckets } => {
                        let count = buckets.iter().map(|bucket| bucket.1).sum();
                        out.encode_histogram::<NoLabelSet>(seconds, count, buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}

fn encode_number(
    out: &mut MetricEncoder<'_>,
    kind: MetricType,
    number: impl EncodeCounterValue + EncodeGaugeValue,
) -> fmt::Result {
    match kind {
        MetricType::Counter => out.encode_counter::<NoLabelSet, _, u64>(&number, None),
        _ => out.encode_gauge(&number),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_kind_is_written_as_prometheus_reads_it_and_labels_stay_text() {
        let (mut metrics, latency) = (Metrics::of_process(), Latency::default());
        latency.record(Duration::from_micros(1), 2);
        metrics.counter("asked_total", "Asked.", &[("node", "a\"} 1\nb")], 3.0);
        metrics.gauge("share", "A share.", &[], 0.5);
        metrics.latency("wait_seconds", "Waits.", &[], [&latency, &latency]);
        let text = metrics.into_text();
        for line in [
            "# TYPE asked_total counter",
            r#"asked_total{node="a\"} 1\nb"} 3"#,
            "share 0.5",
            r#"wait_seconds_bucket{le="+Inf"} 4"#,
            "wait_seconds_count 4",
        ] {
            assert_eq!(text.lines().filter(|&found| found == line).count(), 1, "{line}\n{text}");
        }
    }
}
