//! Visits every entry in slices, beside other traffic: for purges, exports and scans.

use pith_protocol::dns::{Header, Message, Name, Parser};
use pith_protocol::{Generation, Purge, PurgeBuf, Purged};

use crate::Shard;
use crate::answer::{Audience, Found, Head};
use crate::pack::{Reader, Writer};
use crate::pair::{self, StoredKey};
use crate::store::Place;

/// An entry in the form that it was stored from.
#[derive(Clone, Copy, Debug)]
pub enum Stored<'a> {
    /// [`Key::of`](pith_protocol::Key::of) gives the message's key.
    Answer {
        namespace: u32,
        message: &'a [u8],
        /// The time that the TTLs count from. It is before now if the answer is stale.
        as_of: u32,
    },
    Pair {
        database: u8,
        key: &'a [u8],
        value: &'a [u8],
        expires_at: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Remove,
}

/// Names a purge that has begun.
#[derive(Debug)]
pub struct PurgeId(Generation);

/// The purges that are under way.
#[derive(Default)]
pub(crate) struct Purges(Vec<Running>);

struct Running {
    id: Generation,
    target: PurgeBuf,
    cursor: u64,
    purged: Purged,
}

impl Shard {
    /// Visits a slice of the entries, and returns the cursor of the next slice, if there is one.
    ///
    /// A walk starts at cursor 0, and its cursors are below 2⁴⁰. It meets exactly once each entry
    /// that is held from its start to its end, whatever happens between slices.
    pub fn walk(
        &mut self,
        cursor: u64,
        now: u32,
        mut visit: impl FnMut(Stored<'_>) -> Verdict,
    ) -> Option<u64> {
        let mut removed = 0;
        let next = self.walk_places(cursor, |shard, place| {
            shard.unpack(place, now, &mut |stored| {
                let verdict = visit(stored);
                removed += u64::from(verdict == Verdict::Remove);
                verdict
            })
        });
        self.events.deletes += removed;
        next
    }

    /// Removes all that a purge covers, in one go.
    pub fn purge(&mut self, purge: Purge<'_>, now: u32) -> Purged {
        let id = self.begin_purge(purge);
        loop {
            if let Some(purged) = self.continue_purge(&id, now) {
                return purged;
            }
        }
    }

    /// Starts a purge that runs in slices. Until it ends, nothing that it covers is stored, so call
    /// [`continue_purge`](Self::continue_purge) to the end.
    pub fn begin_purge(&mut self, purge: Purge<'_>) -> PurgeId {
        self.generation.0 += 1;
        self.staged.clear();
        let target = purge.to_buf();
        self.purges.0.push(Running {
            id: self.generation,
            target,
            cursor: 0,
            purged: Purged::default(),
        });
        PurgeId(self.generation)
    }

    /// Runs one slice, and returns the result once there is one.
    ///
    /// # Panics
    /// If the purge has ended.
    pub fn continue_purge(&mut self, id: &PurgeId, now: u32) -> Option<Purged> {
        let at = self
            .purges
            .0
            .iter()
            .position(|running| running.id == id.0)
            .expect("the purge is running");
        let Running { cursor, mut purged, ref target, .. } = self.purges.0[at];
        let target = target.clone();
        let (purge, mut parser) = (target.as_purge(), std::mem::take(&mut self.parser));
        let next = self.walk_places(cursor, |shard, place| {
            let verdict = shard
                .unpack(place, now, &mut |stored| judge(purge, stored, &mut parser, &mut purged));
            if purge == Purge::All { Verdict::Remove } else { verdict }
        });
        self.parser = parser;
        if let Some(cursor) = next {
            (self.purges.0[at].cursor, self.purges.0[at].purged) = (cursor, purged);
            return None;
        }
        // A resolver that missed meanwhile may have been answered from an entry not yet removed.
        self.generation.0 += 1;
        self.purges.0.swap_remove(at);
        self.events.purged += purged.removed;
        Some(purged)
    }

    fn walk_places(
        &mut self,
        cursor: u64,
        mut judge: impl FnMut(&mut Self, Place) -> Verdict,
    ) -> Option<u64> {
        let mut places = std::mem::take(&mut self.places);
        let next = self.store.walk(cursor, &mut places);
        for place in places.drain(..) {
            if judge(self, place) == Verdict::Remove {
                self.store.remove(place);
            }
        }
        self.places = places;
        next
    }

    /// Shows an entry to `visit`, unless no lookup could return it.
    fn unpack(
        &mut self,
        place: Place,
        now: u32,
        visit: &mut impl FnMut(Stored<'_>) -> Verdict,
    ) -> Verdict {
        let (entry, contents) = (self.store.entry(place), &self.store.contents);
        let (meta, mut packed) = (entry.meta, Reader(entry.body));
        if let Some(database) = pair::database_of(entry.body) {
            if meta.deadline <= now {
                return Verdict::Remove;
            }
            let (key, form) = StoredKey::read(&mut packed);
            let len = pair::unpack_value(contents.symbols, form, packed, &mut self.unpacked);
            let (value, expires_at) = (&self.unpacked[..len], pair::expiry_of(meta));
            return visit(Stored::Pair {
                database,
                key: key.spell(&mut [0; _]),
                value,
                expires_at,
            });
        }
        if contents.gone_at(meta.deadline) <= now {
            return Verdict::Remove;
        }
        let (head, outcome) = Head::read(&mut packed);
        if head.audience == Audience::DIRECTORY {
            return Verdict::Keep;
        }
        let mut name = Writer::new(&mut self.unpacked, Header::LEN);
        contents.symbols.unpack(&mut packed, &mut name);
        let name =
            Name::new(name.since(Header::LEN)).expect("it was a name when it was packed").to_buf();
        let key = head.key(name.as_name());
        let as_of = now.min(meta.deadline - 1);
        let found = Found {
            place,
            meta,
            outcome,
            scope: Audience::read(head.audience).scope(),
            directory: None,
            rest: packed,
        };
        let len = found.render(contents.symbols, &key, as_of, &mut self.unpacked);
        visit(Stored::Answer { namespace: key.namespace, message: &self.unpacked[..len], as_of })
    }
}

fn judge(
    purge: Purge<'_>,
    stored: Stored<'_>,
    parser: &mut Parser,
    purged: &mut Purged,
) -> Verdict {
    let (Stored::Answer { message: bytes, .. } | Stored::Pair { value: bytes, .. }) = stored;
    // A value is parsed either way, to count those that hold no message.
    let must_parse = matches!(stored, Stored::Pair { .. }) || purge.may_cover(bytes);
    let is_covered = purge == Purge::All
        || must_parse
            && parser
                .parse_prefix(bytes)
                .inspect_err(|_| purged.opaque += 1)
                .is_ok_and(|message| purge.covers(&message));
    purged.removed += u64::from(is_covered);
    if is_covered { Verdict::Remove } else { Verdict::Keep }
}

impl Purges {
    #[inline(always)]
    pub fn cover(&self, message: &Message<'_>) -> bool {
        self.0.iter().any(|running| running.target.as_purge().covers(message))
    }
}
