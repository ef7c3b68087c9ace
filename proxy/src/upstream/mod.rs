//! Asks the upstream resolvers, in the order given, until one answers.

mod health;
mod resolver;
mod retries;
mod sockets;
pub mod wire;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use anyhow::ensure;
use futures_util::FutureExt;
use health::Heard;
pub use health::Standing;
use parking_lot::Mutex;
use resolver::{Carrier, Resolver};
use retries::{Budget, MAX_UPSTREAMS, Step, Tried};
pub use sockets::Sockets;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use wire::{Request, Response};

use crate::asker::{self, Asker};

/// So many tries fit in the timeout while none is answered (RFC 9520, section 3.1).
const SILENT_TRIES: u32 = 3;

pub struct Upstreams {
    pub resolvers: Vec<Arc<Resolver>>,
    pub timeout: Duration,
    /// Whether each query starts with a PROXY protocol header.
    sends_header: bool,
    budget: Budget,
    /// What each had answered when readiness was last asked for.
    at_last_check: Mutex<Vec<Heard>>,
    _watchers: JoinSet<()>,
}

impl Upstreams {
    /// Probes run on the calling runtime. A resolver that `earlier` has keeps its health and counts.
    pub fn new(
        addresses: &[SocketAddr],
        timeout: Duration,
        sends_header: bool,
        earlier: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let count = addresses.len();
        ensure!(
            count <= MAX_UPSTREAMS,
            "there are {count} upstreams, but the limit is {MAX_UPSTREAMS}"
        );
        let resolver_at = |&address: &SocketAddr| {
            let mut known = earlier.iter().flat_map(|earlier| &earlier.resolvers);
            let known = known.find(|resolver| resolver.address == address);
            known.map_or_else(|| Arc::new(Resolver::new(address)), Arc::clone)
        };
        let is_first = |&(index, address): &(usize, _)| !addresses[..index].contains(address);
        let distinct = addresses.iter().enumerate().filter(is_first).map(|(_, address)| address);
        let resolvers: Vec<_> = distinct.map(resolver_at).collect();
        let mut watchers = JoinSet::new();
        for resolver in resolvers.iter().map(Arc::clone) {
            let prefix = if sends_header { asker::header_for(None) } else { Vec::new() };
            watchers.spawn(async move { resolver.watch(&prefix, timeout).await });
        }
        let at_last_check = Mutex::new(vec![Heard::default(); resolvers.len()]);
        let budget = Budget::new();
        Ok(Self { resolvers, timeout, sends_header, budget, at_last_check, _watchers: watchers })
    }

    pub fn is_any_answering(&self) -> bool {
        self.standings().any(|standing| standing != Standing::Down)
    }

    /// Probes those that have not replied since the last call, so that an idle sidecar finds out too.
    pub fn check_quiet_ones(&self) {
        for (resolver, heard) in self.resolvers.iter().zip(&mut *self.at_last_check.lock()) {
            resolver.health.doubt_if_silent_since(*heard);
            *heard = resolver.health.heard();
        }
    }

    /// The first answer, or else the first error reply. A silent upstream is asked again only while
    /// `is_worth_repeating` says so. Earlier tries go on listening.
    pub async fn resolve(
        &self,
        request: Request<'_>,
        asker: &Asker,
        sockets: &Sockets,
        is_worth_repeating: impl Fn() -> bool,
    ) -> io::Result<Response> {
        let prefix = if self.sends_header { asker::header_for(Some(asker)) } else { Vec::new() };
        let by = Carrier { sockets, prefix: &prefix };
        let (mut tried, mut tries) = (Tried::default(), Vec::new());
        let (mut failure, mut latest) = (Err(io::ErrorKind::TimedOut.into()), None);
        let mut now = Instant::now();
        let give_up_at = now + self.timeout;
        while now < give_up_at {
            let next = match tried.next(self.standings()) {
                Step::Ask(index) => Some((index, false)),
                Step::Repeat(index) if is_worth_repeating() && self.budget.try_spend() => {
                    Some((index, true))
                }
                Step::Repeat(_) | Step::Listen => None,
                Step::GiveUp => break,
            };
            if let Some((index, is_repeat)) = next {
                let resolver = &self.resolvers[index];
                latest = Some((&resolver.health, resolver.health.heard()));
                let ask = resolver.ask(&request, by).map(move |result| (index, is_repeat, result));
                tries.push(Box::pin(ask));
            }
            match timeout_at(
                give_up_at.min(now + self.timeout / SILENT_TRIES),
                first_to_end(&mut tries),
            )
            .await
            {
                Ok(Some((index, is_repeat, answer @ Ok(Response::Answer(_))))) => {
                    self.resolvers[index].answers.fetch_add(1, Relaxed);
                    self.budget.note_answer(is_repeat);
                    return answer;
                }
                Ok(Some((index, _, result))) => {
                    tried.note_failure(index, result.is_ok());
                    failure = failure.or(result);
                }
                Ok(None) => break,
                Err(_) => {
                    _ = latest.inspect(|(health, heard)| health.doubt_if_silent_since(*heard))
                }
            }
            now = Instant::now();
        }
        failure
    }

    fn standings(&self) -> impl Iterator<Item = Standing> {
        self.resolvers.iter().map(|resolver| resolver.health.standing())
    }
}

/// Takes out the first future that ends, or gives `None` if there are none. For so few, this is much
/// cheaper than a `FuturesUnordered`.
fn first_to_end<F: Future + Unpin>(
    futures: &mut Vec<F>,
) -> impl Future<Output = Option<F::Output>> {
    poll_fn(|cx| {
        for index in 0..futures.len() {
            if let Poll::Ready(output) = futures[index].poll_unpin(cx) {
                futures.remove(index);
                return Poll::Ready(Some(output));
            }
        }
        if futures.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    })
}
