//! Serves `/metrics`, `/health` and `/ready` over HTTP.
//!
//! It asks for no secret, so it shows only figures, and a peer can hold little and not for long.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::{Latency, process};

/// One more closes the oldest, so that idle peers cannot keep a probe out.
const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST: usize = 16 << 10;
const DEADLINE: Duration = Duration::from_secs(10);

/// A daemon, as its monitor sees it.
pub trait Monitored: Send + Sync + 'static {
    fn measure(&self, metrics: &mut Metrics) -> impl Future<Output = ()> + Send;

    /// Why the daemon should get no traffic now, if it should not.
    fn readiness(&self) -> Result<(), &'static str>;

    /// Returns once the daemon has shown that it is not stuck.
    fn check_health(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub struct Monitor(TcpListener);

impl Monitor {
    pub async fn bind(address: &str) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        socket.map(Self).with_context(|| format!("cannot listen on {address:?}"))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub async fn serve(self, daemon: Arc<impl Monitored>) {
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((socket, _)) = self.0.accept().await else {
                // Most likely the process is out of file descriptors.
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() == MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            open.push_back(tokio::spawn(timeout(DEADLINE, converse(socket, Arc::clone(&daemon)))));
        }
    }
}

async fn converse(socket: TcpStream, daemon: Arc<impl Monitored>) -> hyper::Result<()> {
    let daemon = &*daemon;
    let service = service_fn(|request| async move {
        let (request, _) = request.into_parts();
        Ok::<_, Infallible>(respond(daemon, &request.method, request.uri.path()).await)
    });
    http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(socket), service)
        .await
}

async fn respond(daemon: &impl Monitored, method: &Method, path: &str) -> Response<String> {
    let line = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (status, format, body) = match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => {
            line(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        "/metrics" => {
            let mut metrics = Metrics::of_process();
            daemon.measure(&mut metrics).await;
            (StatusCode::OK, TEXT_FORMAT, metrics.into_text())
        }
        "/health" => {
            daemon.check_health().await;
            line(StatusCode::OK, "ok")
        }
        "/ready" => match daemon.readiness() {
            Ok(()) => line(StatusCode::OK, "ready"),
            Err(reason) => line(StatusCode::SERVICE_UNAVAILABLE, reason),
        },
        _ => line(StatusCode::NOT_FOUND, "try /metrics, /health or /ready"),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, format);
    response.header(ALLOW, "GET, HEAD").body(body).expect("the headers are valid")
}

/// The figures of one scrape. Give a name again, with other labels, for each of its series.
pub struct Metrics(BTreeMap<String, MetricFamily>);

/// Names and values.
pub type Labels<'a> = &'a [(&'a str, &'a str)];

impl Metrics {
    fn of_process() -> Self {
        let mut metrics = Self(BTreeMap::new());
        let (cpu, resident) = (process::cpu_time().as_secs_f64(), process::resident_bytes() as f64);
        metrics.counter("process_cpu_seconds_total", "CPU time used.", &[], cpu);
        metrics.gauge("process_resident_memory_bytes", "Resident memory.", &[], resident);
        metrics
    }

    /// The name must end in `_total`.
    pub fn counter(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.add(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    pub fn gauge(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    /// One histogram, the sum of those of several threads. The name must end in `_seconds`.
    pub fn latency<'a>(
        &mut self,
        name: &str,
        help: &str,
        labels: Labels<'_>,
        threads: impl IntoIterator<Item = &'a Latency>,
    ) {
        let (mut sums, mut seconds): (Vec<_>, _) = (Latency::default().buckets().collect(), 0.0);
        for latency in threads {
            sums.iter_mut().zip(latency.buckets()).for_each(|(sum, (_, count))| sum.1 += count);
            seconds += latency.total().as_secs_f64();
        }
        let (mut buckets, mut requests) = (Vec::new(), 0);
        for (bound, count) in sums {
            requests += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(requests);
            buckets.push(bucket);
        }
        // The encoder writes the unbounded one itself.
        buckets.pop();
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets);
        histogram.set_sample_count(requests);
        histogram.set_sample_sum(seconds);
        self.add(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, labels: Labels<'_>) -> &mut Metric {
        let family = self.0.entry(name.into()).or_default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        let labels = labels.iter().map(|&(name, value)| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value.into());
            label
        });
        family.mut_metric().push_mut(Metric::from_label(labels.collect()))
    }

    fn into_text(self) -> String {
        let families: Vec<_> = self.0.into_values().collect();
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
    }
}
