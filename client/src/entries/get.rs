//! Lookups of answers: at the first home, and at the second before anyone resolves.

use std::sync::Arc;

use bytes::Bytes;
use pith_protocol::route::Route;
use pith_protocol::{Advice, Generation, GetOptions, Key, Lookup, Release, Reply, Request};

use super::batch::in_window;
use super::lease::{Found, Grant, Lease, Next, Waiting};
use crate::client::Client;
use crate::connection::Received;
use crate::error::Error;
use crate::policy::{Asked, Held, OtherHome, SecondHome, Subject};
use crate::routes::Incarnation;

impl Client {
    /// The fresh answer: a whole response with id 0, the question as `key` spells it, and aged TTLs.
    pub async fn get(&self, key: &Key<'_>) -> Result<Option<Bytes>, Error> {
        Ok(self.lookup(key, GetOptions::default()).await?.answer)
    }

    /// [`get`](Self::get) for each key, in order.
    pub async fn get_many(&self, keys: &[Key<'_>]) -> Vec<Result<Option<Bytes>, Error>> {
        let options = GetOptions::default();
        let finish = |key, asked: Result<_, Error>| async move {
            Ok(self.found(key, options, &mut asked?).await?.answer)
        };
        in_window(keys, |key| (self.ask_get(key, options), 0), finish).await
    }

    /// A get that can return a stale answer, and take part in leases.
    pub async fn lookup(&self, key: &Key<'_>, options: GetOptions) -> Result<Found, Error> {
        self.found(key, options, &mut self.ask_get(key, options)?).await
    }

    /// [`lookup`](Self::lookup) for each key, in order.
    pub async fn lookup_many(
        &self,
        keys: &[Key<'_>],
        options: GetOptions,
    ) -> Vec<Result<Found, Error>> {
        let finish = |key, asked: Result<_, Error>| async move {
            self.found(key, options, &mut asked?).await
        };
        in_window(keys, |key| (self.ask_get(key, options), 0), finish).await
    }

    #[inline]
    fn ask_get<'k>(&self, key: &'k Key<'k>, options: GetOptions) -> Result<Asked<'k>, Error> {
        let (route, request) = (Route::of(key.question.name), Request::Get { key: *key, options });
        self.router.ask(route, |_| request, options.want_lease.then_some(key))
    }

    #[inline]
    async fn found<'k>(
        &self,
        key: &'k Key<'k>,
        options: GetOptions,
        asked: &mut Asked<'k>,
    ) -> Result<Found, Error> {
        let request = |_: &_| Request::Get { key: *key, options };
        let lease_key = options.want_lease.then_some(key);
        let received = self.router.reply(asked, Subject::Answer(key), request, lease_key).await?;
        let (first, applied, is_late) = (asked.node, asked.applied, asked.is_late);
        let found = self.read_lookup(key, options, asked, received)?;
        let is_settled =
            (found.answer.is_some() && !found.stale) || matches!(found.next, Next::Wait(_));
        if is_settled || is_late || self.router.routes().nodes.len() < 2 {
            return Ok(found);
        }
        // Boxed, so that a hit does not carry the state of a second lookup.
        let mut found = Box::pin(self.with_second_home(key, options, found, first)).await;
        // A purge may have come while the first home's stale answer waited.
        if found.stale
            && found
                .answer
                .take_if(|stale| self.tier().purges.cover_after(applied, stale))
                .is_some()
        {
            found.stale = false;
        }
        Ok(found)
    }

    #[inline]
    fn read_lookup(
        &self,
        key: &Key<'_>,
        options: GetOptions,
        asked: &mut Asked<'_>,
        received: Received,
    ) -> Result<Found, Error> {
        let node = &asked.call.calls.node;
        let Reply::Lookup(lookup) = received.reply(node)? else {
            return Err(Error::unexpected_reply(node));
        };
        let Lookup { mut answer, mut stale, mut advice, mut generation } = {
            let lookup = lookup.map(<[u8]>::len);
            lookup.map(|len| received.into_tail(len))
        };
        let purges = &self.tier().purges;
        if answer.take_if(|answer| purges.cover_after(asked.applied, answer)).is_some() {
            // The node has yet to apply a purge, so the hit counts as a miss.
            stale = false;
            if options.want_lease && advice == Advice::None {
                advice = Advice::ResolveAlone;
            }
        }
        // A process with caches of its own may still hold what the node has purged. So its stores
        // count only the purges that it has heard of, and has finished with.
        if generation == Generation::ANY || purges.has_followers() {
            generation = asked.heard;
        }
        if purges.has_followers() && purges.finished() < purges.latest() {
            let routes = self.router.routes();
            generation = routes.find(asked.node).map_or(generation, |home| home.session.finished());
        }
        if let (Some(mirror), Some(bytes), false) = (&self.mirror, &answer, stale) {
            let held = Held { bytes: bytes.clone(), is_stale: false, seconds_left: None };
            mirror.repeat(&self.router, Subject::Answer(key), &held, asked);
        }
        let next = match advice {
            Advice::None => Next::Nothing,
            Advice::Resolve(id) => Next::Resolve(Lease(Box::new(Grant {
                calls: Arc::clone(&asked.call.calls),
                node: asked.node,
                key: key.to_buf(),
                id,
                generation,
                finished: purges.finished(),
                second: SecondHome::Clear,
                release_on_drop: Some(Release::Abandoned),
            }))),
            Advice::Wait => Next::Wait(Waiting(asked.call.detach())),
            Advice::HoldOff => Next::HoldOff,
            Advice::ResolveAlone => Next::ResolveAlone,
        };
        Ok(Found { answer, stale, generation, next })
    }

    /// Improves a miss or a stale hit at `first` with what the other home holds.
    async fn with_second_home(
        &self,
        key: &Key<'_>,
        options: GetOptions,
        mut found: Found,
        first: Incarnation,
    ) -> Found {
        let subject = Subject::Answer(key);
        let asked = self.router.ask_other_home(subject, first);
        let (held, reading) = match self.router.read_other_home(asked, subject, first).await {
            OtherHome::Holds(held, reading) => (held, reading),
            OtherHome::Empty => {
                if let Next::Resolve(lease) = &mut found.next {
                    lease.0.second = SecondHome::Leave;
                }
                return found;
            }
            OtherHome::Unknown => return found,
        };
        if held.is_stale {
            if options.allow_stale && found.answer.is_none() {
                (found.answer, found.stale) = (Some(held.bytes), true);
            }
            return found;
        }
        let is_copied = self.router.copy(subject, &held, reading, first);
        let next = match found.next {
            // The copy ends the lease.
            Next::Resolve(mut lease) if is_copied => {
                lease.0.release_on_drop = None;
                Next::Nothing
            }
            // The answer is about to expire, so the lease serves for an early refresh.
            Next::Resolve(lease) => Next::Resolve(lease),
            _ => Next::Nothing,
        };
        Found { answer: Some(held.bytes), stale: false, next, generation: found.generation }
    }
}
