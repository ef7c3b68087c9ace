//! The servers that load is put on: starting them, asking what they hold, and measuring them.

mod certificate;
mod control;
pub mod floor;
mod launch;
mod measure;
mod slabs;

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use pith_protocol::Counters;
use serde::Serialize;

pub use control::{Control, Status};
pub use launch::{Setup, room_for};
pub use measure::{Measured, Moment};

use crate::dialect::Form;
use crate::driver::Endpoint;
use crate::process::{self, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Pith,
    Redis,
    Valkey,
    Memcached,
    /// A server that does no work, and answers every lookup with one fixed reply
    Floor,
}

impl Target {
    /// The program that must be on the PATH, for a peer.
    pub fn program(self) -> Option<&'static str> {
        match self {
            Self::Redis => Some("redis-server"),
            Self::Valkey => Some("valkey-server"),
            Self::Memcached => Some("memcached"),
            Self::Pith | Self::Floor => None,
        }
    }

    pub fn is_installed(self) -> bool {
        self.program().is_none_or(|program| process::find_on_path(program).is_some())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A running server. One that was started here ends when this is dropped.
pub struct Server {
    pub target: Target,
    pub control: Control,
    /// Whether lookups go to a peer many to a command.
    pub multi_get: bool,
    /// Whether pith may answer with expired entries, as its peers do.
    pub allow_stale: bool,
    /// What the progress line starts with.
    pub label: String,
    /// Throughput and memory, since the server was started or first reached.
    pub timeline: Vec<Moment>,
    endpoint: Endpoint,
    form: Form,
    /// Whether the generator has a core that the server does not use.
    has_own_core: bool,
    started: Instant,
    process: Option<Process>,
    /// Holds a child's files. It is removed after the child has ended.
    _directory: Option<tempfile::TempDir>,
}

impl Server {
    /// A pithd that someone else runs.
    pub fn reach(endpoint: Endpoint) -> Result<Self> {
        let has_own_core = !endpoint.address.ip().is_loopback() && process::cpu_count() > 1;
        Ok(Self { has_own_core, ..Self::new(Target::Pith, endpoint)? })
    }

    fn new(target: Target, endpoint: Endpoint) -> Result<Self> {
        Ok(Self {
            target,
            control: Control::connect(target, &endpoint)?,
            multi_get: false,
            allow_stale: false,
            label: String::new(),
            timeline: Vec::new(),
            endpoint,
            form: Form::Native,
            has_own_core: false,
            started: Instant::now(),
            process: None,
            _directory: None,
        })
    }

    /// The server's counters under pith's names. `rss_bytes` of a child comes from
    /// the kernel, so that it means the same for every target.
    pub fn counters(&mut self) -> Result<Counters> {
        let mut counters = self.control.status()?.counters;
        if let Some(process) = &self.process {
            let memory = process.memory()?;
            counters.insert("rss_bytes".into(), memory.resident);
            counters.insert("peak_rss_bytes".into(), memory.peak);
        }
        Ok(counters)
    }

    /// One of the [`counters`](Self::counters), or 0 if there is no such counter.
    pub fn counter(&mut self, name: &str) -> Result<u64> {
        Ok(self.counters()?.get(name).copied().unwrap_or(0))
    }
}
