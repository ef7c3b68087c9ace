//! A well-behaved user of the node. Nobody else writes to its zones, so it knows every right answer.

use std::collections::{BTreeMap, VecDeque};
use std::io::BufReader;
use std::time::{Duration, Instant};

use pith_protocol::dns::rtype;
use pith_protocol::{Generation, GetOptions, Key, Purge, Reply, Request};
use pith_tests::Daemon;
use pith_tests::messages::{first_record, name};
use pith_tests::raw::Raw;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::ledger::{Hit, KEYS, Kind, Ledger, State, Subject, Tally, ZONES, zone_name};
use crate::resp;

/// One connection in this many speaks the Redis protocol.
pub const MIN_CONNECTIONS: usize = 4;
const BATCH: usize = 32;
const PURGE_INTERVAL: Duration = Duration::from_secs(1);
const TTLS: [u32; 8] = [1, 2, 5, 60, 3600, 3600, 3600, 3600];

#[derive(Clone, Copy, Debug)]
enum Operation {
    Get { allow_stale: bool },
    Put { version: u32, ttl: u32 },
    Delete,
}

enum Connection {
    Native(Raw),
    Redis(Raw),
}

pub struct Tenant {
    number: u8,
    rng: Rng,
    /// Used in turn, so that each one carries checked traffic.
    connections: VecDeque<Connection>,
    control: Option<Raw>,
    native: Ledger,
    redis: Ledger,
    version: u32,
    purged_at: Instant,
}

impl Tenant {
    pub fn new(number: u8, node: &Daemon, connections: usize) -> Self {
        let mut tenant = Self {
            number,
            rng: Rng::seed_from_u64(number.into()),
            connections: VecDeque::new(),
            control: None,
            native: Ledger::new(number),
            redis: Ledger::new(number),
            version: 0,
            purged_at: Instant::now(),
        };
        tenant.connect(node, connections);
        tenant
    }

    pub fn connect(&mut self, node: &Daemon, count: usize) {
        let open = |index: usize| match index % MIN_CONNECTIONS {
            0 => Connection::Redis(Raw::dial(node.listener("redis"))),
            _ => Connection::Native(Raw::connect(node.address(), (index / MIN_CONNECTIONS) as u16)),
        };
        self.connections = (0..count).map(open).collect();
        self.control = Some(Raw::connect(node.address(), 0));
    }

    /// The native and the Redis outcomes since the last call.
    pub fn take_tallies(&mut self) -> (Tally, Tally) {
        (std::mem::take(&mut self.native.tally), std::mem::take(&mut self.redis.tally))
    }

    pub fn step(&mut self) {
        if self.purged_at.elapsed() >= PURGE_INTERVAL {
            self.purge();
            self.purged_at = Instant::now();
        }
        self.exchange();
    }

    /// One batch of random requests. No key comes twice, since replies may come in any order.
    pub fn exchange(&mut self) {
        let batch = (0..BATCH).map(|_| (self.pick_key(), self.pick_operation()));
        let batch = Vec::from_iter(batch.collect::<BTreeMap<_, _>>());
        self.run(&batch);
    }

    /// Looks up the most popular keys in both protocols.
    pub fn read_back(&mut self) {
        let gets = (0..KEYS / 20).map(|index| (index, Operation::Get { allow_stale: true }));
        for batch in gets.collect::<Vec<_>>().chunks(BATCH) {
            (0..MIN_CONNECTIONS).for_each(|_| self.run(batch));
        }
    }

    fn pick_key(&mut self) -> usize {
        (self.rng.random::<f64>().powi(3) * KEYS as f64) as usize
    }

    fn pick_operation(&mut self) -> Operation {
        match self.rng.random_range(0..100) {
            0..55 => Operation::Get { allow_stale: self.rng.random() },
            55..98 => {
                self.version += 1;
                Operation::Put { version: self.version, ttl: *TTLS.choose(&mut self.rng).unwrap() }
            }
            _ => Operation::Delete,
        }
    }

    /// Purges a zone or a name, which covers both key spaces.
    fn purge(&mut self) {
        let (zone, index) = (self.rng.random_range(0..ZONES), self.pick_key());
        let is_zone = self.rng.random_ratio(3, 4);
        let names = (name(&zone_name(self.number, zone)), self.subject(index).name());
        let purge =
            if is_zone { Purge::Zone(names.0.as_name()) } else { Purge::Name(names.1.as_name()) };
        let reply = self.control.as_mut().unwrap().ask(&Request::Purge(purge));
        assert!(matches!(reply, Reply::Purged(_)), "{reply:?}");
        for ledger in [&mut self.native, &mut self.redis] {
            if is_zone { ledger.purge_zone(zone) } else { ledger.purge(index) }
        }
        self.native.tally.add("purge");
    }

