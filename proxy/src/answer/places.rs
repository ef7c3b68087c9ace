//! The `--max-pending` places for questions that are being resolved.
//!
//! A new question always gets one. When none is free, the zone that holds most loses its oldest, so a
//! flood at a silent zone harms only that zone.

use std::collections::HashMap;

use pith_protocol::dns::Name;
use pith_protocol::route::Route;
use slab::Slab;

/// Making room looks at every place, so it frees this share of them at once.
const FREED_SHARE: usize = 64;
/// When no zone holds this share, the flood is spread over many, and the oldest of all go.
const FLOOD_SHARE: usize = 8;

/// `T` stands for a place's holder, and is dropped when it loses the place.
pub struct Places<T> {
    held: Slab<Held<T>>,
    capacity: usize,
    next_serial: u64,
}

struct Held<T> {
    zone: u64,
    serial: u64,
    _holder: T,
}

#[derive(Clone, Copy)]
pub struct Ticket {
    index: usize,
    serial: u64,
}

impl<T> Places<T> {
    pub fn new(capacity: usize) -> Self {
        Self { held: Slab::new(), capacity, next_serial: 0 }
    }

    pub fn free(&self) -> usize {
        self.capacity - self.held.len()
    }

    pub fn take(&mut self, name: Name<'_>, holder: T) -> Ticket {
        if self.free() == 0 {
            self.make_room();
        }
        self.next_serial += 1;
        let (zone, serial) = (Route::of(zone_of(name)).0, self.next_serial);
        Ticket { index: self.held.insert(Held { zone, serial, _holder: holder }), serial }
    }

    /// Does nothing if the place has been lost.
    pub fn give_back(&mut self, Ticket { index, serial }: Ticket) {
        if self.held.get(index).is_some_and(|held| held.serial == serial) {
            self.held.remove(index);
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let mut counts = HashMap::<_, usize, foldhash::fast::RandomState>::default();
        self.held.iter().for_each(|(_, held)| *counts.entry(held.zone).or_default() += 1);
        let most = counts.values().copied().max().unwrap_or(0);
        let is_spread = most * FLOOD_SHARE < self.capacity;
        let losers = self.held.iter().filter(|(_, held)| is_spread || counts[&held.zone] == most);
        let mut losers: Vec<_> = losers.map(|(index, held)| (held.serial, index)).collect();
        let count = self.capacity.div_ceil(FREED_SHARE).min(losers.len());
        losers.select_nth_unstable(count - 1);
        losers[..count].iter().for_each(|&(_, index)| drop(self.held.remove(index)));
    }
}

/// The last two labels. Zones that share them, as under `co.uk`, are told apart by age: the oldest
/// questions are those that upstream cannot answer.
fn zone_of(name: Name<'_>) -> Name<'_> {
    let excess = name.ancestors().count().saturating_sub(3);
    name.ancestors().nth(excess).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use pith_protocol::dns::NameBuf;

    use super::*;

    /// Which of the names, taken in turn, still hold a place.
    fn holders(capacity: usize, names: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut places = Places::new(capacity);
        let take = |name: String| {
            let holder = Rc::new(name);
            places.take(holder.parse::<NameBuf>().unwrap().as_name(), Rc::clone(&holder));
            Rc::downgrade(&holder)
        };
        let taken: Vec<_> = names.into_iter().map(take).collect();
        taken.iter().filter_map(|name| Some(name.upgrade()?.to_string())).collect()
    }

    #[test]
    fn the_zone_with_most_places_loses_its_oldest() {
        let names = ["well.test", "a.dead.test", "x.b.dead.test", "c.DEAD.test", "www.other.test"];
        assert_eq!(holders(3, names.map(String::from)), [names[0], names[3], names[4]]);
    }

    #[test]
    fn a_flood_over_many_zones_loses_its_oldest_before_a_busy_zone_does() {
        let flood = (0..61).map(|number| format!("zone{number}.test"));
        let held = holders(64, flood.chain((0..4).map(|number| format!("n{number}.busy.test"))));
        assert_eq!((held.len(), &*held[0]), (64, "zone1.test"));
    }

    #[test]
    fn a_lost_place_is_not_given_back_for_its_next_holder() {
        let mut places = Places::new(1);
        let [lost, held] = [(); 2].map(|()| places.take(Name::ROOT, ()));
        places.give_back(lost);
        assert_eq!(places.free(), 0);
        places.give_back(held);
        assert_eq!(places.free(), 1);
    }
}
