//! Lets one caller resolve a question while the others wait.

use std::collections::HashMap;
use std::num::NonZeroU32;

use pith_protocol::{Advice, Key, LeaseId, Release};

use crate::Shard;

/// A lease that is neither used nor released ends after this many seconds.
const TIMEOUT: u32 = 5;
/// How long a failure, or an answer that cannot be shared, is remembered (RFC 9520, section 3.2).
const HOLD: u32 = 5;

/// A table slot and the longest key, with some waiters.
const BYTES_PER_LEASE: usize = 640;
const WAITERS_PER_LEASE: usize = 8;

/// Who is asking: a connection, and one request on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub connection: u64,
    pub request: u32,
}

pub(crate) struct Leases {
    table: HashMap<Box<[u8]>, Lease, foldhash::fast::RandomState>,
    capacity: usize,
    waiting: usize,
    woken: Vec<Caller>,
    next_id: NonZeroU32,
    /// No lease ends before this.
    next_end: u32,
    key: Vec<u8>,
    granted: u64,
    waits: u64,
    timeouts: u64,
    overflows: u64,
}

struct Lease {
    state: State,
    ends_at: u32,
    waiters: Vec<Caller>,
}

#[derive(Clone, Copy)]
enum State {
    Held { id: LeaseId, connection: u64 },
    Failed,
    Uncacheable,
}

impl Shard {
    /// Ends a lease that [`lookup`](Self::lookup) granted, without storing an answer.
    pub fn release(&mut self, key: &Key<'_>, lease: LeaseId, reason: Release, now: u32) {
        self.leases.release(key, Some(lease), reason, now);
    }

    /// Ends a connection's leases, and forgets that it was waiting for others.
    pub fn disconnect(&mut self, closed: u64) {
        let leases = &mut self.leases;
        for lease in leases.table.values_mut() {
            leases.waiting -=
                lease.waiters.extract_if(.., |waiter| waiter.connection == closed).count();
        }
        leases.end_where(
            |lease| matches!(lease.state, State::Held { connection, .. } if connection == closed),
        );
    }

    /// The callers that were advised to wait and should now look again. Check after each write,
    /// release, disconnect and upkeep.
    #[inline]
    pub fn take_woken(&mut self) -> Vec<Caller> {
        std::mem::take(&mut self.leases.woken)
    }
}

impl Leases {
    pub fn new(memory: usize) -> Self {
        Self {
            table: HashMap::default(),
            capacity: (memory / 128 / BYTES_PER_LEASE).clamp(256, 7168),
            waiting: 0,
            woken: Vec::new(),
            next_id: NonZeroU32::MIN,
            next_end: u32::MAX,
            key: Vec::new(),
            granted: 0,
            waits: 0,
            timeouts: 0,
            overflows: 0,
        }
    }

    pub fn max_bytes(&self) -> usize {
        self.capacity * BYTES_PER_LEASE
    }

    pub fn counters(&self) -> [(&'static str, u64); 6] {
        [
            ("leases", self.table.len() as u64),
            ("lease_waiters", self.waiting as u64),
            ("lease_grants", self.granted),
            ("lease_waits", self.waits),
            ("lease_timeouts", self.timeouts),
            ("lease_overflows", self.overflows),
        ]
    }

    /// What a caller should do about a key that needs resolving. It waits only if it `has_nothing`.
    #[inline(never)]
    pub fn advise(&mut self, key: &Key<'_>, caller: Caller, has_nothing: bool, now: u32) -> Advice {
        self.expire(now);
        self.set_key(key);
        let has_room = self.table.len() < self.capacity;
        match self.table.get_mut(&self.key[..]) {
            Some(Lease { state: State::Failed, .. }) => return Advice::HoldOff,
            Some(Lease { state: State::Uncacheable, .. }) => return Advice::ResolveAlone,
            Some(_) if !has_nothing => return Advice::None,
            Some(lease) if self.waiting < self.capacity * WAITERS_PER_LEASE => {
                lease.waiters.push(caller);
                self.waiting += 1;
                self.waits += 1;
                return Advice::Wait;
            }
            None if has_room => {
                let id = LeaseId(self.next_id);
                self.next_id = self.next_id.checked_add(1).unwrap_or(NonZeroU32::MIN);
                self.granted += 1;
                self.begin(State::Held { id, connection: caller.connection }, now + TIMEOUT);
                return Advice::Resolve(id);
            }
            _ => self.overflows += 1,
        }
        Advice::ResolveAlone
    }

    /// An answer has been stored, whoever fetched it.
    #[inline(always)]
    pub fn fulfil(&mut self, key: &Key<'_>) {
        if !self.table.is_empty() {
            self.set_key(key);
            self.end();
        }
    }

    /// Ends the key's lease, if it is held and is the one named.
    pub fn release(&mut self, key: &Key<'_>, named: Option<LeaseId>, reason: Release, now: u32) {
        self.set_key(key);
        let Some(&Lease { state: State::Held { id, .. }, .. }) = self.table.get(&self.key[..])
        else {
            return;
        };
        if named.is_some_and(|named| named != id) {
            return;
        }
        self.end();
        match reason {
            Release::Abandoned => {}
            Release::Failed => self.begin(State::Failed, now + HOLD),
            Release::Uncacheable => self.begin(State::Uncacheable, now + HOLD),
        }
    }

    pub fn expire(&mut self, now: u32) {
        if now < self.next_end {
            return;
        }
        let (mut timeouts, mut next_end) = (0, u32::MAX);
        self.end_where(|lease| {
            if lease.ends_at > now {
                next_end = next_end.min(lease.ends_at);
                return false;
            }
            timeouts += u64::from(matches!(lease.state, State::Held { .. }));
            true
        });
        self.timeouts += timeouts;
        self.next_end = next_end;
    }

    fn begin(&mut self, state: State, ends_at: u32) {
        self.next_end = self.next_end.min(ends_at);
        self.table.insert(self.key[..].into(), Lease { state, ends_at, waiters: Vec::new() });
    }

    fn end(&mut self) {
        if let Some(lease) = self.table.remove(&self.key[..]) {
            self.waiting -= lease.waiters.len();
            self.woken.extend(lease.waiters);
        }
    }

    fn end_where(&mut self, mut has_ended: impl FnMut(&Lease) -> bool) {
        for (_, lease) in self.table.extract_if(|_, lease| has_ended(lease)) {
            self.waiting -= lease.waiters.len();
            self.woken.extend(lease.waiters);
        }
    }

    /// Makes `self.key` the one spelling of a key.
    fn set_key(&mut self, key: &Key<'_>) {
        let name = key.question.name.to_lowercase();
        let mut key = Key { subnet: key.source(), ..*key };
        key.question.name = name.as_name();
        self.key.clear();
        key.write(&mut self.key);
    }
}
