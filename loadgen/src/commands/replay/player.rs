//! Turns a capture into a script for each thread.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::Result;

use crate::capture::{Capture, Census, Exchange, hash_of};
use crate::dialect::Hit;
use crate::dialect::meaning::Digester;
use crate::driver::{Action, Op, Script};
use crate::traffic::Entry;

/// The reader hands exchanges over this many at a time, and runs this many handfuls ahead.
const HANDFUL: usize = 128;
const READ_AHEAD: usize = 128;

/// A capture whose first exchange has been read.
pub struct Recording {
    pub capture: Capture,
    pub first: Option<Exchange>,
}

impl Recording {
    /// The time of the first lookup, if the file has times.
    pub fn origin(&self) -> Option<u64> {
        self.first.as_ref()?.time
    }

    /// The file is read on a thread of its own, so that a wait for a late response in it delays no
    /// request. That thread ends with the file, or when the players are dropped.
    pub fn play(
        self,
        threads: usize,
        speed: f64,
        namespace: u32,
    ) -> (Vec<Player>, JoinHandle<Result<Census>>) {
        let origin = self.origin().unwrap_or(0);
        let (senders, players): (Vec<_>, _) = (0..threads)
            .map(|_| sync_channel(READ_AHEAD))
            .map(|(sender, handfuls)| (sender, Player::new(handfuls, origin, speed, namespace)))
            .unzip();
        (players, std::thread::spawn(move || self.deal(&senders)))
    }

    /// All lookups of one question go to one player, which so knows every answer that was stored.
    fn deal(mut self, players: &[SyncSender<Vec<Exchange>>]) -> Result<Census> {
        loop {
            let rest = std::iter::from_fn(|| self.capture.next_exchange().transpose());
            let exchanges = self.first.take().map(Ok).into_iter().chain(rest);
            let mut handfuls = vec![Vec::new(); players.len()];
            for exchange in exchanges.take(HANDFUL * players.len()) {
                let exchange = exchange?;
                let player = hash_of(exchange.entry(0).key.question) as usize % players.len();
                handfuls[player].push(exchange);
            }
            let is_over = handfuls.iter().all(Vec::is_empty);
            // An empty handful is sent too, to find out whether the player has stopped.
            if is_over
                || players.iter().zip(handfuls).any(|(to, handful)| to.send(handful).is_err())
            {
                return Ok(self.capture.census().clone());
            }
        }
    }
}

pub struct Player {
    /// `None` once it has stopped.
    handfuls: Option<Receiver<Vec<Exchange>>>,
    ahead: VecDeque<Exchange>,
    origin: u64,
    speed: f64,
    /// Of the latest op. It never goes back, though a capture's times may.
    due: u64,
    namespace: u32,
    /// By op number. The numbers in `vacant` are free for reuse.
    playing: Vec<Exchange>,
    vacant: Vec<usize>,
    /// The digest of each different answer that was stored, and its longest TTL. A hash table
    /// would stall the generator each time that it grew.
    stored: BTreeMap<u64, u32>,
    digester: Digester,
}

impl Player {
    fn new(handfuls: Receiver<Vec<Exchange>>, origin: u64, speed: f64, namespace: u32) -> Self {
        let handfuls = Some(handfuls);
        let (ahead, playing, vacant, stored, digester) = Default::default();
        Self {
            handfuls,
            ahead,
            origin,
            speed,
            due: 0,
            namespace,
            playing,
            vacant,
            stored,
            digester,
        }
    }
}

impl Script for Player {
    fn next_op(&mut self) -> Option<Op> {
        while self.ahead.is_empty() {
            self.ahead = self.handfuls.as_ref()?.recv().ok()?.into();
        }
        let exchange = self.ahead.pop_front()?;
        let since_origin = exchange.time.unwrap_or(0).saturating_sub(self.origin);
        self.due = self.due.max((since_origin as f64 / self.speed) as u64);
        let number = self.vacant.pop().unwrap_or(self.playing.len());
        match self.playing.get_mut(number) {
            Some(place) => *place = exchange,
            None => self.playing.push(exchange),
        }
        Some(Op { action: Action::Resolve, number: number as u64, due: self.due })
    }

    fn entry(&mut self, number: u64) -> Entry<'_> {
        self.playing[number as usize].entry(self.namespace)
    }

    fn key_of(&self, number: u64) -> u64 {
        hash_of(self.playing[number as usize].entry(0).key)
    }

    fn storing(&mut self, number: u64) {
        let Entry { key, response } = self.playing[number as usize].entry(0);
        if let Some(digest) = self.digester.digest(&key, response) {
            let longest_ttl = self.stored.entry(digest.hash).or_default();
            *longest_ttl = digest.longest_ttl.max(*longest_ttl);
        }
    }

    /// A name's answer changes over a capture, so any that was stored for the key is right.
    fn judge(&mut self, number: u64, hit: Hit<'_>) -> Option<bool> {
        let digest = self.digester.digest(&self.playing[number as usize].entry(0).key, hit.value);
        Some(digest.is_some_and(|digest| {
            self.stored.get(&digest.hash).is_some_and(|&ttl| hit.stale || digest.longest_ttl <= ttl)
        }))
    }

    fn retire(&mut self, number: u64) {
        self.vacant.push(number as usize);
    }

    /// Otherwise the reader would wait for this player, and the other players for the reader.
    fn stop(&mut self) {
        self.handfuls = None;
    }
}
