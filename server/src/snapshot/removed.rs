//! What a load must leave out, in a form that costs the same for one removal as for thousands.

use foldhash::HashSet;
use pith_cache::Stored;
use pith_protocol::dns::{Name, Parser};
use pith_protocol::{Purge, PurgeBuf};

use crate::removal::Removal;

/// Names are in wire form and lower case.
#[derive(Default)]
pub struct Removed {
    pub everything: bool,
    names: HashSet<Vec<u8>>,
    zones: HashSet<Vec<u8>>,
    flushed: HashSet<Option<u8>>,
}

impl Removed {
    pub fn add(&mut self, removal: &Removal) {
        let lowercase = |name: Name<'_>| name.with_lowercase(<[u8]>::to_vec);
        match removal {
            Removal::Purge(purge) => match &**purge {
                PurgeBuf::All => self.everything = true,
                PurgeBuf::Name(name) => _ = self.names.insert(lowercase(name.as_name())),
                PurgeBuf::Zone(zone) => _ = self.zones.insert(lowercase(zone.as_name())),
            },
            Removal::Flush(database) => _ = self.flushed.insert(*database),
        }
    }

    #[inline]
    pub fn covers(&self, stored: Stored<'_>, parser: &mut Parser) -> bool {
        let (Stored::Answer { message: bytes, .. } | Stored::Pair { value: bytes, .. }) = stored;
        let is_flushed =
            |database| self.flushed.contains(&None) || self.flushed.contains(&Some(database));
        let has_names = !self.names.is_empty() || !self.zones.is_empty();
        self.everything
            || matches!(stored, Stored::Pair { database, .. } if is_flushed(database))
            || has_names
                && parser
                    .parse_prefix(bytes)
                    .is_ok_and(|message| Purge::any_name(&message, |name| self.has(name)))
    }

    fn has(&self, name: Name<'_>) -> bool {
        let name = name.to_lowercase();
        self.names.contains(name.as_name().as_bytes())
            || name.as_name().ancestors().any(|zone| self.zones.contains(zone.as_bytes()))
    }
}
