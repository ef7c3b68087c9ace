//! Lets one caller resolve a question while the others wait.

mod outcomes;

use std::num::NonZeroU32;

use hashbrown::HashTable;
use pith_protocol::{Advice, Key, KeyBuf, LeaseId, Release};

use self::outcomes::RecentOutcomes;
use crate::statistics::LeaseStatistics;

/// A lease that is neither used nor released ends after this many seconds.
const TIMEOUT: u32 = 5;

/// A table slot, a key, some waiters and a recent outcome.
const BYTES_PER_LEASE: usize = 640;
const WAITERS_PER_LEASE: usize = 8;

/// Who is asking: a connection, and one request on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub connection: u64,
    pub request: u32,
}

/// A key with a hash of all of it.
#[derive(Clone, Copy)]
pub struct LeaseKey<'a> {
    pub key: &'a Key<'a>,
    pub hash: u64,
}

/// What is known of the caller that wants to end a lease.
#[derive(Clone, Copy)]
pub enum Claim {
    Lease(LeaseId),
    Connection(u64),
    /// Nothing, so it is taken for the holder.
    Unknown,
}

pub struct Leases {
    table: HashTable<Lease>,
    capacity: usize,
    outcomes: RecentOutcomes,
    woken: Vec<Caller>,
    next_id: NonZeroU32,
    /// No lease times out before this.
    next_timeout: u32,
    statistics: LeaseStatistics,
}

struct Lease {
    key: Box<KeyBuf>,
    hash: u64,
    id: LeaseId,
    connection: u64,
    ends_at: u32,
    waiters: Vec<Caller>,
}

impl Leases {
    pub fn new(memory: usize) -> Self {
        let capacity = (memory / 128 / BYTES_PER_LEASE).clamp(256, 7168);
        Self {
            table: HashTable::new(),
            capacity,
            outcomes: RecentOutcomes::new(capacity),
            woken: Vec::new(),
            next_id: NonZeroU32::MIN,
            next_timeout: u32::MAX,
            statistics: LeaseStatistics::default(),
        }
    }

    pub fn max_bytes(&self) -> usize {
        self.capacity * BYTES_PER_LEASE
    }

    pub fn statistics(&self) -> LeaseStatistics {
        LeaseStatistics { open: self.table.len() as u64, ..self.statistics }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// What a caller should do about a key that needs resolving. With a fresh answer in hand, it
    /// never waits.
    pub fn advise(
        &mut self,
        key: LeaseKey<'_>,
        caller: Caller,
        is_fresh: bool,
        now: u32,
    ) -> Advice {
        self.expire(now);
        if let Some(advice) = self.outcomes.advice(key.hash, caller.connection, now) {
            return advice;
        }
        let (has_room, counts) = (self.table.len() < self.capacity, &mut self.statistics);
        match self.table.find_mut(key.hash, |lease| lease.is_for(key)) {
            Some(_) if is_fresh => Advice::None,
            Some(lease) if counts.waiters < (self.capacity * WAITERS_PER_LEASE) as u64 => {
                lease.waiters.push(caller);
                counts.waiters += 1;
                counts.waits += 1;
                Advice::Wait
            }
            None if has_room => Advice::Resolve(self.grant(key, caller.connection, now)),
            _ => {
                counts.overflows += 1;
                Advice::ResolveAlone
            }
        }
    }

    /// Ends the key's lease, if the claim to it holds. The reason is remembered for a few seconds.
    pub fn release(&mut self, key: LeaseKey<'_>, claim: Claim, reason: Release, now: u32) {
        if let Some(holder) = self.end(key, claim) {
            self.outcomes.remember(key.hash, holder, reason, now);
        }
    }

    /// Ends the key's lease, if the claim to it holds, and returns the connection that held it.
    #[inline]
    pub fn end(&mut self, key: LeaseKey<'_>, claim: Claim) -> Option<u64> {
        let is_claimed = |lease: &Lease| match claim {
            Claim::Lease(id) => id == lease.id,
            Claim::Connection(connection) => connection == lease.connection,
            Claim::Unknown => true,
        };
        let found = self.table.find_entry(key.hash, |lease| lease.is_for(key) && is_claimed(lease));
        let (lease, _) = found.ok()?.remove();
        self.statistics.waiters -= lease.waiters.len() as u64;
        self.woken.extend(lease.waiters);
        Some(lease.connection)
    }

    /// Ends a connection's leases, and forgets that it was waiting for others.
    pub fn disconnect(&mut self, closed: u64) {
        for lease in &mut self.table {
            let gone = lease.waiters.extract_if(.., |waiter| waiter.connection == closed);
            self.statistics.waiters -= gone.count() as u64;
        }
        self.end_where(|lease| lease.connection == closed);
    }

    pub fn expire(&mut self, now: u32) {
        if now >= self.next_timeout {
            self.statistics.timeouts += self.end_where(|lease| lease.ends_at <= now);
            self.next_timeout =
                self.table.iter().map(|lease| lease.ends_at).fold(u32::MAX, u32::min);
        }
    }

    #[inline]
    pub fn take_woken(&mut self) -> Vec<Caller> {
        std::mem::take(&mut self.woken)
    }

    fn grant(
        &mut self,
        LeaseKey { key, hash }: LeaseKey<'_>,
        connection: u64,
        now: u32,
    ) -> LeaseId {
        let (id, ends_at) = (LeaseId(self.next_id), now + TIMEOUT);
        self.next_id = self.next_id.checked_add(1).unwrap_or(NonZeroU32::MIN);
        self.next_timeout = self.next_timeout.min(ends_at);
        self.statistics.grants += 1;
        let key = Box::new(Key { subnet: key.source(), ..*key }.to_buf());
        let lease = Lease { key, hash, id, connection, ends_at, waiters: Vec::new() };
        self.table.insert_unique(hash, lease, |lease| lease.hash);
        id
    }

    /// Returns how many leases ended.
    fn end_where(&mut self, has_ended: impl Fn(&Lease) -> bool) -> u64 {
        let mut ended = 0;
        for lease in self.table.extract_if(|lease| has_ended(lease)) {
            self.statistics.waiters -= lease.waiters.len() as u64;
            self.woken.extend(lease.waiters);
            ended += 1;
        }
        ended
    }
}

impl Lease {
    #[inline]
    fn is_for(&self, LeaseKey { key, hash }: LeaseKey<'_>) -> bool {
        self.hash == hash && self.key.as_key() == Key { subnet: key.source(), ..*key }
    }
}
