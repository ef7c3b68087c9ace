//! Serves `/metrics`, `/health` and `/ready` over HTTP.
//!
//! It asks for no secret, so it shows only figures, and a peer can hold little and not for long.

mod metrics;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Display;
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
pub use metrics::{Labels, Metrics};
use prometheus_client::encoding::prometheus_text;
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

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

impl From<TcpListener> for Monitor {
    fn from(listener: TcpListener) -> Self {
        Self(listener)
    }
}

impl Monitor {
    pub async fn bind(address: impl ToSocketAddrs + Display) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(&address).await;
        socket.map(Self).with_context(|| format!("cannot listen on {:?}", address.to_string()))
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
            (StatusCode::OK, prometheus_text::CONTENT_TYPE, metrics.into_text())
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
