//! The life of the process: it checks its settings, starts, reloads, and finishes what it has.

mod checks;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use checks::{Checked, check};
use futures_util::future::join_all;
use pith_client::Client;
use pith_daemon::Reloads;
use pith_daemon::monitor::Monitor;
use pith_daemon::process::{self, StopSignal};
use pith_protocol::Purge;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::answer::near_cache::NearCache;
use crate::answer::state::Shared;
use crate::dnstap::Dnstap;
use crate::front::handover::Handover;
use crate::front::listen::{self, Listener};
use crate::front::stop::Stopper;
use crate::front::tcp::Connections;
use crate::monitor::Sidecar;
use crate::on_purge::OnPurge;
use crate::options::Options;
use crate::redis::{RedisFront, RedisSocket};

/// The settings that SIGHUP changes.
const LIVE: &[&str] = &[
    "upstream",
    "upstream-timeout",
    "upstream-proxy-protocol",
    "stale-after",
    "server",
    "namespace",
    "view",
    "bypass",
    "allow",
    "proxy-protocol-from",
    "add-subnet",
    "strip-subnet",
    "redis-password-file",
];

/// How long a stop waits for the queries that have no reply yet, and then for the tier and dnstap.
const REPLY_GRACE: Duration = Duration::from_secs(10);
const FLUSH_GRACE: Duration = Duration::from_secs(2);

struct Service {
    sidecar: Arc<Sidecar>,
    client: Client,
    dns_addresses: Vec<SocketAddr>,
    handover: Handover,
    stopper: Stopper,
    /// It ends at a stop, so that probes reach only the sidecar that takes over.
    monitor: JoinSet<()>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut stop, mut reloads) = (StopSignal::catch()?, Reloads::<Options>::catch(LIVE)?);
    let checked = check(&options, &options.listen, None)?;
    if options.check {
        println!("the settings are valid");
        return Ok(());
    }

    let service = Service::start(&options, checked).await?;
    loop {
        tokio::select! {
            () = stop.received() => break,
            options = reloads.next() => {
                let applied = service.reload(&options, &reloads.changed()).await;
                reloads.finish(applied);
            },
        }
    }
    info!("stopping");
    tokio::select! {
        () = service.finish() => {}
        () = stop.received() => {}
    }
    Ok(())
}

impl Service {
    async fn start(options: &Options, checked: Checked) -> anyhow::Result<Self> {
        let (threads, mut handover) = (options.thread_count(), Handover::new(options));
        let mut listeners = listen::for_dns(&options.listen, threads, &mut handover)?;
        let metrics =
            options.metrics_listen.map(|at| listen::for_tcp(at, &mut handover)).transpose()?;
        let dnstap = options.dnstap.clone().map(Dnstap::start).transpose()?;
        let near_size = if listeners.is_empty() { 0 } else { options.near_cache.0 as usize };
        let (near_cache, places) =
            (NearCache::new(near_size, threads)?, options.max_pending as usize);
        let shared = Arc::new(Shared::new(checked.live, near_cache, dnstap, places));

        // Both follow the purges from before the first query.
        let client = Client::connect(checked.client).await?;
        let on_purge = options.on_purge.clone().map(|program| OnPurge::start(program, &client));
        let (cache, purges) = (Arc::clone(&shared), client.follow_purges());
        tokio::spawn(async move { cache.near_cache.maintain(purges).await });

        let stopper = Stopper::new();
        let workers =
            workers::start_all(options, &mut listeners, &client, &shared, &stopper).await?;
        let connections = Connections::new(options.max_connections as usize);
        let dns_addresses: Vec<_> = listeners.iter().map(|listener| listener.address).collect();
        let mut announced = Vec::new();
        for Listener { address, tcp, .. } in listeners {
            announced.push(("dns", address.to_string()));
            let workers = Arc::clone(&workers);
            tokio::spawn(Arc::clone(&connections).accept(tcp, workers, stopper.subscribe()));
        }
        let mut redis = None;
        if let Some(address) = &options.redis.redis_listen {
            let socket = RedisSocket::bind(address, &mut handover).await?;
            announced.push(("redis", socket.address()?.to_string()));
            let limit = options.max_connections as usize;
            let front =
                RedisFront::new(checked.redis_passwords, &workers, options.deadline(), limit);
            tokio::spawn(Arc::clone(redis.insert(front)).serve(socket, stopper.subscribe()));
        }
        let sidecar = Arc::new(Sidecar { shared, workers, connections, redis, on_purge });
        let mut monitor = JoinSet::new();
        if let Some(listener) = metrics {
            announced.push(("metrics", listener.local_addr()?.to_string()));
            monitor.spawn(Monitor::from(listener).serve(Arc::clone(&sidecar)));
        }
        if options.deadline() > Duration::from_secs(1) {
            warn!(deadline = ?options.deadline(), "a frozen node will hold queries for this long");
        }
        info!(threads, listen = announced[0].1, namespace = options.namespace, "serving");
        process::announce_ready(announced);
        Ok(Self { sidecar, client, dns_addresses, handover, stopper, monitor })
    }

    /// Applies all of the live settings, or none.
    async fn reload(&self, options: &Options, changed: &[String]) -> anyhow::Result<()> {
        let Sidecar { shared, redis, .. } = &*self.sidecar;
        let checked = check(options, &self.dns_addresses, Some(&shared.live.load_full()))?;
        redis.as_ref().map_or(Ok(()), |redis| redis.check_successor(&checked.redis_passwords))?;
        self.client.set_servers(&options.server).await?;
        shared.replace(checked.live);
        // Answers for one address are kept under no namespace, so a new one would not hide them.
        if changed.iter().any(|flag| flag == "namespace" || flag == "upstream") {
            shared.near_cache.purge(|| [Purge::All]);
        }
        redis.as_ref().inspect(|redis| redis.set_passwords(checked.redis_passwords));
        self.handover.reload(options);
        Ok(())
    }

    async fn finish(self) {
        let Self { sidecar, handover, stopper, monitor, .. } = self;
        drop((handover, monitor));
        let _ = timeout(REPLY_GRACE, stopper.stop()).await;
        let stores = join_all(sidecar.workers.iter().map(|worker| worker.client.flush()));
        let shared = Arc::clone(&sidecar.shared);
        let dnstap = spawn_blocking(move || _ = shared.dnstap.as_ref().map(Dnstap::finish));
        let _ = timeout(FLUSH_GRACE, async { tokio::join!(stores, dnstap) }).await;
    }
}
