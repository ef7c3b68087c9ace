//! One question's trip to the tier and upstream. It waits for nothing but its own node and resolution.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pith_client::{Answer, Bytes, Client, Error, Found, Next, Source};
use pith_protocol::GetOptions;
use tokio::sync::oneshot;
use tokio::time::{sleep_until, timeout_at};
use tracing::{debug, warn};

use super::failures::Failure;
use super::flights::Waiter;
use super::question::{Question, QuestionId};
use super::state::{Live, Worker};
use crate::counts::Occasional;
use crate::message::reply::Outcome;
use crate::policy::Sharing;
use crate::upstream::wire::{Request, Response};

/// A flight resolves for itself once this many leases of other sidecars have ended with no answer.
const MAX_WAITS: usize = 3;
/// An error that takes this long counts against its zone. A quicker one delays no stale answer.
const SLOW_FAILURE: Duration = Duration::from_millis(300);

pub struct Flight {
    pub worker: Arc<Worker>,
    pub live: Arc<Live>,
    pub question: Question,
    pub id: QuestionId,
    pub began: Instant,
}

/// What the tier said, or `None` for a question that it is not asked.
type Lookup = Option<Result<Found, Error>>;

/// Why a resolution has nothing for the caches.
enum Unstored {
    Failed(Failure),
    /// The answer leads into a zone of `--bypass`.
    Bypassed(Bytes),
    /// Its place went to another question.
    Displaced,
}

impl Flight {
    /// Runs a flight that has been entered in the table, and lands it.
    pub async fn run(&self) {
        let shared = &self.worker.shared;
        // Another flight may have landed since the asker missed.
        if let Some(hit) = self.question.near_key().and_then(|key| shared.near_cache.get(&key)) {
            return self.land(Outcome::Hit, Some(hit));
        }
        let remembered = shared.failures.lock().recall(&self.id, self.began);
        // Other sidecars should not wait for a resolution that is unlikely to succeed.
        let mut lookup = self.look_up(remembered.is_none() && self.is_answer_likely()).await;
        match (take_answer(&mut lookup), remembered) {
            (Some((Source::Fresh, hit)), _) => {
                let aged = self.keep_near(&hit);
                self.land(Outcome::Hit, Some(aged.map_or(hit, Bytes::from)));
                if let Some(Ok(found @ Found { next: Next::Resolve(_), .. })) = lookup {
                    Box::pin(self.refresh(found)).await;
                }
            }
            (Some((_, stale)), Some(_)) => self.land(Outcome::Stale, Some(stale)),
            (None, Some(failure)) => self.land(Outcome::HeldOff, failure),
            // Boxed, so that a flight that ends at the tier stays small.
            (stale, None) => Box::pin(self.fetch(lookup, stale.map(|(_, stale)| stale))).await,
        }
    }

    /// Renews a popular entry before it ends, under the lease in `found`. Nobody waits for this.
    pub async fn refresh(&self, mut found: Found) {
        found.answer = None;
        if self.worker.shared.failures.lock().recall(&self.id, self.began).is_none() {
            let _ = self.resolve_in_a_place(Some(Ok(found)), false).await;
        }
    }

    /// Lands the flight with a new answer, or with the stale one if that takes too long or fails.
    async fn fetch(&self, lookup: Lookup, stale: Option<Bytes>) {
        let result = tokio::select! {
            biased;
            result = self.resolve_in_a_place(lookup, stale.is_some()) => result,
            result = self.serve_when_overdue(stale.as_ref()) => result,
        };
        let is_passed = self.question.sharing == Sharing::Never;
        let (outcome, response) = match (result, stale.and_then(|stale| self.if_servable(stale))) {
            (Ok(Answer { message, source: Source::Fresh }), _) => (Outcome::Hit, Some(message)),
            (Ok(Answer { message, .. }), _) if is_passed => (Outcome::Passed, Some(message)),
            (Ok(Answer { message, .. }), _) => (Outcome::Miss, Some(message)),
            (Err(Unstored::Bypassed(message)), _) => (Outcome::Passed, Some(message)),
            (Err(_), Some(stale)) => (Outcome::Stale, Some(stale)),
            (Err(Unstored::Failed(reply)), None) => (Outcome::Failed, reply),
            (Err(Unstored::Displaced), None) => (Outcome::Overloaded, None),
        };
        self.land(outcome, response);
    }

