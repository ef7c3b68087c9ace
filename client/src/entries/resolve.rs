//! The whole job in one call: look up, and resolve for the fleet when that falls to this caller.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use pith_protocol::dns::{Header, Parser, rcode};
use pith_protocol::{GetOptions, Key, KeyBuf, Release};
use tokio::time::{Instant, timeout_at};

use super::lease::{Found, Lease, Next};
use crate::client::Client;
use crate::error::Error;
use crate::follower::PurgeMark;
use crate::policy::{Fetched, SecondHome, Subject, check_size};

/// Long enough for one lease to time out and the next to be used.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// A caller that has seen this many leases end with nothing stored resolves for itself.
const MAX_WAITS: usize = 8;

/// What [`Client::get_or_resolve`] returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// A whole DNS response. Its id and OPT record are the caller's to replace.
    pub message: Bytes,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Fresh,
    /// An expired entry, with TTLs of at most 30 (RFC 8767).
    Stale,
    /// The resolver's own response, which may be an error such as SERVFAIL. No TTL in it is longer
    /// than its signatures or the nodes allow.
    Resolver,
}

/// Why there is no answer, not even a stale one. A failure of the tier is never the reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError<E> {
    #[error("{0:#}")]
    Resolver(E),
    /// RFC 9520
    #[error("resolving this question has just failed, so it is not tried again for a few seconds")]
    HeldOff,
}

impl Client {
    /// The options of the lookup that [`resolve_found`](Self::resolve_found) goes on from.
    pub const RESOLVING: GetOptions = GetOptions { allow_stale: true, want_lease: true };

    /// The tier's answer, or else that of `resolver`, which runs for one caller in the whole fleet.
    ///
    /// `resolver` is called at most once, and gives a whole DNS response. Its future is spawned when
    /// it may outlive the call: to refresh a popular entry early, or behind a stale answer.
    pub async fn get_or_resolve<F, E>(
        &self,
        key: &Key<'_>,
        resolver: impl FnOnce(KeyBuf) -> F,
    ) -> Result<Answer, ResolveError<E>>
    where
        F: Future<Output = Result<Vec<u8>, E>> + Send + 'static,
        E: Send + 'static,
    {
        match self.lookup(key, Self::RESOLVING).await {
            Ok(Found { answer: Some(message), stale: false, next: Next::Nothing, .. }) => {
                Ok(Answer { message, source: Source::Fresh })
            }
            // Boxed, so that a hit does not carry the state of a resolution.
            found => Box::pin(self.resolve_found(key, found, resolver)).await,
        }
    }

    /// The rest of [`get_or_resolve`](Self::get_or_resolve), for callers that batch their lookups
    /// with [`lookup_many`](Self::lookup_many).
    pub async fn resolve_found<F, E>(
        &self,
        key: &Key<'_>,
        found: Result<Found, Error>,
        resolver: impl FnOnce(KeyBuf) -> F,
    ) -> Result<Answer, ResolveError<E>>
    where
        F: Future<Output = Result<Vec<u8>, E>> + Send + 'static,
        E: Send + 'static,
    {
        let (stale_at, asked) =
            (Instant::now() + self.tier().config.stale_after, self.purge_mark());
        let mut lease = None;
        let mut cached = None;
        if let Ok(Found { answer, stale, next, .. }) =
            self.after_waiting(key, found, stale_at).await
        {
            let source = if stale { Source::Stale } else { Source::Fresh };
            match (answer.map(|message| Answer { message, source }), next) {
                (Some(answer), Next::Nothing | Next::HoldOff | Next::Wait(_)) => return Ok(answer),
                (None, Next::HoldOff) => return Err(ResolveError::HeldOff),
                (answer, Next::Resolve(granted)) => (cached, lease) = (answer, Some(granted)),
                (answer, _) => cached = answer,
            }
        }
        let mark = self.purge_mark();
        let resolution = self.clone().share(key.to_buf(), resolver(key.to_buf()), lease, mark);
        let Some(cached) = cached else { return resolution.await.map_err(ResolveError::Resolver) };
        let mut resolution = tokio::spawn(resolution);
        if cached.source == Source::Fresh {
            return Ok(cached);
        }
        let resolved = timeout_at(stale_at, &mut resolution).await;
        let is_answer = matches!(&resolved, Ok(Ok(Ok(answer))) if !is_failure(&answer.message));
        if !is_answer && let Some(stale) = self.still_servable(cached.message, asked) {
            return Ok(Answer { message: stale, source: Source::Stale });
        }
        let resolved = match resolved {
            Ok(resolved) => resolved,
            Err(_) => resolution.await,
        };
        resolved.map_or(Err(ResolveError::HeldOff), |result| result.map_err(ResolveError::Resolver))
    }

