//! What the proxy counts, and how it shows it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pith_daemon::Latency;
use pith_daemon::monitor::{Metrics, Monitored};

use crate::service::Service;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// How a query ended.
#[derive(Clone, Copy)]
pub enum Label {
    Hit,
    Stale,
    Miss,
    Passed,
    Failed,
    HeldOff,
    Overloaded,
    Rejected,
    Denied,
}

/// In the order of [`Label`].
const LABELS: [&str; 9] =
    ["hit", "stale", "miss", "passed", "failed", "held_off", "overloaded", "rejected", "denied"];

/// One thread's counts.
#[derive(Default)]
pub struct Figures {
    queries: [AtomicU64; LABELS.len()],
    tier_errors: AtomicU64,
    pub connections_refused: AtomicU64,
    pub latency: Latency,
}

pub struct Workers(pub Vec<Arc<Service>>);

/// Keeps a warning that every query could cause from filling the log.
pub struct Occasional(Mutex<Option<Instant>>);

impl Figures {
    #[inline]
    pub fn count(&self, label: Label) {
        self.queries[label as usize].fetch_add(1, Relaxed);
    }

    pub fn count_tier_error(&self) {
        self.tier_errors.fetch_add(1, Relaxed);
    }
}

impl Workers {
    fn sum(&self, counter: impl Fn(&Figures) -> &AtomicU64) -> f64 {
        self.0.iter().map(|worker| counter(&worker.figures).load(Relaxed)).sum::<u64>() as f64
    }
}

impl Monitored for Workers {
    async fn measure(&self, metrics: &mut Metrics) {
        for (index, label) in LABELS.into_iter().enumerate() {
            let count = self.sum(|figures| &figures.queries[index]);
            let help = "Queries, by how they ended.";
            metrics.counter("pith_proxy_queries_total", help, &[("outcome", label)], count);
        }
        let help = "Time from reading a query to having its reply.";
        let latencies = self.0.iter().map(|worker| &worker.figures.latency);
        metrics.latency("pith_proxy_query_duration_seconds", help, &[], latencies);
        let (help, count) = ("Lookups that the tier failed.", self.sum(|all| &all.tier_errors));
        metrics.counter("pith_proxy_tier_errors_total", help, &[], count);
        let help = "TCP connections closed for their address or for --max-connections.";
        let count = self.sum(|all| &all.connections_refused);
        metrics.counter("pith_proxy_connections_refused_total", help, &[], count);

        let Service { shared, client, .. } = &*self.0[0];
        let (help, free) = ("What is left of --max-pending.", shared.pending.available_permits());
        metrics.gauge("pith_proxy_pending_free", help, &[], free as f64);
        for upstream in &shared.upstreams.servers {
            let labels = [("upstream", &*upstream.address.to_string())];
            let (help, count) = ("Queries sent upstream.", upstream.queries.load(Relaxed));
            metrics.counter("pith_proxy_upstream_queries_total", help, &labels, count as f64);
            let (help, count) = ("NOERROR and NXDOMAIN replies.", upstream.answers.load(Relaxed));
            metrics.counter("pith_proxy_upstream_answers_total", help, &labels, count as f64);
        }
        let seen: Vec<_> = self.0.iter().flat_map(|worker| worker.client.nodes()).collect();
        for (node, _) in client.nodes() {
            let is_up = f64::from(!seen.contains(&(node, false)));
            let help = "Whether a node of the tier answers every thread.";
            metrics.gauge("pith_proxy_node_up", help, &[("node", &node.to_string())], is_up);
        }
    }

    /// The proxy is of use while either the tier or upstream is down.
    fn readiness(&self) -> Result<(), &'static str> {
        Ok(())
    }

    async fn check_health(&self) {
        for worker in &self.0 {
            let _ = worker.runtime.spawn(async {}).await;
        }
    }
}

impl Occasional {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn then(&self, warn: impl FnOnce()) {
        if let Ok(mut last) = self.0.try_lock()
            && last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            *last = Some(Instant::now());
            warn();
        }
    }
}
