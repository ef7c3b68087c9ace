//! Starts one pinned thread for each shard, and hands connections to them.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use crossbeam::channel::{self, Receiver, Sender};
use pith_cache::{Config, Shard};
use pith_daemon::process;
use tokio::runtime::{Builder, Handle, LocalRuntime};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tracing::debug;

use super::connection;
use super::stream::{self, Stream};
use super::worker::Worker;
use crate::control::{Node, Place};
use crate::protocols::native::NativeSession;
use crate::protocols::redis::RedisSession;
use crate::sizing::Sizing;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Native,
    Redis,
}

/// A connection whose handshake is done.
pub(super) struct Accepted {
    pub stream: Stream,
    pub protocol: Protocol,
    pub peer: Option<SocketAddr>,
    pub place: Place,
}

/// Threads that have made their shards, and wait for the node to be made of those.
pub struct StartingCores {
    nodes: Vec<Sender<Arc<Node>>>,
    connections: Vec<UnboundedSender<Accepted>>,
}

#[derive(Clone)]
pub struct Cores(Arc<[UnboundedSender<Accepted>]>);

impl StartingCores {
    /// Also returns each core's shard and runtime. A core makes its own, so their memory is near it.
    pub fn spawn(sizing: &Sizing) -> anyhow::Result<(Self, Vec<Shard>, Vec<Handle>)> {
        let mut cores = Self { nodes: Vec::new(), connections: Vec::new() };
        let mut started = Vec::new();
        for index in 0..sizing.shards {
            let ((made, has_made), (node, has_node)) = (channel::bounded(1), channel::bounded(1));
            let (connections, accepted) = mpsc::unbounded_channel();
            let sizing = sizing.clone();
            let run = move || run_core(index, &sizing, &made, &has_node, accepted);
            thread::Builder::new().name(format!("shard-{index}")).spawn(run)?;
            cores.nodes.push(node);
            cores.connections.push(connections);
            started.push(has_made);
        }
        let made = started.iter().map(|has_made| has_made.recv()?);
        let (shards, runtimes) =
            made.collect::<anyhow::Result<_>>().context("cannot start a shard")?;
        Ok((cores, shards, runtimes))
    }

    /// Lets the threads serve.
    pub fn serve(self, node: &Arc<Node>) -> Cores {
        for core in self.nodes {
            core.send(Arc::clone(node)).expect("a core runs until the process ends");
        }
        Cores(self.connections.into())
    }
}

impl Cores {
    pub(super) fn hand_over(&self, core: usize, accepted: Accepted) {
        let _ = self.0[core].send(accepted);
    }
}

fn run_core(
    index: usize,
    sizing: &Sizing,
    made: &Sender<anyhow::Result<(Shard, Handle)>>,
    has_node: &Receiver<Arc<Node>>,
    mut accepted: UnboundedReceiver<Accepted>,
) {
    let cpu = sizing.cpus.as_ref().map(|cpus| cpus[index % cpus.len()]);
    let (shard, runtime) = match prepare_core(cpu, sizing.shard) {
        Ok(parts) => parts,
        Err(error) => return drop(made.send(Err(error))),
    };
    let _ = made.send(Ok((shard, runtime.handle().clone())));
    let Ok(node) = has_node.recv() else { return };
    runtime.block_on(async {
        let worker = Worker::start(node, index, sizing);
        while let Some(connection) = accepted.recv().await {
            spawn_connection(Rc::clone(&worker), connection);
        }
        // The listeners have closed, but the last save may still need this core.
        std::future::pending().await
    })
}

fn prepare_core(cpu: Option<usize>, config: Config) -> anyhow::Result<(Shard, LocalRuntime)> {
    cpu.map(|cpu| process::pin_to(&[cpu])).transpose()?;
    let runtime = Builder::new_current_thread().enable_all().build_local(Default::default())?;
    Ok((Shard::new(config)?, runtime))
}

fn spawn_connection(worker: Rc<Worker>, accepted: Accepted) {
    let Accepted { mut stream, protocol, peer, place } = accepted;
    if let Err(error) = stream::adopt(&mut stream) {
        return debug!(?peer, %error, "cannot serve a connection");
    }
    let (node, id) = (Arc::clone(&worker.node), worker.next_connection_id());
    match protocol {
        Protocol::Native => {
            let room = Rc::clone(&worker.large_native_requests);
            connection::spawn(worker, id, stream, NativeSession::new(node, id, peer), room, place);
        }
        Protocol::Redis => {
            let (room, now) = (Rc::clone(&worker.large_redis_requests), node.shards.clock.now());
            connection::spawn(worker, id, stream, RedisSession::new(node, id, now), room, place);
        }
    }
}