    /// Looks again each time that another caller's lease ends. With a stale answer in hand, it
    /// waits only until `stale_at`.
    async fn after_waiting(
        &self,
        key: &Key<'_>,
        mut found: Result<Found, Error>,
        stale_at: Instant,
    ) -> Result<Found, Error> {
        let give_up_at = Instant::now() + MAX_WAIT;
        for _ in 0..MAX_WAITS {
            let Ok(Found { next: Next::Wait(_), answer, .. }) = &found else { break };
            let until = if answer.is_some() { stale_at } else { give_up_at };
            if Instant::now() >= until {
                break;
            }
            if let Ok(Found { next: Next::Wait(waiting), .. }) = found {
                let _ = timeout_at(until, waiting.ended()).await;
            }
            found = self.lookup(key, Self::RESOLVING).await;
        }
        found
    }

    /// A stale answer as it may be given now, unless a purge or a signature's end has come since.
    pub fn still_servable(&self, stale: Bytes, asked: PurgeMark) -> Option<Bytes> {
        let has_expired = Parser::new().parse(&stale).ok()?.max_signed_ttl(unix_time()) == 0;
        (!has_expired && !self.is_purged_since(asked, &stale)).then(|| self.limit_ttls(stale))
    }

    async fn share<E>(
        self,
        key: KeyBuf,
        resolving: impl Future<Output = Result<Vec<u8>, E>>,
        lease: Option<Lease>,
        mark: PurgeMark,
    ) -> Result<Answer, E> {
        let result = resolving.await;
        match (lease, result.as_deref().ok().filter(|response| !is_failure(response))) {
            (lease, Some(response)) => self.store_behind(&key.as_key(), response, lease, mark),
            (Some(lease), None) => lease.release(Release::Failed),
            (None, None) => {}
        }
        Ok(Answer { message: self.limit_ttls(result?.into()), source: Source::Resolver })
    }

    /// Queues an answer that was sought after `mark`, and ends its lease. It does not wait for the
    /// tier's reply, so a frozen node adds nothing.
    pub fn store_behind(&self, key: &Key<'_>, bytes: &[u8], lease: Option<Lease>, mark: PurgeMark) {
        match lease {
            Some(lease) => drop(lease.start_fill(self, bytes)),
            None if check_size(bytes).is_ok() => {
                let subject = Subject::Answer(key);
                let fetched = Fetched { subject, bytes, seconds_left: None, finished: mark.0 };
                self.router.store(fetched, SecondHome::Clear);
            }
            None => {}
        }
    }

    /// The response with no TTL longer than its signatures or the nodes allow.
    pub fn limit_ttls(&self, response: Bytes) -> Bytes {
        let limited = Parser::new().parse(&response).ok().and_then(|message| {
            let limit = self.max_ttl().min(message.max_signed_ttl(unix_time()));
            message.with_ttls(|ttl| ttl.min(limit))
        });
        limited.map_or(response, Bytes::from)
    }
}

fn unix_time() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32
}

/// Whether a response says nothing about the name, so that stale data is better (RFC 8767, section 4).
pub fn is_failure(response: &[u8]) -> bool {
    let is_answer =
        |header: Header| matches!(header.flags.rcode(), rcode::NOERROR | rcode::NXDOMAIN);
    !Parser::new().parse_prefix(response).is_ok_and(|message| {
        is_answer(message.header()) && message.edns().is_none_or(|edns| edns.extended_rcode == 0)
    })
}
