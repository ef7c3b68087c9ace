//! A DNS sidecar that gives any resolver the shared pith cache tier.
//!
//! Each worker thread has its own runtime, UDP sockets and client. The main thread accepts TCP
//! connections and serves metrics. [`Query`] and [`Rejection`] hold all that is said to askers, and
//! touch no socket.

mod access;
mod listen;
mod metrics;
mod options;
mod query;
mod reply;
mod service;
mod tcp;
mod udp;
mod upstream;

use std::ffi::OsString;
use std::future::pending;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use futures_util::future::try_join_all;
use pith_client::Client;
use pith_daemon::monitor::Monitor;
use pith_daemon::process::{self, StopSignal};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, oneshot};
use tracing::{info, warn};

use crate::metrics::Workers;
use crate::options::Options;
pub use crate::query::{Query, Rejection, Transport};
pub use crate::reply::Outcome;
use crate::service::{Service, Shared};
use crate::upstream::Upstreams;

/// All of `pith-proxy`.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    pith_daemon::flags::run(args, |options: Options| {
        options.logging.start();
        process::raise_file_limit();
        Builder::new_current_thread().enable_all().build()?.block_on(serve(options))
    })
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let mut stop = StopSignal::catch()?;
    let (config, threads) = (options.client_config()?, options.thread_count());
    let mut listeners = listen::bind(&options.listen, threads)?;
    listen::refuse_loops(&listeners, &options.upstream)?;
    let monitor = match &options.metrics_listen {
        Some(address) => Some(Monitor::bind(address).await?),
        None => None,
    };

    let shared = Arc::new(Shared {
        allowed: access::Allowed::new(&options.allow),
        namespace: options.namespace,
        add_subnet: options.add_subnet,
        upstreams: Upstreams::new(options.upstream.clone(), options.upstream_timeout),
        pending: Arc::new(Semaphore::new(options.max_pending as usize)),
    });
    let starts = (0..threads).map(|index| {
        let cpu = options.cpus.as_ref().map(|cpus| cpus.0[index % cpus.0.len()]);
        let sockets = listeners.iter_mut().filter_map(|listener| listener.udp.pop()).collect();
        start_worker(cpu, sockets, config.clone(), Arc::clone(&shared))
    });
    let workers = Arc::new(Workers(try_join_all(starts).await?));

    let mut addresses: Vec<_> = listeners.iter().map(|bound| ("dns", bound.address)).collect();
    let limits = tcp::Limits::new(options.max_connections as usize);
    for listener in listeners {
        tokio::spawn(tcp::serve(listener.tcp, Arc::clone(&workers), Arc::clone(&limits)));
    }
    if let Some(monitor) = monitor {
        addresses.push(("metrics", monitor.address()?));
        tokio::spawn(monitor.serve(Arc::clone(&workers)));
    }
    tokio::spawn(report_unreachable(workers.0[0].client.clone()));
    info!(threads, listen = %addresses[0].1, namespace = options.namespace, "serving");
    process::announce_ready(addresses);

    stop.received().await;
    info!("stopping");
    Ok(())
}

async fn start_worker(
    cpu: Option<usize>,
    sockets: Vec<std::net::UdpSocket>,
    config: pith_client::Config,
    shared: Arc<Shared>,
) -> anyhow::Result<Arc<Service>> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let start = async move {
        cpu.map_or(Ok(()), |cpu| process::pin_to(&[cpu])).context("cannot pin a thread")?;
        let service = Service::new(shared, Client::connect(config).await?, Handle::current());
        sockets.into_iter().try_for_each(|socket| udp::start(socket, &service))?;
        Ok(service)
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

/// Shows a wrong address, token or certificate at once. The proxy works without the tier.
async fn report_unreachable(client: Client) {
    for error in client.ping().await.into_iter().filter_map(|node| node.result.err()) {
        warn!(%error, "a node of the tier is not in use");
    }
}
