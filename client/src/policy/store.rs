//! Sends a new entry to a name's homes, without waiting for them.

use pith_protocol::Generation;
use tokio::time::Instant;

use super::entry::Subject;
use crate::node_connections::NodeConnections;
use crate::routes::{Incarnation, Router};

/// An entry from outside the tier.
#[derive(Clone, Copy)]
pub struct Fetched<'a> {
    pub subject: Subject<'a>,
    pub bytes: &'a [u8],
    /// Of a Redis entry that expires.
    pub seconds_left: Option<u32>,
    /// The client's purges up to here were finished before it was fetched.
    pub finished: Generation,
}

/// With one copy, what happens at the second home when the first gets a new entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecondHome {
    /// It may hold an older entry, which must not come back.
    Clear,
    Leave,
}

impl Router {
    /// Returns whether a node was sent the entry.
    pub fn store(&self, fetched: Fetched<'_>, second: SecondHome) -> bool {
        let routes = self.routes();
        let [Some(first), _] = routes.homes(fetched.subject.route(), None) else { return false };
        self.store_beside(fetched, Incarnation::of(first), second);
        self.store_at(fetched, first)
    }

    /// Does the second home's part of a store that `first` has been sent.
    pub fn store_beside(&self, fetched: Fetched<'_>, first: Incarnation, second: SecondHome) {
        let (routes, has_two_copies) = (self.routes(), self.tier.config.copies > 1);
        if routes.nodes.len() < 2 {
            return;
        }
        let route = fetched.subject.route();
        self.tier.writes.note(route, Instant::now());
        if !has_two_copies && second == SecondHome::Leave {
            return;
        }
        match routes.other_home(route, first) {
            Some(home) if has_two_copies => _ = self.store_at(fetched, home),
            Some(home) => _ = home.open_connection(route).send(&fetched.subject.delete()),
            None => {}
        }
    }

    pub fn store_at(&self, fetched: Fetched<'_>, home: &NodeConnections) -> bool {
        let Fetched { subject, bytes, seconds_left, finished } = fetched;
        // The node checks the purges after this generation, and the client those up to it.
        let generation = home.session.heard();
        let as_of = home.session.clock.seconds_at(Instant::now());
        let request = subject.store(bytes, seconds_left, generation, as_of);
        !self.tier.purges.cover_after(finished, bytes)
            && home.open_connection(subject.route()).send(&request)
    }
}
