//! What a lookup found, and who in the fleet resolves a missing name.

use std::sync::Arc;

use bytes::Bytes;
use pith_protocol::{Generation, KeyBuf, LeaseId, Refusal, Release, Request};
use tokio::time::Instant;

use crate::client::Client;
use crate::connection::{Call, Calls};
use crate::error::Error;
use crate::policy::{Fetched, SecondHome, Subject, check_size};
use crate::routes::Incarnation;

/// What [`Client::lookup`] found.
pub struct Found {
    pub answer: Option<Bytes>,
    /// Whether `answer` has expired. Its TTLs are then at most 30.
    pub stale: bool,
    /// For [`Client::fill`].
    pub generation: Generation,
    pub next: Next,
}

/// What a caller that asked for a lease should do.
pub enum Next {
    /// Use the answer, if there is one.
    Nothing,
    /// Resolve for the whole fleet. With a fresh answer, this is an early refresh.
    Resolve(Lease),
    /// Another caller is resolving. Look again when it has finished.
    Wait(Waiting),
    /// This client's resolution has just failed, so do not try yet (RFC 9520).
    HoldOff,
    /// Resolve without a lease: the answer cannot be shared, or the node's lease table is full.
    ResolveAlone,
}

/// The duty to resolve one key. Dropping it passes the duty to another caller.
pub struct Lease(pub(super) Box<Grant>);

pub(super) struct Grant {
    pub calls: Arc<Calls>,
    pub node: Incarnation,
    pub key: KeyBuf,
    pub id: LeaseId,
    /// The node's, at the lookup.
    pub generation: Generation,
    /// The client's purges up to here were finished at the lookup.
    pub finished: Generation,
    pub second: SecondHome,
    /// What dropping it tells the node.
    pub release_on_drop: Option<Release>,
}

pub struct Waiting(pub(super) Call<'static>);

impl Lease {
    /// Stores the response and wakes those who wait. If it is refused, they resolve for themselves.
    pub async fn fill(self, client: &Client, response: &[u8]) -> Result<(), Error> {
        match self.start_fill(client, response)? {
            Some(mut call) => call.reply().await?.done(&call.calls.node),
            None => Ok(()),
        }
    }

    /// Ends the lease with nothing to store.
    pub fn release(mut self, reason: Release) {
        self.0.release_on_drop = Some(reason);
    }

    /// Returns the call, unless the lease's node has failed and another took the response.
    pub(super) fn start_fill(
        mut self,
        client: &Client,
        response: &[u8],
    ) -> Result<Option<Call<'static>>, Error> {
        check_size(response)?;
        let (grant, router, purges) = (&mut *self.0, &client.router, &client.tier().purges);
        let key = grant.key.as_key();
        let subject = Subject::Answer(&key);
        let fetched =
            Fetched { subject, bytes: response, seconds_left: None, finished: grant.finished };
        let routes = router.routes();
        let Some(home) = routes.find(grant.node) else {
            return match router.store(fetched, grant.second) {
                true => Ok(None),
                false => Err(grant.calls.failure().unwrap_or(Refusal::Purged.into())),
            };
        };
        let mut generation = grant.generation;
        if purges.has_followers() {
            // A purge that the node had at the lookup may not have reached this process's own caches.
            generation = home.session.heard();
            if purges.cover_after(grant.finished, response) {
                return Err(Refusal::Purged.into());
            }
        }
        router.store_beside(fetched, grant.node, grant.second);
        let request = subject.store(
            response,
            None,
            generation,
            home.session.clock.seconds_at(Instant::now()),
        );
        let calls = if grant.calls.is_usable() { &grant.calls } else { &home.session.control };
        let call = calls.submit(&request, None)?;
        grant.release_on_drop = None;
        Ok(Some(call))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(reason) = self.release_on_drop {
            self.calls.send(&Request::Release { key: self.key.as_key(), lease: self.id, reason });
        }
    }
}

impl Waiting {
    /// Returns when the lease has ended, in at most a few seconds, or when the node has failed.
    pub async fn ended(mut self) {
        self.0.wake().await;
    }
}
