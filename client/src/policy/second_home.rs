//! Asks a name's second home for what the first lacks, and copies it from one to the other.

use super::entry::{Held, Subject};
use super::failover::{Asked, Reading};
use crate::routes::{Incarnation, Router};

pub enum OtherHome {
    Holds(Held, Reading),
    Empty,
    Unknown,
}

impl Router {
    /// Sends a get to the home beside `first`, if there is one.
    pub fn ask_other_home(
        &self,
        subject: Subject<'_>,
        first: Incarnation,
    ) -> Option<Asked<'static>> {
        let (routes, route) = (self.routes(), subject.route());
        Asked::new(routes.other_home(route, first)?, route, &subject.get_copy(), None).ok()
    }

    pub async fn read_other_home(
        &self,
        asked: Option<Asked<'_>>,
        subject: Subject<'_>,
        first: Incarnation,
    ) -> OtherHome {
        let read = async {
            let mut asked = asked?;
            let received = match asked.call.reply().await {
                Ok(received) => received,
                Err(error) if asked.is_node_at_fault(&error) => return None,
                Err(_) => {
                    asked = self.ask_other_home(subject, first)?;
                    asked.call.reply().await.ok()?
                }
            };
            let reading = asked.reading();
            match Held::read(received, &asked.call.calls.node).ok()? {
                Some(held) if self.tier.purges.cover_after(reading.applied, &held.bytes) => None,
                Some(held) => Some(OtherHome::Holds(held, reading)),
                None => Some(OtherHome::Empty),
            }
        };
        read.await.unwrap_or(OtherHome::Unknown)
    }

    /// Queues a copy for a node, and returns whether it did.
    pub fn copy(
        &self,
        subject: Subject<'_>,
        held: &Held,
        reading: Reading,
        to: Incarnation,
    ) -> bool {
        let routes = self.routes();
        let (Some(home), Some(bytes)) = (routes.find(to), subject.copy_of(held)) else {
            return false;
        };
        // The node checks the purges after this generation, and the client those up to it.
        let generation = home.session.heard();
        // The time left was counted in whole seconds, so it may be up to one too long.
        let as_of = home.session.clock.seconds_at(reading.time).saturating_sub(1);
        let request = subject.store(&bytes, held.seconds_left, generation, as_of);
        let is_latest = || !self.tier.writes.has_any_since(subject.route(), reading.time);
        !self.tier.purges.cover_after(reading.applied, &held.bytes)
            && home.open_connection(subject.route()).send_if(&request, is_latest)
    }
}
