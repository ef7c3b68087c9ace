//! The questions that are being looked up or resolved, and who waits for each.
//!
//! This also ends loops. A query that upstream sends back to the sidecar joins its own flight, and
//! goes no further.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use pith_client::Bytes;
use pith_protocol::dns::Name;
use tokio::sync::mpsc::UnboundedSender;

use super::question::QuestionId;
use crate::asker::Asker;
use crate::datagrams::Peer;
use crate::message::query::Query;
use crate::message::reply::Outcome;

/// Flights that wait only for the tier. Those that resolve have `--max-pending` places of their own.
const MAX_LOOKUPS: usize = 16_384;
/// Past this many waiters in all, a flight that has `FEW` takes no more.
const MAX_WAITERS: usize = 65_536;
const FEW: usize = 2;

/// Leads to the task that sends a socket's or a connection's replies.
pub type Mailbox = UnboundedSender<Delivery>;

/// A query that has no reply yet.
pub struct Waiting {
    /// Its name is in `name`.
    query: Query<'static>,
    name: Box<[u8]>,
    pub asker: Asker,
    pub peer: Peer,
    pub arrived: Instant,
}

/// How a waiting query ended.
pub struct Delivery {
    pub waiting: Box<Waiting>,
    pub outcome: Outcome,
    pub response: Option<Bytes>,
}

pub struct Waiter(pub Box<Waiting>, pub Mailbox);

pub struct Flights {
    table: HashMap<QuestionId, Flight>,
    max_flights: usize,
    waiters: usize,
}

enum Flight {
    Awaited(Vec<Waiter>),
    /// The resolution goes on, but has taken too long, so its askers get this stale answer.
    Overdue(Bytes),
}

#[must_use]
pub enum Boarding {
    /// The caller must start the flight.
    First,
    Joined,
    /// The caller must deliver this.
    Ended(Waiter, Outcome, Option<Bytes>),
}

impl Flights {
    pub fn new(max_pending: usize) -> Self {
        Self { table: HashMap::new(), max_flights: max_pending + MAX_LOOKUPS, waiters: 0 }
    }

    pub fn board(&mut self, id: QuestionId, waiter: Waiter) -> Boarding {
        let is_full = self.table.len() >= self.max_flights;
        let boarding = match self.table.entry(id) {
            Entry::Vacant(_) if is_full => {
                return Boarding::Ended(waiter, Outcome::Overloaded, None);
            }
            Entry::Vacant(vacant) => {
                vacant.insert(Flight::Awaited(vec![waiter]));
                Boarding::First
            }
            Entry::Occupied(flight) => match flight.into_mut() {
                Flight::Overdue(stale) => {
                    return Boarding::Ended(waiter, Outcome::Stale, Some(stale.clone()));
                }
                Flight::Awaited(waiters) if self.waiters >= MAX_WAITERS && waiters.len() >= FEW => {
                    return Boarding::Ended(waiter, Outcome::Overloaded, None);
                }
                Flight::Awaited(waiters) => {
                    waiters.push(waiter);
                    Boarding::Joined
                }
            },
        };
        self.waiters += 1;
        boarding
    }

    /// Returns those who wait, and gives `stale` to all who come until the flight lands.
    pub fn mark_overdue(&mut self, id: &QuestionId, stale: Bytes) -> Vec<Waiter> {
        let flight = self.table.insert(id.clone(), Flight::Overdue(stale));
        self.waiters_of(flight)
    }

    /// Ends a flight, and returns those who wait for it.
    pub fn land(&mut self, id: &QuestionId) -> Vec<Waiter> {
        let flight = self.table.remove(id);
        self.waiters_of(flight)
    }

    fn waiters_of(&mut self, flight: Option<Flight>) -> Vec<Waiter> {
        let Some(Flight::Awaited(waiters)) = flight else { return Vec::new() };
        self.waiters -= waiters.len();
        waiters
    }
}

impl Waiting {
    pub fn new(query: &Query<'_>, asker: Asker, peer: Peer, arrived: Instant) -> Box<Self> {
        let name = query.key.question.name.as_bytes().into();
        Box::new(Self { query: query.with_name(Name::ROOT), name, asker, peer, arrived })
    }

    pub fn query(&self) -> Query<'_> {
        self.query.with_name(Name::new(&self.name).expect("it was a name when it was copied"))
    }
}

impl Waiter {
    pub fn deliver(self, outcome: Outcome, response: Option<Bytes>) {
        // Its connection may have closed.
        let _ = self.1.send(Delivery { waiting: self.0, outcome, response });
    }
}
