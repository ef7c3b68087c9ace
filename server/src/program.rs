//! `pithd` from its settings to its exit.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, ensure};
use pith_daemon::Reloads;
use pith_daemon::monitor::Monitor;
use pith_daemon::process::{self, StopSignal};
use pith_protocol::PurgeLog;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::access::{self, Access};
use crate::control::snapshot::SavedState;
use crate::control::{Node, Parts, Settings, Threads};
use crate::options::Options;
use crate::shards::{Clock, Shards};
use crate::sizing::Sizing;
use crate::sockets::{self, Cores, Listener, StartingCores};

/// One each for a load or a save, the journal, the statistics and a reload.
const BLOCKING_THREADS: usize = 4;

/// All of `pithd`. The program must have [`Selectable`](crate::allocator::Selectable) as its global
/// allocator.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    pith_daemon::flags::run(args, |options: Options| {
        options.allocator.ensure()?;
        options.logging.start();
        let mut sizing = Sizing::of(&options)?;
        if let Some(path) = &options.unbound_secret_file {
            sizing.shard.unbound_secret = read_unbound_secret(path)?.leak().as_bytes();
        }
        let access = Access::read(&options)?;
        if options.check {
            options.snapshot.as_deref().map(SavedState::check).transpose()?;
            return Ok(writeln!(io::stdout(), "the settings are valid")?);
        }
        process::raise_file_limit();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
        runtime.block_on(serve(options, sizing, access))
    })
}

async fn serve(options: Options, sizing: Sizing, access: Access) -> anyhow::Result<()> {
    let mut stop = StopSignal::catch()?;
    let mut reloads = Reloads::<Options>::catch(access::RELOADED_FLAGS)?;
    // A limit on file sizes should fail a save as a full disk does, and not end the process.
    let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;

    // Everything that can be wrong with the settings shows before anything is served.
    let listeners = Listeners::bind(&options).await?;
    let addresses = listeners.addresses()?;
    let (node, cores) = start_node(&options, sizing.clone(), access)?;
    listeners.serve(&node, cores, options.redis_tls);
    info!(
        name = options.node_name,
        shards = sizing.shards,
        memory = sizing.memory,
        allocator = %options.allocator,
        pinned = sizing.cpus.is_some(),
        listen = addresses[0].1,
        "serving"
    );
    process::announce_ready(addresses);

    loop {
        tokio::select! {
            () = stop.received() => break,
            options = reloads.next() => reloads.finish(node.access.reload(&options)),
        }
    }
    info!("stopping");
    node.stop().await
}

fn start_node(
    options: &Options,
    mut sizing: Sizing,
    access: Access,
) -> anyhow::Result<(Arc<Node>, Cores)> {
    let mut purge_log = PurgeLog::new(sizing.shard.generation);
    let open = |path| SavedState::open(path, options.snapshot_interval, &mut purge_log);
    let saved = options.snapshot.as_deref().map(open).transpose()?;
    sizing.shard.generation = purge_log.generation();

    let (cores, shards, runtimes) = StartingCores::spawn(&sizing)?;
    let settings = Settings {
        name: options.node_name.clone(),
        memory: sizing.memory,
        max_ttl: sizing.shard.max_ttl,
        max_connections: sizing.max_connections,
    };
    let threads = Threads::new(Handle::current(), runtimes);
    let shards = Shards::new(shards, Clock::start());
    let node = Node::new(Parts { settings, access, shards, threads, purge_log, saved });
    node.start();
    let cores = cores.serve(&node);
    Ok((node, cores))
}

/// The text of Unbound's `secret-seed`, from a file that has it on a line of its own.
fn read_unbound_secret(path: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
    let secret = text.trim_start_matches('\u{FEFF}').trim();
    ensure!(
        secret.lines().count() == 1 && !secret.starts_with("secret-seed:"),
        "{path:?} must hold one line, with nothing but the text of Unbound's secret-seed"
    );
    // unbound.conf has it in quotes, which are no part of it.
    let unquoted = secret.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    Ok(unquoted.unwrap_or(secret).to_owned())
}

struct Listeners {
    native: Listener,
    redis: Option<Listener>,
    metrics: Option<Monitor>,
}

impl Listeners {
    async fn bind(options: &Options) -> anyhow::Result<Self> {
        let mut all =
            Self { native: Listener::bind(&options.listen).await?, redis: None, metrics: None };
        if let Some(address) = &options.redis_listen {
            all.redis = Some(Listener::bind(address).await?);
        }
        if let Some(address) = options.metrics_listen {
            all.metrics = Some(Monitor::bind(address).await?);
        }
        Ok(all)
    }

    /// Each listener's name and address, the native one first.
    fn addresses(&self) -> io::Result<Vec<(&'static str, String)>> {
        let mut addresses = vec![("native", self.native.address()?)];
        if let Some(redis) = &self.redis {
            addresses.push(("redis", redis.address()?));
        }
        if let Some(metrics) = &self.metrics {
            addresses.push(("metrics", metrics.address()?.to_string()));
        }
        Ok(addresses)
    }

    fn serve(self, node: &Arc<Node>, cores: Cores, redis_tls: bool) {
        if let Some(redis) = self.redis {
            tokio::spawn(sockets::accept_redis(redis, Arc::clone(node), cores.clone(), redis_tls));
        }
        if let Some(metrics) = self.metrics {
            tokio::spawn(metrics.serve(Arc::clone(node)));
        }
        tokio::spawn(sockets::accept_native(self.native, Arc::clone(node), cores));
    }
}
