//! What all threads share: the shards, and the way to each core.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;

use anyhow::Context;
use crossbeam::channel::{self, Sender};
use crossbeam::utils::CachePadded;
use pith_cache::Shard;
use pith_daemon::{Latency, process};
use pith_protocol::Stats;
use pith_protocol::dns::Name;
use pith_protocol::route::Route;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use crate::allocator::Allocator;
use crate::clock::Clock;
use crate::core::{self, Core};
use crate::sizing::Sizing;
use crate::snapshot::Snapshots;

/// About as long as another core holds a shard for one batch. Sleeping and waking takes longer.
const SPINS: usize = 1000;

pub type Job = Box<dyn FnOnce(&Rc<Core>) + Send>;

pub struct Node {
    cores: Box<[CachePadded<Slot>]>,
    pub clock: Clock,
    pub snapshots: Snapshots,
    pub memory: usize,
    connections: Arc<Semaphore>,
    max_connections: usize,
    /// Connections turned away at the limit, closed for a wrong secret, and closed for holding too much.
    pub rejected: AtomicU64,
    pub unauthorized: AtomicU64,
    pub shed: AtomicU64,
}

/// One core, as the others see it.
struct Slot {
    /// Set by the core itself, so that the memory is near it.
    shard: OnceLock<Mutex<Shard>>,
    jobs: Sender<Job>,
    has_jobs: Notify,
    latency: CachePadded<Latency>,
}

