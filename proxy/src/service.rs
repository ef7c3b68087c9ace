//! The life of the process: it checks its settings, starts, reloads, and finishes what it has.

use std::future::pending;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use pith_client::Client;
use pith_daemon::Reloads;
use pith_daemon::monitor::Monitor;
use pith_daemon::process::{self, StopSignal};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::answer::near_cache::NearCache;
use crate::answer::reports;
use crate::answer::state::{Live, Shared, Worker};
use crate::dnstap::{self, Dnstap};
use crate::front::handover::Handover;
use crate::front::listen::{self, Listener};
use crate::front::stop::{Stop, Stopper};
use crate::front::tcp::Connections;
use crate::front::udp;
use crate::monitor::Sidecar;
use crate::options::Options;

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
];

/// How long a stop waits for the queries that have no reply yet, and then for the tier and dnstap.
const REPLY_GRACE: Duration = Duration::from_secs(10);
const FLUSH_GRACE: Duration = Duration::from_secs(2);
/// A worker runs this many tasks between looks at its sockets, so that a whole batch's flights start
/// before the first of them is sent.
const EVENT_INTERVAL: u32 = 256;

struct Service {
    shared: Arc<Shared>,
    client: Client,
    workers: Arc<[Arc<Worker>]>,
    dns_addresses: Vec<SocketAddr>,
    handover: Handover,
    stopper: Stopper,
    /// It ends at a stop, so that probes reach only the sidecar that takes over.
    monitor: JoinSet<()>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut stop, mut reloads) = (StopSignal::catch()?, Reloads::<Options>::catch(LIVE)?);
    let (config, live) = (options.client_config()?, checked(&options, &options.listen, None)?);
    let near_cache = NearCache::new(options.near_cache, options.thread_count())?;
    options.dnstap.as_ref().map_or(Ok(()), dnstap::check_destination)?;
    if options.check {
        println!("the settings are valid");
        return Ok(());
    }

    let service = Service::start(&options, config, live, near_cache).await?;
    loop {
        tokio::select! {
            () = stop.received() => break,
            options = reloads.next() => reloads.finish(service.reload(&options).await),
        }
    }
    info!("stopping");
    tokio::select! {
        () = service.finish() => {}
        () = stop.received() => {}
    }
    Ok(())
}

/// The settings that a reload can change, if they can work for a sidecar that listens at `own`.
fn checked(options: &Options, own: &[SocketAddr], earlier: Option<&Live>) -> anyhow::Result<Live> {
    listen::refuse_loops(own, &options.upstream)?;
    if options.upstream_proxy_protocol && options.view.is_empty() {
        warn!(
            "upstream sees each asker's address and there is no --view, so askers share no answers"
        );
    }
    Live::new(options, earlier)
}

impl Service {
    async fn start(
        options: &Options,
        config: pith_client::Config,
        live: Live,
        near_cache: NearCache,
    ) -> anyhow::Result<Self> {
        let (threads, mut handover) = (options.thread_count(), Handover::new(options));
        let mut listeners = listen::for_dns(&options.listen, threads, &mut handover)?;
        let metrics =
            options.metrics_listen.map(|at| listen::for_tcp(at, &mut handover)).transpose()?;
        let dnstap = options.dnstap.clone().map(Dnstap::start).transpose()?;
        let shared = Arc::new(Shared::new(live, near_cache, dnstap, options.max_pending as usize));

        let (client, stopper) = (Client::connect(config).await?, Stopper::new());
        let (cache, follower) = (Arc::clone(&shared), client.follow_purges());
        tokio::spawn(async move { cache.near_cache.maintain(follower).await });
        let starts = (0..threads).map(|index| {
            let cpu = options.cpus.as_ref().map(|cpus| cpus.0[index % cpus.0.len()]);
            let share = |listener: &mut Listener| {
                listener.udp.split_off(listener.udp.len() - listener.udp.len() / (threads - index))
            };
            let sockets = listeners.iter_mut().flat_map(share).collect();
            start_worker(cpu, sockets, client.clone(), Arc::clone(&shared), stopper.subscribe())
        });
        let workers: Arc<[_]> = try_join_all(starts).await?.into();

        let dns_addresses: Vec<_> = listeners.iter().map(|listener| listener.address).collect();
        let mut announced: Vec<_> = dns_addresses.iter().map(|&address| ("dns", address)).collect();
        let (connections, mut monitor) =
            (Connections::new(options.max_connections as usize), JoinSet::new());
        for Listener { tcp, .. } in listeners {
            let workers = Arc::clone(&workers);
            tokio::spawn(Arc::clone(&connections).accept(tcp, workers, stopper.subscribe()));
        }
        if let Some(listener) = metrics {
            announced.push(("metrics", listener.local_addr()?));
            let (shared, workers) = (Arc::clone(&shared), Arc::clone(&workers));
            let sidecar = Arc::new(Sidecar { shared, workers, connections });
            monitor.spawn(Monitor::from(listener).serve(sidecar));
        }
        info!(threads, listen = ?dns_addresses, namespace = options.namespace, "serving");
        process::announce_ready(announced);
        Ok(Self { shared, client, workers, dns_addresses, handover, stopper, monitor })
    }

    /// Applies all of the live settings, or none.
    async fn reload(&self, options: &Options) -> anyhow::Result<()> {
        let live = checked(options, &self.dns_addresses, Some(&self.shared.live.load_full()))?;
        options.client_config()?;
        self.client.set_servers(&options.server).await?;
        self.shared.replace(live);
        self.handover.reload(options);
        Ok(())
    }

    async fn finish(self) {
        let Self { shared, workers, handover, stopper, monitor, .. } = self;
        drop((handover, monitor));
        let _ = timeout(REPLY_GRACE, stopper.stop()).await;
        let stores = join_all(workers.iter().map(|worker| worker.client.flush()));
        let dnstap = spawn_blocking(move || _ = shared.dnstap.as_ref().map(Dnstap::finish));
        let _ = timeout(FLUSH_GRACE, async { tokio::join!(stores, dnstap) }).await;
    }
}

async fn start_worker(
    cpu: Option<usize>,
    sockets: Vec<UdpSocket>,
    client: Client,
    shared: Arc<Shared>,
    stop: Stop,
) -> anyhow::Result<Arc<Worker>> {
    let runtime =
        Builder::new_current_thread().enable_all().event_interval(EVENT_INTERVAL).build()?;
    let start = async move {
        cpu.map_or(Ok(()), |cpu| process::pin_to(&[cpu])).context("cannot pin a thread")?;
        let worker = Arc::new(Worker::new(shared, client.fork()));
        sockets.into_iter().try_for_each(|socket| udp::start(socket, &worker, stop.clone()))?;
        tokio::spawn(reports::send_all(Arc::clone(&worker)));
        Ok(worker)
    };
    let (started, result) = oneshot::channel();
    thread::Builder::new().name("worker".into()).spawn(move || {
        runtime.block_on(async {
            let _ = started.send(start.await);
            pending::<()>().await;
        })
    })?;
    result.await?
}