    /// Gives the askers the stale answer after `--stale-after`, or at once if no other is likely
    /// (RFC 8767, section 5). It never returns.
    async fn serve_when_overdue<T>(&self, stale: Option<&Bytes>) -> T {
        if let Some(stale) = stale {
            if self.is_answer_likely() {
                sleep_until((self.began + self.live.stale_after).into()).await;
                self.note_zone_failure();
            }
            if let Some(stale) = self.if_servable(stale.clone()) {
                let waiters =
                    self.worker.shared.flights.lock().mark_overdue(&self.id, stale.clone());
                deliver(waiters, Outcome::Stale, Some(stale));
            }
        }
        pending().await
    }

    /// Runs a resolution for as long as it keeps one of the `--max-pending` places.
    async fn resolve_in_a_place(
        &self,
        lookup: Lookup,
        has_stale: bool,
    ) -> Result<Answer, Unstored> {
        let (places, (holder, lost)) = (&self.worker.shared.places, oneshot::channel());
        let ticket = places.lock().take(self.question.key().question.name, holder);
        let result = tokio::select! {
            biased;
            result = self.resolve(lookup, has_stale) => result,
            _ = lost => {
                static WARNING: Occasional = Occasional::new();
                WARNING.then(|| warn!(
                    "a flood of slow questions has filled --max-pending, so the zone with the most \
                     loses its oldest; `pith top` names it"
                ));
                self.note_zone_failure();
                Err(Unstored::Displaced)
            }
        };
        places.lock().give_back(ticket);
        result
    }

    /// Lets another sidecar finish the same resolution. Its resolver may be the only one in trouble,
    /// so half of the time until a failure, or until a stale answer, is left for this one's.
    async fn wait_for_others(&self, mut lookup: Lookup, has_stale: bool) -> Lookup {
        let Live { upstreams, stale_after, .. } = &*self.live;
        let time = if has_stale { upstreams.timeout.min(*stale_after) } else { upstreams.timeout };
        let give_up_at = (self.began + time / 2).into();
        for _ in 0..MAX_WAITS {
            let Some(Ok(Found { next: Next::Wait(waiting), .. })) = lookup else { break };
            let has_ended = timeout_at(give_up_at, waiting.ended()).await.is_ok();
            // Boxed, so that the usual resolution stays small.
            lookup = Box::pin(self.look_up(has_ended)).await;
        }
        lookup
    }

    /// Asks upstream, unless the tier has the answer by now, and stores the answer at both levels.
    async fn resolve(&self, lookup: Lookup, has_stale: bool) -> Result<Answer, Unstored> {
        let (mut lookup, client) =
            (self.wait_for_others(lookup, has_stale).await, &self.worker.client);
        if let Some((source @ Source::Fresh, message)) = take_answer(&mut lookup) {
            return Ok(Answer {
                message: self.keep_near(&message).map_or(message, Bytes::from),
                source,
            });
        }
        // After a failure the lease is dropped, which passes it to another sidecar.
        let lease = match lookup {
            Some(Ok(Found { next: Next::Resolve(lease), .. })) => Some(lease),
            _ => None,
        };
        let Question { sharing, purge_mark, .. } = self.question;
        let mut message = Bytes::from(self.ask_upstream().await?);
        if sharing == Sharing::Fleet {
            client.store_behind(&self.question.key(), &message, lease, purge_mark);
        }
        if sharing != Sharing::Never {
            message = client.limit_ttls(message);
            self.keep_near(&message);
        }
        Ok(Answer { message, source: Source::Resolver })
    }

