//! Asks a name's second home for what the first lacks, and copies it from one to the other.

use super::entry::{Held, Subject};
use super::failover::{Asked, Reading};
use crate::routes::{Incarnation, Router};

impl Router {
    /// What the home beside `first` holds. The outer `None` means that it is not known.
    pub async fn ask_other_home(
        &self,
        subject: Subject<'_>,
        first: Incarnation,
    ) -> Option<Option<(Held, Reading)>> {
        let route = subject.route();
        let ask = || {
            let routes = self.routes();
            Asked::new(routes.other_home(route, first)?, route, &subject.get_copy(), None).ok()
        };
        let answered = match ask()?.answered().await {
            Ok(answered) => answered,
            Err(failed) if failed.is_node_at_fault => return None,
            Err(_) => ask()?.answered().await.ok()?,
        };
        let reading = answered.asked.reading();
        let held = Held::read(answered.received, &answered.asked.call.calls.node).ok()?;
        if held
            .as_ref()
            .is_some_and(|held| self.tier.purges.cover_after(reading.applied, &held.bytes))
        {
            return None;
        }
        Some(held.map(|held| (held, reading)))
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
        let (Some(link), Some(bytes)) = (routes.find(to), subject.copy_of(held)) else {
            return false;
        };
        // The node checks the purges after this generation, and the client those up to it.
        let generation = link.session.heard();
        // The time left was counted in whole seconds, so it may be up to one too long.
        let as_of = link.session.clock.seconds_at(reading.time).saturating_sub(1);
        let request = subject.store(&bytes, held.seconds_left, generation, as_of);
        !self.tier.purges.cover_after(reading.applied, &held.bytes)
            && link.open_connection(subject.route()).send(&request)
    }
}
