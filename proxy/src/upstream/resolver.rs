//! One upstream resolver: asks it a question, and probes it when its health is in doubt.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pith_protocol::dns::{Name, Parser, rtype};
use pith_protocol::{Key, message_file};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::health::{Health, Standing};
use super::sockets::Sockets;
use super::wire::{Request, Response, Verdict};
use crate::datagrams::MAX_DATAGRAM;

/// An upstream that is silent for this long after a probe is down, and for a quarter of it, late.
const PROBE_PATIENCE: Duration = Duration::from_millis(1200);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A damaged reply may be a clumsy forgery, so the real one gets this long to follow.
const SOUND_REPLY_WAIT: Duration = Duration::from_millis(100);

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::default();
}

pub struct Resolver {
    pub address: SocketAddr,
    pub health: Health,
    pub queries: AtomicU64,
    pub answers: AtomicU64,
}

/// How queries travel.
#[derive(Clone, Copy)]
pub struct Carrier<'a> {
    pub sockets: &'a Sockets,
    /// A PROXY protocol header, or nothing.
    pub prefix: &'a [u8],
}

impl Resolver {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, health: Health::default(), queries: 0.into(), answers: 0.into() }
    }

    /// Asks, and asks again in simpler forms if the form may be at fault. That is not remembered, or
    /// one name could turn DNSSEC off for all.
    pub async fn ask(&self, request: &Request<'_>, by: Carrier<'_>) -> io::Result<Response> {
        let (mut request, mut first_failure) = (*request, None);
        loop {
            self.queries.fetch_add(1, Relaxed);
            let failure = match self.exchange(&request, by).await? {
                Response::Failure(failure) => failure,
                answer => return Ok(answer),
            };
            match request.simpler_after(&failure) {
                Some(simpler) => request = simpler,
                // A refusal says more in its first form, which can carry extended errors.
                None => {
                    let same_code = |first: &Vec<u8>| first[3] & 0xF == failure[3] & 0xF;
                    return Ok(Response::Failure(
                        first_failure.filter(same_code).unwrap_or(failure),
                    ));
                }
            }
            first_failure.get_or_insert(failure);
        }
    }

    /// Answers each doubt with probes, until the upstream replies. Each probe is heard for `listen_for`.
    pub async fn watch(&self, prefix: &[u8], listen_for: Duration) {
        let sockets = Sockets::new(false);
        let by = Carrier { sockets: &sockets, prefix };
        // A resolver answers or refuses this by itself, whatever state the Internet is in.
        let probe =
            Request { key: Key::new(Name::ROOT, rtype::NS), recurse: false, has_edns: true };
        let patience = PROBE_PATIENCE.min(listen_for / 3);
        let steps = [(patience / 4, Standing::Late), (patience * 3 / 4, Standing::Down)];
        loop {
            // After a reload, this may take over from a watcher that was probing.
            if self.health.standing() == Standing::Up {
                self.health.doubted().await;
            }
            let (before, mut probes) = (self.health.heard(), FuturesUnordered::new());
            let later = std::iter::repeat((PROBE_INTERVAL, Standing::Down));
            for (wait, standing) in steps.into_iter().chain(later) {
                probes.push(timeout(listen_for, self.exchange(&probe, by)));
                let listen = async { while probes.next().await.is_some() {} };
                let _ = tokio::join!(timeout(wait, listen), sleep(wait));
                if self.health.heard() != before && self.health.standing() == Standing::Up {
                    break;
                }
                self.lower_to(standing, "it answers neither queries nor probes");
            }
            drop(probes);
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn exchange(&self, request: &Request<'_>, by: Carrier<'_>) -> io::Result<Response> {
        let over_udp = self.over_udp(request, by).await.inspect_err(|error| {
            use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
            if matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable) {
                self.lower_to(Standing::Down, error);
            }
        })?;
        if self.health.note_reply() {
            info!(upstream = %self.address, "an upstream is answering again");
        }
        match over_udp {
            Some(response) => Ok(response),
            // Boxed, so that the usual exchange stays small.
            None => Box::pin(self.over_tcp(request, by.prefix)).await,
        }
    }

    /// `None` if the reply does not fit in a datagram.
    async fn over_udp(
        &self,
        request: &Request<'_>,
        by: Carrier<'_>,
    ) -> io::Result<Option<Response>> {
        let sent = by.sockets.send(self.address, |id| {
            let mut datagram = Vec::with_capacity(128);
            datagram.extend_from_slice(by.prefix);
            request.write(id, &mut datagram);
            datagram
        })?;
        let mut damaged = None;
        loop {
            let message = match &damaged {
                None => sent.receive().await?,
                // Boxed, so that the usual exchange stays small.
                Some(_) => match Box::pin(timeout(SOUND_REPLY_WAIT, sent.receive())).await {
                    Ok(message) => message?,
                    Err(_) => return Ok(damaged),
                },
            };
            if message.len() == MAX_DATAGRAM {
                return Ok(None);
            }
            match PARSER.with_borrow_mut(|parser| request.judge(sent.id, message, parser)) {
                Verdict::Foreign => {}
                Verdict::Truncated => return Ok(None),
                Verdict::Damaged(response) => damaged = Some(response),
                Verdict::Reply(response) => return Ok(Some(response)),
            }
        }
    }

    async fn over_tcp(&self, request: &Request<'_>, prefix: &[u8]) -> io::Result<Response> {
        let (id, mut query, mut framed) = (rand::random(), Vec::new(), prefix.to_vec());
        request.write(id, &mut query);
        message_file::write(&query, &mut framed);
        let mut stream = TcpStream::connect(self.address).await?;
        stream.write_all(&framed).await?;
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        match request.judge(id, reply, &mut Parser::new()) {
            Verdict::Reply(response) | Verdict::Damaged(response) => Ok(response),
            _ => Err(io::Error::other("the reply over TCP does not answer the query")),
        }
    }

    fn lower_to(&self, standing: Standing, cause: impl std::fmt::Display) {
        if self.health.lower_to(standing) && standing == Standing::Down {
            warn!(upstream = %self.address, %cause, "an upstream is down");
        }
    }
}
