//! Lookups that can be stale, and that decide who in the fleet resolves a missing name.

use std::sync::Arc;

use bytes::Bytes;
use pith_protocol::{
    Advice, Generation, GetOptions, Key, KeyBuf, LeaseId, Lookup, Release, Request,
};

use crate::calls::{Call, Calls};
use crate::client::{done, looked_up, pipeline};
use crate::{Client, Error};

/// What [`Client::lookup`] found.
pub struct Found {
    pub answer: Option<Bytes>,
    /// Whether `answer` has expired. Its TTLs are then 30.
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
    /// Resolution has just failed, so do not try yet (RFC 9520).
    HoldOff,
    /// Resolve without a lease: the answer cannot be shared, or the node's lease table is full.
    ResolveAlone,
}

/// The duty to resolve one key. Dropping it passes the duty to another caller.
pub struct Lease {
    calls: Arc<Calls>,
    key: Box<KeyBuf>,
    id: LeaseId,
    generation: Generation,
    /// What dropping it tells the node.
    parting: Option<Release>,
}

pub struct Waiting(Call<'static>);

impl Client {
    /// A get that can return a stale answer, and take part in leases.
    pub async fn lookup(&self, key: &Key<'_>, options: GetOptions) -> Result<Found, Error> {
        found(key, self.start_get(key, options)).await
    }

    /// [`lookup`](Self::lookup) for each key, in order.
    pub async fn lookup_many(
        &self,
        keys: &[Key<'_>],
        options: GetOptions,
    ) -> Vec<Result<Found, Error>> {
        pipeline(keys, |key| (self.start_get(key, options), 0), found).await
    }
}

#[inline]
async fn found(key: &Key<'_>, call: Result<Call<'_>, Error>) -> Result<Found, Error> {
    let mut call = call?;
    let Lookup { answer, stale, advice, generation } = looked_up(&mut call).await?;
    let next = match advice {
        Advice::None => Next::Nothing,
        Advice::Resolve(id) => {
            let (calls, key) = (Arc::clone(&call.calls), Box::new(key.to_buf()));
            Next::Resolve(Lease { calls, key, id, generation, parting: Some(Release::Abandoned) })
        }
        Advice::Wait => Next::Wait(Waiting(call.detach())),
        Advice::HoldOff => Next::HoldOff,
        Advice::ResolveAlone => Next::ResolveAlone,
    };
    Ok(Found { answer, stale, generation, next })
}

impl Lease {
    /// Stores the response and wakes those who wait. If it is refused, they resolve for themselves,
    /// or hold off if it is an error such as SERVFAIL.
    pub async fn fill(self, client: &Client, response: &[u8]) -> Result<(), Error> {
        done(self.start_fill(client, response)).await
    }

    pub(crate) fn start_fill(
        mut self,
        client: &Client,
        response: &[u8],
    ) -> Result<Call<'static>, Error> {
        let call = client.start_put(&self.key.as_key(), response, self.generation)?;
        // If the name has moved to another node, those who wait on this one must still be woken.
        if call.calls.node == self.calls.node {
            self.parting = None;
        }
        Ok(call)
    }

    /// Ends the lease with nothing to store.
    pub fn release(mut self, reason: Release) {
        self.parting = Some(reason);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(reason) = self.parting {
            self.calls.lock().send(&Request::Release {
                key: self.key.as_key(),
                lease: self.id,
                reason,
            });
        }
    }
}

impl Waiting {
    /// Returns when the lease has ended, in at most a few seconds, or when the node has failed.
    pub async fn ended(mut self) {
        self.0.wake().await;
    }
}
