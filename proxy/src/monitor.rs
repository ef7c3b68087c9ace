//! The sidecar's metrics, health and readiness.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pith_daemon::monitor::{Metrics, Monitored};

use crate::answer::state::{Shared, Worker};
use crate::counts::{Counter, Counts, OUTCOMES, RCODES};
use crate::front::tcp::Connections;
use crate::on_purge::OnPurge;
use crate::redis::RedisFront;
use crate::upstream::Standing;

pub struct Sidecar {
    pub shared: Arc<Shared>,
    pub workers: Arc<[Arc<Worker>]>,
    pub connections: Arc<Connections>,
    pub redis: Option<Arc<RedisFront>>,
    pub on_purge: Option<Arc<OnPurge>>,
}

impl Monitored for Sidecar {
    async fn measure(&self, metrics: &mut Metrics) {
        self.measure_askers(metrics);
        self.measure_caches(metrics);
        self.measure_upstreams(metrics);
        self.redis.as_ref().inspect(|redis| redis.report(metrics));
        self.on_purge.as_ref().inspect(|on_purge| on_purge.report(metrics));
    }

    /// The sidecar is of use without the tier, but another would serve better while it has no resolver.
    fn readiness(&self) -> Result<(), &'static str> {
        let upstreams = &self.shared.live.load().upstreams;
        upstreams.check_quiet_ones();
        match upstreams.resolvers.is_empty() || upstreams.is_any_answering() {
            true => Ok(()),
            false => Err("no upstream is answering"),
        }
    }

    async fn check_health(&self) {
        for worker in self.workers.iter() {
            let _ = worker.runtime.spawn(async {}).await;
        }
    }
}

impl Sidecar {
    fn measure_askers(&self, metrics: &mut Metrics) {
        for (index, outcome) in OUTCOMES.into_iter().enumerate() {
            let (help, count) =
                ("Queries, by how they ended.", self.sum(|all| &all.queries[index]));
            metrics.counter("pith_proxy_queries_total", help, &[("outcome", outcome)], count);
        }
        for (index, rcode) in RCODES.into_iter().enumerate() {
            let (help, count) = ("Replies, by response code.", self.sum(|all| &all.replies[index]));
            metrics.counter("pith_proxy_responses_total", help, &[("rcode", rcode)], count);
        }
        let help = "Time from reading a query to having its reply.";
        let latencies = self.workers.iter().map(|worker| &worker.counts.latency);
        metrics.latency("pith_proxy_query_duration_seconds", help, &[], latencies);
        let help = "TCP connections closed for their address or for --max-connections.";
        let count = self.connections.refused.load(Relaxed) as f64;
        metrics.counter("pith_proxy_connections_refused_total", help, &[], count);
        let help = "Queries and replies that dnstap had no room or no reader for.";
        let count = self.shared.dnstap.as_ref().map_or(0, |dnstap| dnstap.dropped()) as f64;
        metrics.counter("pith_proxy_dnstap_dropped_total", help, &[], count);
    }

    fn measure_caches(&self, metrics: &mut Metrics) {
        let (help, count) =
            ("Hits that needed no trip to the tier.", self.sum(|all| &all.near_hits));
        metrics.counter("pith_proxy_near_cache_hits_total", help, &[], count);
        let (help, count) = ("Answers in the near cache.", self.shared.near_cache.len() as f64);
        metrics.gauge("pith_proxy_near_cache_entries", help, &[], count);
        let (help, count) = ("Lookups that the tier failed.", self.sum(|all| &all.tier_errors));
        metrics.counter("pith_proxy_tier_errors_total", help, &[], count);

        let client = &self.workers[0].client;
        let nodes = client.node_states();
        for node in &nodes {
            let (help, is_up) = ("Whether a node is answering.", node.health.is_ok().into());
            metrics.gauge(
                "pith_proxy_node_up",
                help,
                &[("node", &node.address.to_string())],
                is_up,
            );
        }
        let up = nodes.iter().filter(|node| node.health.is_ok()).count();
        metrics.gauge("pith_proxy_nodes", "Nodes of the tier.", &[], nodes.len() as f64);
        metrics.gauge("pith_proxy_nodes_up", "Nodes that are answering.", &[], up as f64);
        let help = "Sidecars that route names alike have the same fingerprint.";
        let fingerprint = format!("{:08x}", client.fingerprint());
        metrics.gauge("pith_proxy_node_list_info", help, &[("fingerprint", &fingerprint)], 1.0);
    }

    fn measure_upstreams(&self, metrics: &mut Metrics) {
        let (help, free) = ("What is left of --max-pending.", self.shared.free_places());
        metrics.gauge("pith_proxy_pending_free", help, &[], free as f64);
        for upstream in &self.shared.live.load().upstreams.resolvers {
            let labels = [("upstream", &*upstream.address.to_string())];
            let (help, count) = ("Queries sent upstream.", upstream.queries.load(Relaxed));
            metrics.counter("pith_proxy_upstream_queries_total", help, &labels, count as f64);
            let (help, count) = ("Answers that were used.", upstream.answers.load(Relaxed));
            metrics.counter("pith_proxy_upstream_answers_total", help, &labels, count as f64);
            let is_up = (upstream.health.standing() != Standing::Down).into();
            metrics.gauge(
                "pith_proxy_upstream_up",
                "Whether an upstream is answering.",
                &labels,
                is_up,
            );
        }
    }

    fn sum(&self, counter: impl Fn(&Counts) -> &Counter) -> f64 {
        self.workers.iter().map(|worker| counter(&worker.counts).get()).sum::<u64>() as f64
    }
}
