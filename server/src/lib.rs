//! The server of the pith cache tier: one pinned thread and one shard for each core.
//!
//! The main thread accepts connections, shakes hands and writes files. It then hands each socket to
//! a core, which serves it from then on.

mod access;
pub mod allocator;
mod backlog;
mod clock;
mod connection;
mod core;
mod listener;
mod metrics;
mod native;
mod node;
mod options;
pub mod redis;
mod removal;
mod sizing;
pub mod snapshot;
mod walk;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use pith_daemon::process::{self, StopSignal};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::node::Node;
use crate::options::Options;
use crate::sizing::Sizing;

/// All of `pithd`. The program must have [`allocator::Selectable`] as its global allocator.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    pith_daemon::flags::run(args, |options: Options| {
        options.allocator.ensure()?;
        options.logging.start();
        process::raise_file_limit();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(serve(options))
    })
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let mut stop = StopSignal::catch()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let sizing = Sizing::of(&options)?;

    // Everything that can be wrong with the settings shows before anything starts.
    let native = native::Listener::bind(&options).await?;
    let redis = redis::Listener::bind(&options.redis, options.trusted_network).await?;
    let metrics = metrics::Listener::bind(&options.metrics).await?;
    let snapshots = snapshot::Snapshots::open(&options.snapshot)?;

    let node = Node::start(&sizing, snapshots)?;
    let mut secrets = vec![native.tokens()];
    let mut addresses = vec![("native", native.address()?.to_string())];
    tokio::spawn(native.serve(Arc::clone(&node)));
    if let Some(redis) = redis {
        secrets.push(redis.passwords());
        addresses.push(("redis", redis.address()?));
        tokio::spawn(redis.serve(Arc::clone(&node)));
    }
    if let Some(metrics) = metrics {
        addresses.push(("metrics", metrics.address()?));
        tokio::spawn(metrics.serve(Arc::clone(&node)));
    }
    snapshot::start(&node);
    info!(shards = sizing.shards, memory = sizing.memory, allocator = %options.allocator, pinned = sizing.cpus.is_some(), listen = addresses[0].1, "serving");
    process::announce_ready(addresses);

    loop {
        tokio::select! {
            () = stop.received() => break,
            _ = hangup.recv() => secrets.iter().for_each(|secrets| secrets.reload()),
        }
    }
    info!("stopping");
    snapshot::finish(&node).await
}
