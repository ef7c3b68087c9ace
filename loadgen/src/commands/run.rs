//! `run`: fills a tier, then looks entries up as a resolver would.

use std::time::Duration;

use anyhow::Result;
use pith_settings::parse::{duration, number_in};
use serde::Serialize;

use super::destination::Destination;
use super::flags::Concurrency;
use super::load::{Load, Loads, bytes_per_entry};
use super::workload::{Summary, Traffic};
use crate::driver::{Pace, Plan, Pool};
use crate::figures::count;
use crate::report::{Findings, Report};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// How long to measure lookups
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// How long to look up before measuring
    #[arg(long, default_value = "1s", value_parser = duration)]
    warmup: Duration,
    /// Lookups a second, in an open loop. Without it, each reply lets another request go
    #[arg(long, value_parser = number_in(1.0..=1e9))]
    rate: Option<f64>,
    #[command(flatten)]
    concurrency: Concurrency,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Serialize)]
pub struct Run {
    traffic: Summary,
    rate: Option<f64>,
    #[serde(flatten)]
    loads: Loads,
}

pub fn run(arguments: Arguments) -> Result<Run> {
    let Arguments { duration, warmup, rate, concurrency, traffic, destination } = arguments;
    let (workload, shape) = (traffic.load()?, concurrency.shape());
    // With several batches in flight the server has work while the generator wakes up.
    let spin = rate.is_some() || shape.connections == 1;
    let plan = Plan { shape, pace: rate.map_or(Pace::Closed, Pace::Rate), warmup, duration, spin };
    let loads = Loads::of(&destination, |copies| {
        let mut tier =
            destination.open(&workload.answers, concurrency.threads, copies, Some(duration))?;
        let (server, namespace) = (&mut tier.server, tier.namespace);
        let empty = server.counters()?;
        server.note(None)?;
        let entries = Pool { namespace, ..workload.pool() }.fill();
        let fill = server.measure("fill", &entries, Plan { spin, ..Plan::whole(shape) })?;
        let bytes_per_entry = bytes_per_entry(&empty, &server.counters()?);

        server.event = tier.event;
        let lookups = server.measure("lookups", &workload.resolves(namespace)?, plan)?;
        Ok(Load::new(tier, shape, lookups)?.after_fill(fill, bytes_per_entry))
    })?;
    Ok(Run { traffic: workload.summary, rate, loads })
}

impl Findings for Run {
    fn report(&self) -> Report {
        let mut report = self.loads.report("pith-loadgen run");
        report.facts.insert(0, self.traffic.fact());
        report.facts.extend(
            self.rate.map(|rate| ("open loop", format!("{} lookups a second", count(rate as u64)))),
        );
        report
    }
}
