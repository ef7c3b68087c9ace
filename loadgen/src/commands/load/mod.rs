//! What `run` and `replay` find: the load's figures, and the tier's state after it.

mod disturbance;
mod phase;
mod report;

use anyhow::{Result, ensure};
use pith_protocol::Counters;
use serde::Serialize;

use self::disturbance::Disturbance;
use self::phase::Phase;
use super::destination::{Destination, Tier};
use crate::driver::Shape;
use crate::target::{Measured, Status, Timeline};

/// One run, or with an event, one with each number of copies.
#[derive(Serialize)]
pub struct Loads {
    #[serde(flatten)]
    first: Load,
    #[serde(skip_serializing_if = "Option::is_none")]
    with_two_copies: Option<Load>,
}

#[derive(Serialize)]
pub struct Load {
    #[serde(flatten)]
    shape: Shape,
    threads: usize,
    nodes: usize,
    copies: u8,
    namespace: u32,
    /// Absent if a fill added no entry, or evicted some.
    bytes_per_entry: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fill: Option<Phase>,
    lookups: Phase,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<Disturbance>,
    /// Summed over the nodes that are answering.
    server: Status,
    timeline: Timeline,
}

impl Loads {
    /// `run` is given the number of copies.
    pub fn of(destination: &Destination, run: impl FnMut(u8) -> Result<Load>) -> Result<Self> {
        let mut loads = destination.runs().into_iter().map(run);
        let first = loads.next().expect("there is a run")?;
        Ok(Self { first, with_two_copies: loads.next().transpose()? })
    }

    fn all(&self) -> impl Iterator<Item = &Load> + Clone {
        [&self.first].into_iter().chain(&self.with_two_copies)
    }
}

impl Load {
    pub fn new(tier: Tier, shape: Shape, lookups: Measured) -> Result<Self> {
        let Tier { mut server, namespace, copies, event } = tier;
        ensure!(server.event.is_none(), "the traffic ended before the event; shorten --event-at");
        let status = server.status()?;
        let event = event.map(|(event, _)| Disturbance::of(event, &lookups, &server.timeline));
        Ok(Self {
            shape,
            threads: server.threads(),
            nodes: server.addresses()?.len(),
            copies,
            namespace,
            bytes_per_entry: None,
            fill: None,
            event: event.transpose()?,
            lookups: Phase::new(lookups, status.shards),
            server: status,
            timeline: server.timeline,
        })
    }

    pub fn after_fill(self, fill: Measured, bytes_per_entry: Option<f64>) -> Self {
        Self { fill: Some(Phase::new(fill, self.server.shards)), bytes_per_entry, ..self }
    }
}

/// The growth in resident memory over the growth in entries, if nothing was evicted.
pub fn bytes_per_entry(before: &Counters, after: &Counters) -> Option<f64> {
    let growth =
        |name| after.get(name).unwrap_or(&0).saturating_sub(*before.get(name).unwrap_or(&0));
    let is_known = growth("entries") > 0 && growth("evictions") == 0;
    is_known.then(|| growth("rss_bytes") as f64 / growth("entries") as f64)
}
