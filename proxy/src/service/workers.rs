//! Starts the worker threads, each with its share of the UDP sockets.

use std::future::pending;
use std::net::UdpSocket;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use futures_util::future::try_join_all;
use pith_client::Client;
use pith_daemon::process;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::answer::reports;
use crate::answer::state::{Shared, Worker};
use crate::front::listen::Listener;
use crate::front::stop::{Stop, Stopper};
use crate::front::udp;
use crate::options::Options;

/// A worker runs this many tasks between looks at its sockets, so that a whole batch's flights start
/// before the first of them is sent.
const EVENT_INTERVAL: u32 = 256;

pub async fn start_all(
    options: &Options,
    listeners: &mut [Listener],
    client: &Client,
    shared: &Arc<Shared>,
    stopper: &Stopper,
) -> anyhow::Result<Arc<[Arc<Worker>]>> {
    let threads = options.thread_count();
    let starts = (0..threads).map(|index| {
        let cpu = options.cpus.as_ref().map(|cpus| cpus.0[index % cpus.0.len()]);
        let share = |Listener { udp, .. }: &mut Listener| {
            udp.split_off(udp.len() - udp.len() / (threads - index))
        };
        let sockets = listeners.iter_mut().flat_map(share).collect();
        start(
            cpu,
            sockets,
            !options.no_udp_offload,
            client.clone(),
            Arc::clone(shared),
            stopper.subscribe(),
        )
    });
    Ok(try_join_all(starts).await?.into())
}

async fn start(
    cpu: Option<usize>,
    sockets: Vec<UdpSocket>,
    may_merge: bool,
    client: Client,
    shared: Arc<Shared>,
    stop: Stop,
) -> anyhow::Result<Arc<Worker>> {
    let runtime =
        Builder::new_current_thread().enable_all().event_interval(EVENT_INTERVAL).build()?;
    let start = async move {
        cpu.map_or(Ok(()), |cpu| process::pin_to(&[cpu])).context("cannot pin a thread")?;
        let worker = Arc::new(Worker::new(shared, client.fork(), may_merge));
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