    async fn ask_upstream(&self) -> Result<Vec<u8>, Unstored> {
        let Self { worker, live, question, .. } = self;
        let (key, shared) = (question.key(), &worker.shared);
        let request = Request { key, recurse: question.recurse, has_edns: true };
        let is_worth_repeating = || !self.is_zone_failing();
        let resolved =
            live.upstreams.resolve(request, &question.asker, &worker.sockets, is_worth_repeating);
        let failure = match resolved.await {
            Ok(Response::Answer(answer)) => {
                shared.failing_zones.lock().note_answer(key.question.name);
                return match question.sharing != Sharing::Never
                    && live.policy.forbids_caching(&answer)
                {
                    true => Err(Unstored::Bypassed(answer.into())),
                    false => Ok(answer),
                };
            }
            Ok(Response::Failure(reply)) => {
                if self.began.elapsed() >= SLOW_FAILURE {
                    self.note_zone_failure();
                }
                Some(Bytes::from(reply))
            }
            Err(error) => {
                static WARNING: Occasional = Occasional::new();
                debug!(%error, name = %key.question.name, qtype = key.question.qtype, "not resolved");
                WARNING.then(|| warn!(%error, "no upstream answered a query"));
                self.note_zone_failure();
                None
            }
        };
        // Silence is remembered even for what is never cached, or a loop could start again.
        if question.sharing != Sharing::Never || failure.is_none() {
            shared.failures.lock().remember(&self.id, failure.clone(), Instant::now());
        }
        Err(Unstored::Failed(failure))
    }

    async fn look_up(&self, want_lease: bool) -> Lookup {
        if self.question.sharing != Sharing::Fleet {
            return None;
        }
        let options = GetOptions { want_lease, ..Client::RESOLVING };
        let found = self.worker.client.lookup(&self.question.key(), options).await;
        Some(found.inspect_err(|error| {
            static WARNING: Occasional = Occasional::new();
            self.worker.counts.tier_errors.add(1);
            WARNING.then(|| warn!(%error, "answering without the tier"));
        }))
    }

    fn if_servable(&self, stale: Bytes) -> Option<Bytes> {
        self.worker.client.still_servable(stale, self.question.purge_mark)
    }

    fn keep_near(&self, response: &[u8]) -> Option<Vec<u8>> {
        self.worker.shared.near_cache.store(&self.question, response, &self.worker.client)
    }

    fn land(&self, outcome: Outcome, response: Option<Bytes>) {
        let waiters = self.worker.shared.flights.lock().land(&self.id);
        deliver(waiters, outcome, response);
    }

    fn is_answer_likely(&self) -> bool {
        self.has_upstream() && !self.is_zone_failing()
    }

    fn has_upstream(&self) -> bool {
        self.live.upstreams.is_any_answering()
    }

    fn is_zone_failing(&self) -> bool {
        let name = self.question.key().question.name;
        self.worker.shared.failing_zones.lock().is_failing(name, self.began)
    }

    /// An upstream that is down says nothing about any zone.
    fn note_zone_failure(&self) {
        if self.has_upstream() {
            let name = self.question.key().question.name;
            self.worker.shared.failing_zones.lock().note_failure(name, Instant::now());
        }
    }
}

/// Leaves the lookup with only its lease and generation.
fn take_answer(lookup: &mut Lookup) -> Option<(Source, Bytes)> {
    let found = lookup.as_mut()?.as_mut().ok()?;
    let source = if std::mem::take(&mut found.stale) { Source::Stale } else { Source::Fresh };
    Some((source, found.answer.take()?))
}

/// Only the first asker caused a miss. For the others it is a hit.
fn deliver(waiters: Vec<Waiter>, mut outcome: Outcome, response: Option<Bytes>) {
    for waiter in waiters {
        waiter.deliver(outcome, response.clone());
        if outcome == Outcome::Miss {
            outcome = Outcome::Hit;
        }
    }
}
