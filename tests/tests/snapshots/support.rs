use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use pith_protocol::dns::rtype;
use pith_protocol::{Generation, GetOptions, Key, Purge, Reply, Request, message_file};
use pith_tests::messages::{first_record, name, numbered};
use pith_tests::raw::{Raw, encode};
use pith_tests::{Daemon, run, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;

pub const TTL: u32 = 3600;

/// A directory for one snapshot.
pub struct Disk(TempDir);

impl Disk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a snapshot of that many numbered answers.
    pub fn holding(count: u32) -> Self {
        let disk = Self::new();
        let mut server = disk.start(&[]);
        server.fill(0..count);
        server.stop();
        disk
    }

    /// The snapshot, or a file beside it.
    pub fn path(&self, suffix: &str) -> PathBuf {
        self.0.path().join(format!("cache{suffix}"))
    }

    pub fn read(&self) -> Vec<u8> {
        fs::read(self.path("")).unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Daemon::pithd_command(args);
        command.arg("--snapshot").arg(self.path(""));
        command
    }

    /// Returns while the load may still be running.
    pub fn open(&self, args: &[&str]) -> Server {
        Server::start(&mut self.command(args))
    }

    pub fn start(&self, args: &[&str]) -> Server {
        self.open(args).loaded()
    }

    /// The one line with which `pithd` refuses to start.
    pub fn refusal(&self) -> String {
        let finished = run(&mut self.command(&[]));
        assert_eq!((finished.code, finished.stderr.lines().count()), (Some(1), 1), "{finished:?}");
        finished.stderr
    }
}

pub struct Server {
    pub daemon: Daemon,
    pub raw: Raw,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let daemon = Daemon::start(command);
        Self { raw: Raw::connect(daemon.address(), 0), daemon }
    }

    pub fn loaded(mut self) -> Self {
        wait_until("the load ends", || self.stat("snapshot_loading") == 0);
        self
    }

    pub fn stat(&mut self, name: &str) -> u64 {
        let Reply::Stats(stats) = self.raw.ask(&Request::Stats) else { panic!("no stats") };
        stats.totals()[name]
    }

    pub fn put(&mut self, key: Key<'_>, message: &[u8]) {
        let put = Request::Put { key, generation: Generation::ANY, message };
        assert_eq!(self.raw.ask(&put), Reply::Done);
    }

    /// Stores numbered answers.
    pub fn fill(&mut self, numbers: Range<u32>) {
        for batch in numbers.collect::<Vec<_>>().chunks(1000) {
            let puts = batch.iter().map(|&number| {
                let (name, message) = numbered(number, TTL);
                let key = Key::new(name.as_name(), rtype::A);
                encode(&Request::Put { key, generation: Generation::ANY, message: &message }, 0)
            });
            self.raw.send(&puts.collect::<Vec<_>>().concat());
            batch.iter().for_each(|_| assert_eq!(self.raw.receive().1, Reply::Done));
        }
    }

    /// The answer, and whether it is stale.
    pub fn get(&mut self, key: Key<'_>) -> Option<(Vec<u8>, bool)> {
        let options = GetOptions { allow_stale: true, want_lease: false };
        match self.raw.ask(&Request::Get { key, options }) {
            Reply::Lookup(lookup) => Some((lookup.answer?.to_vec(), lookup.stale)),
            other => panic!("{other:?}"),
        }
    }

    /// The TTL and the address of a numbered answer.
    pub fn get_numbered(&mut self, number: u32) -> Option<(u32, Vec<u8>)> {
        let found = self.get(Key::new(numbered(number, 0).0.as_name(), rtype::A));
        found.map(|(answer, _)| first_record(&answer))
    }

    /// The addresses of all fresh answers, as numbers.
    pub fn numbers(&mut self) -> BTreeSet<u32> {
        let (mut numbers, mut next) = (BTreeSet::new(), Some(0));
        while let Some(cursor) = next {
            let reply = self.raw.ask(&Request::Export { namespace: 0, cursor });
            let Reply::Entries { cursor, messages } = reply else { panic!("{reply:?}") };
            let addresses =
                message_file::messages(messages).map(|wire| *wire.last_chunk().unwrap());
            numbers.extend(addresses.map(u32::from_be_bytes));
            next = Some(cursor).filter(|&cursor| cursor != 0);
        }
        numbers
    }

    pub fn purge(&mut self, zone: &str) {
        let reply = self.raw.ask(&Request::Purge(Purge::Zone(name(zone).as_name())));
        assert!(matches!(reply, Reply::Purged(_)), "{reply:?}");
    }

    pub fn save(&mut self) {
        assert_eq!(self.raw.ask(&Request::Snapshot), Reply::Done);
    }

    pub fn stop(mut self) {
        assert!(self.daemon.stop(Signal::TERM).success());
    }

    pub fn kill(mut self) {
        self.daemon.stop(Signal::KILL);
    }
}
