//! Asks a name's first home, and asks elsewhere if no reply comes.

use std::sync::Arc;

use pith_protocol::route::Route;
use pith_protocol::{Generation, Key, Request};
use tokio::time::Instant;

use super::entry::Subject;
use crate::connection::{Call, Received};
use crate::error::Error;
use crate::node_connections::NodeConnections;
use crate::routes::{Incarnation, Router};
use crate::tier::Session;

/// Another connection to the same node, and then another node.
const MAX_RETRIES: usize = 2;

/// A request on its way to one node.
pub struct Asked<'k> {
    pub call: Call<'k>,
    pub node: Incarnation,
    /// The node had the client's purges up to here when it was asked.
    pub applied: Generation,
    /// The node's own generation then, as far as the client had heard.
    pub heard: Generation,
    is_on_control: bool,
}

pub struct Answered<'k> {
    pub asked: Asked<'k>,
    pub received: Received,
    /// Whether the caller has already waited a deadline for another node.
    pub is_late: bool,
}

/// Where an entry was read, which decides whether and for how long a copy of it may be kept.
#[derive(Clone, Copy)]
pub struct Reading {
    /// The node had the client's purges up to here.
    pub applied: Generation,
    /// No later than the node's reply.
    pub time: Instant,
}

/// A request that got no reply.
pub struct Unanswered {
    error: Error,
    node: Incarnation,
    pub is_node_at_fault: bool,
}

impl<'k> Asked<'k> {
    /// `lease_key` is the request's key, if it asks for a lease.
    #[inline]
    pub fn new(
        home: &NodeConnections,
        route: Route,
        request: &Request<'_>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Self, Error> {
        let (session, own) = (&home.session, home.connection(route));
        let (applied, heard) = (session.applied(), session.heard());
        // The shard's connection may have closed since it was chosen.
        let call = own.submit(request, lease_key);
        let call = call.or_else(|_| session.control.submit(request, lease_key))?;
        let is_on_control = Arc::ptr_eq(&call.calls, &session.control);
        Ok(Self { call, node: Incarnation::of(home), applied, heard, is_on_control })
    }

    pub fn reading(&self) -> Reading {
        Reading { applied: self.applied, time: self.call.asked_at }
    }

    #[inline]
    pub async fn answered(mut self) -> Result<Answered<'k>, Unanswered> {
        match self.call.reply().await {
            Ok(received) => Ok(Answered { asked: self, received, is_late: false }),
            Err(error) => {
                let is_node_at_fault = self.is_on_control || matches!(error, Error::Timeout { .. });
                Err(Unanswered { error, node: self.node, is_node_at_fault })
            }
        }
    }
}

impl Router {
    /// Sends a request to the first home. `request` makes it for the node that gets it.
    #[inline]
    pub fn ask<'k, 'r>(
        &self,
        route: Route,
        request: impl Fn(&Session) -> Request<'r>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Asked<'k>, Error> {
        let routes = self.routes();
        let [first, second] = routes.homes(route, None);
        let ask =
            |home: &NodeConnections| Asked::new(home, route, &request(&home.session), lease_key);
        let first = first.ok_or_else(|| self.tier.failure())?;
        ask(first).or_else(|error| second.map_or(Err(error), ask))
    }

    /// Waits for the reply, and sends the request again elsewhere if none comes.
    #[inline]
    pub async fn reply<'k, 'r>(
        &self,
        asked: Asked<'k>,
        subject: Subject<'_>,
        request: impl Fn(&Session) -> Request<'r>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Answered<'k>, Error> {
        match asked.answered().await {
            Ok(answered) => Ok(answered),
            // Boxed, so that every call does not carry the state of a retry.
            Err(failed) => {
                Box::pin(self.ask_again(failed, subject.route(), request, lease_key)).await
            }
        }
    }

    async fn ask_again<'k, 'r>(
        &self,
        mut failed: Unanswered,
        route: Route,
        request: impl Fn(&Session) -> Request<'r>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Answered<'k>, Error> {
        let (mut avoided, mut timeouts) = (None, 0);
        for _ in 0..MAX_RETRIES {
            timeouts += usize::from(matches!(failed.error, Error::Timeout { .. }));
            avoided = failed.is_node_at_fault.then_some(failed.node).or(avoided);
            let asked = match self.routes().homes(route, avoided) {
                [Some(home), _] if timeouts < 2 => {
                    Asked::new(home, route, &request(&home.session), lease_key)?
                }
                _ => break,
            };
            match asked.answered().await {
                Ok(answered) => return Ok(Answered { is_late: timeouts > 0, ..answered }),
                Err(again) => failed = again,
            }
        }
        Err(failed.error)
    }
}
