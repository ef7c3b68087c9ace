//! The way to run a task on another thread.

use std::time::Duration;

use anyhow::Context;
use crossbeam::utils::CachePadded;
use pith_daemon::Latency;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

pub struct Threads {
    /// Accepts connections. Only its blocking threads touch files.
    pub main: Handle,
    /// In the order of their shards.
    cores: Box<[(Handle, CachePadded<Latency>)]>,
}

impl Threads {
    pub fn new(main: Handle, cores: Vec<Handle>) -> Self {
        Self { main, cores: cores.into_iter().map(|core| (core, Default::default())).collect() }
    }

    /// Runs a task on a shard's own core. It runs to its end, whether or not the result is awaited.
    pub fn on_core<T: Send + 'static>(
        &self,
        index: usize,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.cores[index].0.spawn(task)
    }

    /// Runs a task on every core at once, and waits for them all.
    pub async fn on_each_core<F>(&self, task_of: impl Fn(usize) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let running: Vec<_> =
            (0..self.cores.len()).map(|index| self.on_core(index, task_of(index))).collect();
        for task in running {
            task.await.expect("a core finishes its tasks");
        }
    }

    /// Runs a task on the main thread to its end, whether or not the result is awaited.
    pub fn on_main<T, F>(&self, task: F) -> impl Future<Output = anyhow::Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = anyhow::Result<T>> + Send + 'static,
    {
        let running = self.main.spawn(task);
        async { running.await.context("the server is stopping")? }
    }

    /// Blocks one of the main thread's blocking threads until a core's task has ended.
    pub fn wait_for<T>(&self, task: JoinHandle<T>) -> T {
        self.main.block_on(task).expect("a core finishes its tasks")
    }

    /// How long a core's requests took, from being read to their replies being ready.
    #[inline]
    pub fn latency(&self, index: usize) -> &Latency {
        &self.cores[index].1
    }

    pub fn latencies(&self) -> impl Iterator<Item = &Latency> {
        self.cores.iter().map(|(_, latency)| &**latency)
    }

    /// It grows whenever any core serves a request.
    pub fn time_serving(&self) -> Duration {
        self.latencies().map(Latency::total).sum()
    }
}
