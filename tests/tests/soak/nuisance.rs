//! Peers that misbehave: they never read, stop halfway through a request, send garbage, or store
//! names that nobody asks for.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use pith_protocol::dns::rtype;
use pith_protocol::frame::{Frame, HEADER_LEN, MAX_REQUEST};
use pith_protocol::{ErrorCode, Generation, GetOptions, Key, Reply, Request};
use pith_tests::Daemon;
use pith_tests::messages::{answer, name};
use pith_tests::raw::{Raw, encode};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use crate::resp;

/// More than the server has room for, so that it must close some.
const STUCK_PEERS: usize = 200;
/// Each slow reader asks for this many large answers, which no socket can hold.
const UNREAD_ANSWERS: usize = 500;

pub struct Nuisance<'a> {
    node: &'a Daemon,
    rng: Rng,
    stuck: VecDeque<Raw>,
    put: Vec<u8>,
    get: Vec<u8>,
}

impl<'a> Nuisance<'a> {
    /// It starts with all its stuck peers, so that the load does not grow while memory is watched.
    pub fn new(node: &'a Daemon) -> Self {
        let name = name("large.nuisance.test");
        let key = Key::new(name.as_name(), rtype::TXT);
        let message = &answer(&key, 60, &[99; 40_000]);
        let mut nuisance = Self {
            node,
            rng: Rng::seed_from_u64(1),
            stuck: VecDeque::new(),
            put: encode(&Request::Put { key, generation: Generation::ANY, message }, 1),
            get: encode(&Request::Get { key, options: GetOptions::default() }, 2),
        };
        for _ in 0..STUCK_PEERS {
            nuisance.add_stuck_peer();
            thread::sleep(Duration::from_millis(10));
        }
        nuisance
    }

    pub fn step(&mut self) {
        self.add_stuck_peer();
        self.store_new_names();
        match self.rng.random_range(0..3) {
            0 => self.send_garbage_frames(),
            1 => self.send_noise("native"),
            _ => self.send_noise("redis"),
        }
    }

    /// Purges and expiry make about as much room as the tenants take. This keeps the node evicting.
    fn store_new_names(&mut self) {
        let mut raw = Raw::connect(self.node.address(), self.rng.random());
        for _ in 0..10 {
            let name = name(&format!("{}.nuisance.test", self.rng.random::<u64>()));
            let key = Key::new(name.as_name(), rtype::TXT);
            let message = &answer(&key, 3600, &[99; 3000]);
            let put = Request::Put { key, generation: Generation::ANY, message };
            assert_eq!(raw.ask(&put), Reply::Done);
        }
    }

    fn add_stuck_peer(&mut self) {
        let (mut raw, mut requests, mut get) = if self.rng.random() {
            (
                Raw::connect(self.node.address(), self.rng.random()),
                self.put.clone(),
                self.get.clone(),
            )
        } else {
            (Raw::dial(self.node.listener("redis")), Vec::new(), Vec::new())
        };
        if requests.is_empty() {
            resp::write(&[b"SET", b"large", &self.put], &mut requests);
            resp::write(&[b"GET", b"large"], &mut get);
        }
        if self.rng.random_ratio(1, 4) {
            requests.pop();
        } else {
            requests.extend(get.repeat(UNREAD_ANSWERS));
        }
        raw.send(&requests);
        self.stuck.push_front(raw);
        self.stuck.truncate(STUCK_PEERS);
    }

    /// Each gets an error, and the connection goes on until the framing itself is broken.
    fn send_garbage_frames(&mut self) {
        let mut raw = Raw::connect(self.node.address(), self.rng.random());
        for _ in 0..20 {
            let mut wire = self.get.clone();
            wire[4] = self.rng.random_range(0..16);
            for _ in 0..4 {
                wire[self.rng.random_range(HEADER_LEN..self.get.len())] = self.rng.random();
            }
            if Request::read(&Frame::peek(&wire, MAX_REQUEST).unwrap().unwrap()).is_err() {
                raw.send(&wire);
                assert!(matches!(raw.error(), ErrorCode::BadRequest | ErrorCode::UnknownOpcode));
            }
        }
        assert_eq!(raw.ask(&Request::Ping), Reply::Done);
        raw.send(&[0xFF; HEADER_LEN]);
        assert_eq!(raw.error(), ErrorCode::BadFraming);
        assert!(raw.is_closed());
    }

    /// The server may answer, wait for more or reset the connection, so long as it goes on.
    fn send_noise(&mut self, listener: &str) {
        let mut noise = vec![0; self.rng.random_range(1..2000)];
        self.rng.fill(&mut noise[..]);
        let mut socket = Raw::dial(self.node.listener(listener)).socket;
        socket.write_all(&noise).unwrap();
        let _ = socket.shutdown(std::net::Shutdown::Write);
        let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_ne!(end, Err(std::io::ErrorKind::WouldBlock), "the {listener} listener hangs");
    }
}
