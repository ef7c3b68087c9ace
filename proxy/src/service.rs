//! Answers queries, whichever transport they came by.
//!
//! A batch makes one round trip to the tier, and its hits are answered on the spot. Only a query that
//! must wait for a resolution gets a future of its own, and those are counted.

use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use pith_client::{Answer, Client, Error, Found, Next, ResolveError, Source};
use pith_protocol::dns::{Flags, Name, Parser, rcode};
use pith_protocol::{Key, KeyBuf};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::{debug, warn};

use crate::access::Allowed;
use crate::metrics::{Figures, Label, Occasional};
use crate::options::Prefixes;
use crate::upstream::Upstreams;
use crate::{Outcome, Query, Transport};

/// What the threads have in common.
pub struct Shared {
    pub allowed: Allowed,
    pub namespace: u32,
    pub add_subnet: Option<Prefixes>,
    pub upstreams: Upstreams,
    pub pending: Arc<Semaphore>,
}

/// One thread's part.
pub struct Service {
    pub shared: Arc<Shared>,
    pub client: Client,
    pub runtime: Handle,
    pub figures: Figures,
}

/// What came of a batch. Each query is known by its place in it.
#[derive(Default)]
pub struct Replies {
    pub bytes: Vec<u8>,
    pub ready: Vec<(usize, Range<usize>)>,
    pub pending: Vec<(usize, Pending)>,
    parser: Parser,
}

/// A query that must wait.
pub struct Pending {
    service: Arc<Service>,
    /// Its name is in `key`.
    query: Query<'static>,
    /// What goes to the tier and upstream.
    key: Box<KeyBuf>,
    /// `None` if the tier is not used.
    found: Option<Result<Found, Error>>,
    arrived: Instant,
    permit: OwnedSemaphorePermit,
}

impl Service {
    pub fn new(shared: Arc<Shared>, client: Client, runtime: Handle) -> Arc<Self> {
        Arc::new(Self { shared, client, runtime, figures: Figures::default() })
    }

    /// Fills `replies` anew. The caller must drive or drop those that are pending.
    pub async fn answer<'a>(
        self: &Arc<Self>,
        batch: impl ExactSizeIterator<Item = (&'a [u8], IpAddr)>,
        transport: Transport,
        replies: &mut Replies,
    ) {
        let arrived = Instant::now();
        replies.bytes.clear();
        replies.ready.clear();
        let (mut queries, mut keys) =
            (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len()));
        for (index, (wire, asker)) in batch.enumerate() {
            let is_allowed = self.shared.allowed.admits(asker);
            let rejection = match Query::read(wire, transport, &mut replies.parser) {
                Ok(query) if is_allowed => {
                    let key = self.key(&query, asker);
                    if query.is_shared() {
                        queries.push((index, query));
                        keys.push(key);
                    } else {
                        self.defer(index, &query, &key, None, arrived, replies);
                    }
                    continue;
                }
                Ok(query) => query.reject(rcode::REFUSED),
                Err(rejection) => rejection,
            };
            self.figures.count(if is_allowed { Label::Rejected } else { Label::Denied });
            replies.add(index, |_, out| rejection.write(out));
        }

