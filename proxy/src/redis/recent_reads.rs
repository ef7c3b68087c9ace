//! Remembers when a connection last read each key. Unbound resolves between that read and its
//! `SET`, so a purge in between must stop the `SET`.

use pith_client::PurgeMark;
use pith_protocol::RedisKey;
use pith_protocol::route::Route;

/// As many resolutions as one of Unbound's workers has under way by default.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct RecentReads(Vec<Slot>);

#[derive(Clone, Copy, Default)]
struct Slot {
    latest: Option<(Route, PurgeMark)>,
    /// The earliest of the reads that other keys have pushed out. It errs towards dropping a `SET`.
    displaced: Option<PurgeMark>,
}

impl RecentReads {
    pub fn note(&mut self, key: RedisKey<'_>, mark: PurgeMark) {
        let route = Route::of_redis_key(key.bytes);
        self.0.resize(REMEMBERED, Slot::default());
        let slot = &mut self.0[route.0 as usize % REMEMBERED];
        let other = slot.latest.replace((route, mark)).filter(|(read, _)| *read != route);
        slot.displaced = slot.displaced.or(other.map(|(_, mark)| mark));
    }

    pub fn take(&mut self, key: RedisKey<'_>) -> Option<PurgeMark> {
        let route = Route::of_redis_key(key.bytes);
        let slot = self.0.get_mut(route.0 as usize % REMEMBERED)?;
        let own = slot.latest.take_if(|(read, _)| *read == route).map(|(_, mark)| mark);
        own.or_else(|| slot.displaced.take())
    }
}
