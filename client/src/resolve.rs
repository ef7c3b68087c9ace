//! The whole job in one call: look up, and resolve for the fleet when that falls to this caller.

use std::time::Duration;

use bytes::Bytes;
use pith_protocol::dns::{Header, Parser, rcode};
use pith_protocol::{Generation, GetOptions, Key, KeyBuf, Release};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Client, Error, Found, Lease, Next};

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
    /// An expired entry, with TTL 30 (RFC 8767).
    Stale,
    /// The resolver's own response, which may be an error such as SERVFAIL.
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

/// How a resolution's result reaches the tier.
enum Duty {
    Lease(Lease),
    Fill(Generation),
    /// The lookup failed, so there would be no telling whether a purge has come since.
    None,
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
        let (cached, duty) = match self.after_waiting(key, found).await {
            Err(_) => (None, Duty::None),
            Ok(Found { answer, stale, generation, next }) => {
                let source = if stale { Source::Stale } else { Source::Fresh };
                match (answer.map(|message| Answer { message, source }), next) {
                    (Some(cached), Next::Nothing | Next::HoldOff) => return Ok(cached),
                    (None, Next::HoldOff) => return Err(ResolveError::HeldOff),
                    (cached, Next::Resolve(lease)) => (cached, Duty::Lease(lease)),
                    (cached, _) => (cached, Duty::Fill(generation)),
                }
            }
        };
        let resolution = self.clone().share(key.to_buf(), resolver(key.to_buf()), duty);
        let Some(cached) = cached else { return resolution.await.map_err(ResolveError::Resolver) };
        let resolution = tokio::spawn(resolution);
        if cached.source == Source::Stale
            && let Ok(Ok(Ok(answer))) = timeout(self.0.config.stale_after, resolution).await
            && !is_failure(&answer.message)
        {
            return Ok(answer);
        }
        Ok(cached)
    }

    /// Looks again each time that another caller's lease ends.
    async fn after_waiting(
        &self,
        key: &Key<'_>,
        mut found: Result<Found, Error>,
    ) -> Result<Found, Error> {
        let give_up_at = Instant::now() + MAX_WAIT;
        for _ in 0..MAX_WAITS {
            let Ok(Found { next: Next::Wait(waiting), .. }) = found else { break };
            let _ = timeout_at(give_up_at, waiting.ended()).await;
            found = self.lookup(key, Self::RESOLVING).await;
            if Instant::now() >= give_up_at {
                break;
            }
        }
        found
    }

    /// Queues the result for the tier without waiting for its reply, so a frozen node adds nothing.
    async fn share<E>(
        self,
        key: KeyBuf,
        resolving: impl Future<Output = Result<Vec<u8>, E>>,
        duty: Duty,
    ) -> Result<Answer, E> {
        let result = resolving.await;
        match (duty, &result) {
            (Duty::Lease(lease), Ok(response)) => drop(lease.start_fill(&self, response)),
            (Duty::Lease(lease), Err(_)) => lease.release(Release::Failed),
            (Duty::Fill(generation), Ok(response)) => {
                drop(self.start_put(&key.as_key(), response, generation));
            }
            _ => {}
        }
        result.map(|response| Answer { message: response.into(), source: Source::Resolver })
    }
}

/// Whether a response says nothing about the name, so that stale data is better (RFC 8767, section 4).
pub fn is_failure(response: &[u8]) -> bool {
    let is_answer =
        |header: Header| matches!(header.flags.rcode(), rcode::NOERROR | rcode::NXDOMAIN);
    !Parser::new().parse_prefix(response).is_ok_and(|message| {
        is_answer(message.header()) && message.edns().is_none_or(|edns| edns.extended_rcode == 0)
    })
}