impl Node {
    /// Starts the cores, and returns once each has its shard.
    pub fn start(sizing: &Sizing, snapshots: Snapshots) -> anyhow::Result<Arc<Self>> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..sizing.shards).map(|_| channel::unbounded()).unzip();
        let slot = |jobs| Slot {
            shard: OnceLock::new(),
            jobs,
            has_jobs: Notify::new(),
            latency: Default::default(),
        };
        let node = Arc::new(Self {
            cores: senders.into_iter().map(slot).map(CachePadded::new).collect(),
            clock: Clock::start(),
            snapshots,
            memory: sizing.memory,
            connections: Arc::new(Semaphore::new(sizing.max_connections)),
            max_connections: sizing.max_connections,
            rejected: AtomicU64::new(0),
            unauthorized: AtomicU64::new(0),
            shed: AtomicU64::new(0),
        });
        let (started, results) = channel::unbounded();
        for (index, jobs) in receivers.into_iter().enumerate() {
            let (node, started, config, backlog) =
                (Arc::clone(&node), started.clone(), sizing.shard, sizing.backlog);
            let cpu = sizing.cpus.as_ref().map(|cpus| cpus[index % cpus.len()]);
            let prepare = move |node: &Self| {
                cpu.map(|cpu| process::pin_to(&[cpu])).transpose()?;
                let shard = Shard::new(config)?;
                node.cores[index].shard.get_or_init(|| Mutex::new(shard));
                anyhow::Ok(
                    tokio::runtime::Builder::new_current_thread()
                        .enable_all()
                        .build_local(Default::default())?,
                )
            };
            thread::Builder::new().name(format!("shard-{index}")).spawn(move || {
                match prepare(&node) {
                    Ok(runtime) => {
                        let _ = started.send(Ok(()));
                        runtime.block_on(core::run(Core::new(node, index, backlog), jobs));
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
        }
        results
            .iter()
            .take(sizing.shards)
            .collect::<anyhow::Result<()>>()
            .context("cannot start a shard")?;
        Ok(node)
    }

    #[inline]
    pub fn shard_count(&self) -> usize {
        self.cores.len()
    }

    #[inline(always)]
    pub fn shard_of(&self, name: Name<'_>) -> usize {
        if self.shard_count() == 1 { 0 } else { Route::of(name).shard(self.shard_count()) }
    }

    /// Borrows a shard, from any thread. Hold it for one batch or slice, and never across an await.
    #[inline]
    pub fn lock(&self, index: usize) -> ShardGuard<'_> {
        let shard = self.cores[index].shard.get().expect("the cores have started");
        let spun =
            (0..SPINS).find_map(|_| shard.try_lock().inspect_err(|_| std::hint::spin_loop()).ok());
        ShardGuard {
            shard: spun.unwrap_or_else(|| shard.lock().expect("a shard is not used after a panic")),
            node: self,
        }
    }

    /// Runs a task on a core. It runs to its end, whether or not the result is awaited.
    pub fn run_on<
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        S: FnOnce(Rc<Core>) -> F + Send + 'static,
    >(
        &self,
        index: usize,
        task: S,
    ) -> impl Future<Output = T> + use<T, F, S> {
        let (sender, result) = oneshot::channel();
        self.post(index, move |core| {
            let task = Box::pin(task(Rc::clone(core)));
            tokio::task::spawn_local(async { sender.send(task.await) });
        });
        async { result.await.expect("a core finishes its tasks") }
    }

    /// Runs a task on every core at once, and returns the results in the shards' order.
    pub async fn run_on_each<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        task: impl FnOnce(Rc<Core>) -> F + Clone + Send + 'static,
    ) -> Vec<T> {
        let running: Vec<_> =
            (0..self.shard_count()).map(|index| self.run_on(index, task.clone())).collect();
        let mut results = Vec::new();
        for result in running {
            results.push(result.await);
        }
        results
    }

    /// Calls `job` on a core's thread, soon.
    pub fn post(&self, index: usize, job: impl FnOnce(&Rc<Core>) + Send + 'static) {
        let slot = &self.cores[index];
        slot.jobs.send(Box::new(job)).expect("a core runs until the process ends");
        slot.has_jobs.notify_one();
    }

    pub async fn has_jobs(&self, index: usize) {
        self.cores[index].has_jobs.notified().await;
    }

    /// How long the core's requests took, from being read to their replies being ready.
    #[inline]
    pub fn latency(&self, index: usize) -> &Latency {
        &self.cores[index].latency
    }

    /// A place for one more connection, to hold until it closes.
    pub fn admit(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.connections)
            .try_acquire_owned()
            .inspect_err(|_| _ = self.rejected.fetch_add(1, Relaxed))
            .ok()
    }

    pub async fn stats(&self) -> Stats {
        // The kernel walks the page tables for this, which takes too long for a core.
        let counting = async { Ok(tokio::task::spawn_blocking(process::huge_page_bytes).await?) };
        let huge_page_bytes = self.snapshots.detach(counting).await.unwrap_or(0);
        let mut stats = self.quick_stats().await;
        stats.process.insert("huge_page_bytes".into(), huge_page_bytes);
        stats
    }

    /// All but `huge_page_bytes`.
    pub async fn quick_stats(&self) -> Stats {
        let shards = self.run_on_each(|core| async move { core.shard().counters() }).await;
        let allocator = Allocator::current();
        let usage = allocator.usage();
        let process = [
            ("rss_bytes", process::resident_bytes()),
            ("cpu_micros", process::cpu_time().as_micros() as u64),
            ("uptime_seconds", self.clock.uptime().as_secs()),
            ("memory_limit_bytes", self.memory as u64),
            ("allocator_allocated_bytes", usage.allocated),
            ("allocator_resident_bytes", usage.resident),
            ("connections", (self.max_connections - self.connections.available_permits()) as u64),
            ("connection_limit", self.max_connections as u64),
            ("connections_rejected", self.rejected.load(Relaxed)),
            ("connections_unauthorized", self.unauthorized.load(Relaxed)),
            ("connections_shed", self.shed.load(Relaxed)),
        ];
        let process = process.into_iter().chain(self.snapshots.counters());
        Stats {
            version: env!("CARGO_PKG_VERSION").into(),
            allocator: allocator.name().into(),
            process: process.map(|(name, value)| (name.into(), value)).collect(),
            shards,
        }
    }
}

/// A locked shard. Letting go of it wakes the callers whose leases have ended.
pub struct ShardGuard<'a> {
    shard: MutexGuard<'a, Shard>,
    node: &'a Node,
}

impl Drop for ShardGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        for caller in self.shard.take_woken() {
            self.node.post(core::index_of(caller.connection), move |core| {
                crate::native::wake(core, caller)
            });
        }
    }
}

impl Deref for ShardGuard<'_> {
    type Target = Shard;

    #[inline]
    fn deref(&self) -> &Shard {
        &self.shard
    }
}

impl DerefMut for ShardGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Shard {
        &mut self.shard
    }
}
