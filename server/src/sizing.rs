//! Divides `--memory` and the CPUs among the shards, the connections and the program itself.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytesize::ByteSize;
use pith_cache::{Config, ConfigError};
use pith_daemon::process::{self, Cpus};

use crate::control::{sampler_bytes, snapshot};
use crate::options::Options;

const DEFAULT_MEMORY: u64 = 1 << 30;

/// Code, tables and the allocator's own needs.
const PROGRAM_BYTES: usize = 6 << 20;
/// A core's stack and buffers.
const CORE_BYTES: usize = 512 << 10;
/// An idle connection's task and registration, and what TLS adds to them.
const CONNECTION_BYTES: usize = 1280;
const TLS_BYTES: usize = 16 << 10;
/// Room for a few of the largest requests and replies.
const MIN_BACKLOG: usize = 1 << 20;

/// A little longer than a blocking client takes to wake up and send its next request.
const DEFAULT_POLL: Duration = Duration::from_micros(150);

#[derive(Clone)]
pub struct Sizing {
    pub memory: usize,
    pub shards: usize,
    /// `None` leaves the threads to the scheduler.
    pub cpus: Option<Vec<usize>>,
    pub shard: Config,
    pub max_connections: usize,
    /// What the connections of one core may hold between them, in unfinished requests and replies.
    pub backlog: usize,
    pub busy_poll: Polling,
}

/// When a core waits for requests without sleeping.
#[derive(Clone, Copy)]
pub struct Polling {
    /// How long after a request. It is 0 for never.
    pub window: Duration,
    /// Stop while other threads want the core's CPU.
    pub only_on_own_cpu: bool,
}

impl Sizing {
    pub fn of(options: &Options) -> anyhow::Result<Self> {
        let (cpus, usable) =
            choose_cpus(options.cpus.as_ref()).context("cannot find the CPUs to use")?;
        let shards = options.shards.map_or(usable, usize::from);
        let memory = options.memory.map_or_else(default_memory, |size| size.0) as usize;

        let Overhead { max_connections, backlog, bytes } = Overhead::of(options, shards, memory);
        if memory < bytes + shards * Config::MIN_MEMORY {
            bail!(too_small(options, shards, memory, max_connections));
        }

        let seconds = |time: Duration| time.as_secs().try_into().unwrap_or(u32::MAX);
        let (max_ttl, stale_for) = (seconds(options.max_ttl), seconds(options.stale_for));
        let shard = Config { max_ttl, stale_for, ..Config::new((memory - bytes) / shards) };
        shard.check().map_err(|error| match error {
            ConfigError::Memory { .. } => anyhow!("--memory needs more --shards: {error}"),
            ConfigError::MaxTtl { .. } => anyhow!("--max-ttl is out of range: {error}"),
            ConfigError::StaleFor { .. } => anyhow!("--stale-for is too long: {error}"),
        })?;

        let has_own_cpus =
            cpus.as_ref().is_some_and(|cpus| shards <= cpus.len()) && !process::has_cpu_quota();
        let default_window = if has_own_cpus { DEFAULT_POLL } else { Duration::ZERO };
        let busy_poll = Polling {
            window: options.busy_poll.unwrap_or(default_window),
            only_on_own_cpu: options.busy_poll.is_none(),
        };
        Ok(Self { memory, shards, cpus, shard, max_connections, backlog, busy_poll })
    }
}

/// The part of `--memory` that the shards do not get.
struct Overhead {
    max_connections: usize,
    backlog: usize,
    bytes: usize,
}

impl Overhead {
    fn of(options: &Options, shards: usize, memory: usize) -> Self {
        let each = CONNECTION_BYTES + if options.tls_cert.is_some() { TLS_BYTES } else { 0 };
        let max_connections = options
            .max_connections
            .map_or((memory / 32 / each).clamp(128, 10_000), |count| count as usize);
        let backlog = (memory / 64 / shards).clamp(MIN_BACKLOG, 64 << 20);
        let snapshots =
            options.snapshot.as_ref().map_or(0, |_| snapshot::format::buffer_bytes(shards));
        let program = PROGRAM_BYTES + snapshots + sampler_bytes(memory);
        let bytes = program + max_connections * each + shards * (CORE_BYTES + backlog);
        Self { max_connections, backlog, bytes }
    }
}

/// Says what is too small, and the least `--memory` that would do.
fn too_small(options: &Options, shards: usize, memory: usize, connections: usize) -> String {
    let needed = |memory| Overhead::of(options, shards, memory).bytes + shards * Config::MIN_MEMORY;
    // More memory brings more overhead, so this takes a few rounds.
    let mut least = 0;
    while least < needed(least) {
        least = needed(least).next_multiple_of(1 << 20);
    }
    let plural = |count: usize| if count == 1 { "" } else { "s" };
    format!(
        "--memory {} is too small for {shards} shard{} and {connections} connection{}; give at least {}MiB{}",
        ByteSize(memory as u64),
        plural(shards),
        plural(connections),
        least >> 20,
        if shards > 1 { ", or fewer --shards" } else { "" },
    )
}

/// The CPUs to pin to, and how many the process can keep busy.
fn choose_cpus(given: Option<&Cpus>) -> std::io::Result<(Option<Vec<usize>>, usize)> {
    if let Some(Cpus(cpus)) = given {
        process::pin_to(cpus)?;
        return Ok((Some(cpus.clone()), cpus.len()));
    }
    // Under a smaller quota the CPUs are shared, and every neighbour would pin to the first few.
    let (allowed, quota) = (process::allowed_cpus()?, std::thread::available_parallelism()?.get());
    Ok(((quota >= allowed.len()).then_some(allowed), quota))
}

/// The group's limit also counts socket buffers and the page cache.
fn default_memory() -> u64 {
    process::cgroup_memory_limit().map_or(DEFAULT_MEMORY, |limit| DEFAULT_MEMORY.min(limit / 5 * 4))
}
