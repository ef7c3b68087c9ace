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
    /// Whether the caller has already waited a deadline for another node.
    pub is_late: bool,
    is_on_control: bool,
}

/// Where an entry was read, which decides whether and for how long a copy of it may be kept.
#[derive(Clone, Copy)]
pub struct Reading {
    /// The node had the client's purges up to here.
    pub applied: Generation,
    /// No later than the node's reply.
    pub time: Instant,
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
        Ok(Self {
            call,
            node: Incarnation::of(home),
            applied,
            heard,
            is_late: false,
            is_on_control,
        })
    }

    pub fn reading(&self) -> Reading {
        Reading { applied: self.applied, time: self.call.asked_at }
    }

    /// Whether the call's error counts against the node, and not just against one connection.
    pub fn is_node_at_fault(&self, error: &Error) -> bool {
        self.is_on_control || matches!(error, Error::Timeout { .. })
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

    /// Waits for the reply, and sends the request again elsewhere if none comes. `asked` then
    /// becomes the request that was answered.
    #[inline]
    pub async fn reply<'k, 'r>(
        &self,
        asked: &mut Asked<'k>,
        subject: Subject<'_>,
        request: impl Fn(&Session) -> Request<'r>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Received, Error> {
        match asked.call.reply().await {
            Ok(received) => Ok(received),
            // Boxed, so that every call does not carry the state of a retry.
            Err(error) => {
                Box::pin(self.ask_again(asked, error, subject.route(), request, lease_key)).await
            }
        }
    }

    async fn ask_again<'k, 'r>(
        &self,
        asked: &mut Asked<'k>,
        mut error: Error,
        route: Route,
        request: impl Fn(&Session) -> Request<'r>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Received, Error> {
        let (mut avoided, mut timeouts) = (None, 0);
        for _ in 0..MAX_RETRIES {
            timeouts += usize::from(matches!(error, Error::Timeout { .. }));
            avoided = asked.is_node_at_fault(&error).then_some(asked.node).or(avoided);
            *asked = match self.routes().homes(route, avoided) {
                [Some(home), _] if timeouts < 2 => {
                    Asked::new(home, route, &request(&home.session), lease_key)?
                }
                _ => break,
            };
            asked.is_late = timeouts > 0;
            match asked.call.reply().await {
                Ok(received) => return Ok(received),
                Err(again) => error = again,
            }
        }
        Err(error)
    }
}