        let lookups = self.client.lookup_many(&keys, Client::RESOLVING).await;
        for (((index, query), key), found) in queries.iter().zip(&keys).zip(lookups) {
            match &found {
                Ok(Found { answer: Some(answer), stale: false, next: Next::Nothing, .. }) => {
                    let outcome = Outcome::Fresh(answer);
                    replies.add(*index, |parser, out| self.reply(query, outcome, parser, out));
                }
                _ => self.defer(*index, query, key, Some(found), arrived, replies),
            }
        }
        self.figures.latency.record(arrived.elapsed(), replies.ready.len() as u64);
    }

    #[inline]
    fn key<'a>(&self, query: &Query<'a>, asker: IpAddr) -> Key<'a> {
        let added = || Some(self.shared.add_subnet?.of(asker.to_canonical()));
        let subnet = query.key.subnet.or_else(added);
        Key { namespace: self.shared.namespace, subnet, ..query.key }
    }

    #[inline]
    fn reply(
        &self,
        query: &Query<'_>,
        outcome: Outcome<'_>,
        parser: &mut Parser,
        out: &mut Vec<u8>,
    ) {
        self.figures.count(match outcome {
            Outcome::Fresh(_) => Label::Hit,
            Outcome::Stale(_) => Label::Stale,
            Outcome::Upstream(_) if query.is_shared() => Label::Miss,
            Outcome::Upstream(_) => Label::Passed,
            Outcome::Failed => Label::Failed,
            Outcome::HeldOff => Label::HeldOff,
            Outcome::Overloaded => Label::Overloaded,
        });
        // A counter could fall into step with askers who take turns.
        query.reply(outcome, rand::random::<u32>() as usize, parser, out);
    }

    /// Lets a query wait, or answers it with what there is if too many do.
    #[inline(never)]
    fn defer(
        self: &Arc<Self>,
        index: usize,
        query: &Query<'_>,
        key: &Key<'_>,
        found: Option<Result<Found, Error>>,
        arrived: Instant,
        replies: &mut Replies,
    ) {
        if let Some(Err(error)) = &found {
            static WARNING: Occasional = Occasional::new();
            self.figures.count_tier_error();
            WARNING.then(|| warn!(%error, "answering without the tier"));
        }
        let Ok(permit) = Arc::clone(&self.shared.pending).try_acquire_owned() else {
            let outcome = match &found {
                Some(Ok(Found { answer: Some(answer), stale: true, .. })) => Outcome::Stale(answer),
                Some(Ok(Found { answer: Some(answer), .. })) => Outcome::Fresh(answer),
                _ => Outcome::Overloaded,
            };
            return replies.add(index, |parser, out| self.reply(query, outcome, parser, out));
        };
        let (service, key) = (Arc::clone(self), Box::new(key.to_buf()));
        let query = query.with_name(Name::ROOT);
        replies.pending.push((index, Pending { service, query, key, found, arrived, permit }));
    }
}

impl Replies {
    #[inline]
    fn add(&mut self, index: usize, write: impl FnOnce(&mut Parser, &mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.parser, &mut self.bytes);
        if self.bytes.len() > start {
            self.ready.push((index, start..self.bytes.len()));
        }
    }
}

impl Pending {
    /// The reply, and the query's place among those that wait, to hold until it is sent.
    pub async fn reply(self) -> (Vec<u8>, Arc<OwnedSemaphorePermit>) {
        let Self { service, query, key, found, arrived, permit } = self;
        let query = query.with_name(key.as_key().question.name);
        let recurse = query.flags.has(Flags::RD);
        // A resolution keeps the place while it goes on behind a stale answer or a hit.
        let permit = Arc::new(permit);
        let resolver =
            |key| ask_upstream(Arc::clone(&service.shared), key, recurse, Arc::clone(&permit));
        let result = match found {
            Some(found) => service.client.resolve_found(&key.as_key(), found, resolver).await,
            None => match resolver(KeyBuf::clone(&key)).await {
                Ok(message) => Ok(Answer { message: message.into(), source: Source::Resolver }),
                Err(error) => Err(ResolveError::Resolver(error)),
            },
        };
        let outcome = match &result {
            Ok(Answer { message, source: Source::Fresh }) => Outcome::Fresh(message),
            Ok(Answer { message, source: Source::Stale }) => Outcome::Stale(message),
            Ok(Answer { message, source: Source::Resolver }) => Outcome::Upstream(message),
            Err(ResolveError::Resolver(_)) => Outcome::Failed,
            Err(ResolveError::HeldOff) => Outcome::HeldOff,
        };
        let mut reply = Vec::new();
        service.reply(&query, outcome, &mut Parser::new(), &mut reply);
        service.figures.latency.record(arrived.elapsed(), 1);
        (reply, permit)
    }
}

async fn ask_upstream(
    shared: Arc<Shared>,
    key: KeyBuf,
    recurse: bool,
    _permit: Arc<OwnedSemaphorePermit>,
) -> io::Result<Vec<u8>> {
    static WARNING: Occasional = Occasional::new();
    let key = key.as_key();
    // Boxed, so that queries which only wait for another's resolution stay small.
    Box::pin(shared.upstreams.resolve(&key, recurse)).await.inspect_err(|error| {
        debug!(%error, name = %key.question.name, qtype = key.question.qtype, "not resolved");
        WARNING.then(|| {
            let asked: Vec<_> = shared.upstreams.servers.iter().map(|one| one.address).collect();
            warn!(%error, ?asked, "no upstream answered");
        });
    })
}