    fn run(&mut self, batch: &[(usize, Operation)]) {
        let batch: Vec<_> =
            batch.iter().map(|&(index, operation)| (self.subject(index), operation)).collect();
        self.connections.rotate_left(1);
        match &mut self.connections[0] {
            Connection::Native(raw) => run_native(raw, &batch, &mut self.native),
            Connection::Redis(raw) => run_redis(raw, &batch, &mut self.redis),
        }
    }

    fn subject(&self, index: usize) -> Subject {
        Subject { tenant: self.number, index }
    }
}

fn run_native(raw: &mut Raw, batch: &[(Subject, Operation)], ledger: &mut Ledger) {
    let mut requests = Vec::new();
    for (id, &(subject, operation)) in (0..).zip(batch) {
        let (name, message);
        name = subject.name();
        let key = Key::new(name.as_name(), rtype::TXT);
        let request = match operation {
            Operation::Get { allow_stale } => {
                Request::Get { key, options: GetOptions { allow_stale, want_lease: false } }
            }
            Operation::Put { version, ttl } => {
                message = subject.response(version, ttl);
                Request::Put { key, generation: Generation::ANY, message: &message }
            }
            Operation::Delete => Request::Delete { key },
        };
        request.write(id, &mut requests);
    }
    let (sent, mut waiting) = (Instant::now(), Vec::from_iter(batch.iter().map(Some)));
    raw.send(&requests);
    for _ in batch {
        let (id, reply) = raw.receive();
        let &(subject, operation) = waiting[id as usize].take().expect("each id is answered once");
        match (operation, reply) {
            (Operation::Get { allow_stale }, Reply::Lookup(lookup)) => {
                assert!(allow_stale || !lookup.stale, "{subject:?} is served stale unasked");
                let kind = if lookup.stale { Kind::Stale } else { Kind::Fresh };
                let hit = |message| Hit { message, ttl: first_record(message).0, kind };
                ledger.check(subject, sent, lookup.answer.map(hit));
            }
            (Operation::Put { .. }, Reply::Done) | (Operation::Delete, Reply::Deleted { .. }) => {
                acknowledge(subject, operation, ledger);
            }
            other => panic!("{subject:?}: {other:?}"),
        }
    }
}

fn run_redis(raw: &mut Raw, batch: &[(Subject, Operation)], ledger: &mut Ledger) {
    let mut requests = Vec::new();
    let mut write = |words: &[&[u8]]| resp::write(words, &mut requests);
    for &(subject, operation) in batch {
        // Keys like Unbound's, of 64 hex digits, are stored another way than the rest.
        let digits = if subject.index.is_multiple_of(2) { 62 } else { 8 };
        let key = format!("{:02X}{:0digits$X}", subject.tenant, subject.index).into_bytes();
        match operation {
            Operation::Get { .. } => {
                write(&[b"GET", &key]);
                write(&[b"TTL", &key]);
            }
            Operation::Put { version, ttl } => {
                let value = subject.response(version, ttl);
                write(&[b"SET", &key, &value, b"EX", ttl.to_string().as_bytes()]);
            }
            Operation::Delete => write(&[b"DEL", &key]),
        }
    }
    let sent = Instant::now();
    raw.send(&requests);
    let replies = &mut BufReader::new(&raw.socket);
    for &(subject, operation) in batch {
        match operation {
            Operation::Get { .. } => {
                let (value, ttl) = (resp::bulk(replies), resp::integer(replies));
                // It is -2 if the pair went between the two commands.
                assert_ne!(ttl, -1, "{subject:?} has lost its expiry");
                let hit = |message| Hit { message, ttl: ttl.max(0) as u32, kind: Kind::Pair };
                ledger.check(subject, sent, value.as_deref().map(hit));
            }
            Operation::Put { .. } => resp::ok(replies),
            Operation::Delete => _ = resp::integer(replies),
        }
        acknowledge(subject, operation, ledger);
    }
}

fn acknowledge(subject: Subject, operation: Operation, ledger: &mut Ledger) {
    let (state, outcome) = match operation {
        Operation::Get { .. } => return,
        Operation::Put { version, ttl } => {
            (State::Written { version, ttl, acknowledged: Instant::now() }, "write")
        }
        Operation::Delete => (State::Deleted, "delete"),
    };
    ledger.states[subject.index] = state;
    ledger.tally.add(outcome);
}
