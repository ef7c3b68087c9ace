//! The servers that load is put on: starting them, asking what they hold, and measuring them.

mod control;
mod event;
pub mod floor;
mod kind;
mod launch;
mod measure;
mod remote;
mod slow_link;
mod timeline;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pith_protocol::Counters;

pub use control::{ABSENT_ZONE, Control, Status};
pub use event::Event;
pub use kind::Target;
pub use launch::{FrontSetup, Layout, Setup, free_address};
pub use measure::Measured;
pub use timeline::{Moment, Timeline};
pub use upstream::Upstream;

use self::launch::Joiner;
use crate::dialect::Form;
use crate::driver::Endpoint;
use crate::process::{Process, Scratch};

const ANY_PORT: &str = "127.0.0.1:0";

/// What takes the load: one process, or all those of a tier or a fleet. Those that were started
/// here end when this is dropped.
pub struct Server {
    pub target: Target,
    /// Whether lookups go to a peer many to a command.
    pub multi_get: bool,
    /// Whether pith may answer with expired entries, as its peers do.
    pub allow_stale: bool,
    /// With this, the load goes through `pith-client`.
    pub client: Option<pith_client::Config>,
    /// What happens in the next measurement, and how long after its warm-up.
    pub event: Option<(Event, Duration)>,
    /// What the progress line starts with.
    pub label: String,
    pub timeline: Timeline,
    protocol: Protocol,
    endpoints: Vec<Endpoint>,
    /// One for each cache that is answering. DNS servers have none.
    controls: Vec<Control>,
    threads: usize,
    /// Whether the generator has cores that the server does not use.
    has_own_cores: bool,
    processes: Vec<Process>,
    joiner: Option<Joiner>,
    /// Nodes that have been killed or frozen.
    lost: Vec<Process>,
    cpu_of_the_lost: Duration,
    /// Holds the children's files. It is removed after they have ended.
    _directory: Option<Arc<Scratch>>,
}

#[derive(Clone, Copy)]
enum Protocol {
    /// The target's own, with keys and values of this form.
    Cache(Form),
    Dns,
}

impl Server {
    fn new(target: Target, protocol: Protocol, threads: usize) -> Self {
        Self {
            target,
            multi_get: false,
            allow_stale: false,
            client: None,
            event: None,
            label: String::new(),
            timeline: Timeline::default(),
            protocol,
            endpoints: Vec::new(),
            controls: Vec::new(),
            threads,
            has_own_cores: false,
            processes: Vec::new(),
            joiner: None,
            lost: Vec::new(),
            cpu_of_the_lost: Duration::ZERO,
            _directory: None,
        }
    }

    /// Ends its processes, and leaves its files.
    pub fn stop(&mut self) {
        self.processes.clear();
    }

    /// How many threads the generator has.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Where each node listens, or will once it has joined.
    pub fn addresses(&self) -> Result<Vec<std::net::SocketAddr>> {
        let running = self.endpoints.iter().map(Endpoint::socket_address);
        running.chain(self.joiner.iter().map(|joiner| Ok(joiner.address))).collect()
    }

    /// A connection of its own to the first node, for anything but the load.
    pub fn control(&self) -> Result<Control> {
        self.controls[0].reconnect()
    }

    /// Summed over the nodes. `rss_bytes` of children comes from the kernel, so that it means the
    /// same for every target.
    pub fn status(&mut self) -> Result<Status> {
        let mut total = Status::default();
        for control in &mut self.controls {
            total.add(control.status()?);
        }
        if !self.processes.is_empty() {
            let each = self.processes.iter().map(Process::memory).collect::<Result<Vec<_>>>()?;
            total.counters.insert("rss_bytes".into(), each.iter().map(|m| m.resident).sum());
            total.counters.insert("peak_rss_bytes".into(), each.iter().map(|m| m.peak).sum());
        }
        Ok(total)
    }

    /// Under pith's names.
    pub fn counters(&mut self) -> Result<Counters> {
        Ok(self.status()?.counters)
    }

    /// One of the [`counters`](Self::counters), or 0 if there is no such counter.
    pub fn counter(&mut self, name: &str) -> Result<u64> {
        Ok(self.counters()?.get(name).copied().unwrap_or(0))
    }

    /// User and system time of all its processes.
    pub fn cpu_time(&mut self) -> Result<Duration> {
        if self.processes.is_empty() {
            return self.counter("cpu_micros").map(Duration::from_micros);
        }
        let living = self.processes.iter().map(Process::cpu_time).sum::<Result<Duration>>()?;
        Ok(living + self.cpu_of_the_lost)
    }

    /// Unlike the counter, this asks a child nothing, and so adds nothing to its load.
    pub fn resident_bytes(&mut self) -> Result<u64> {
        if self.processes.is_empty() {
            return self.counter("rss_bytes");
        }
        self.processes.iter().map(|process| Ok(process.memory()?.resident)).sum()
    }
}
