//! A tier of two nodes, and the entries to put in it.

use std::process::Command;
use std::time::{Duration, SystemTime};

use pith_client::{Client, Config};
use pith_protocol::Key;
use pith_protocol::dns::{Flags, Name, Section, rcode, rtype};
use pith_tests::messages::response;
use pith_tests::{Daemon, Finished, binary, run};

pub struct Tier {
    pub nodes: [Daemon; 2],
}

impl Tier {
    /// The nodes are named `a` and `b`.
    pub fn start(args: &[&str]) -> Self {
        let node = |name| {
            Daemon::pithd(&[&["--node-name", name, "--redis-listen", "127.0.0.1:0"], args].concat())
        };
        Self { nodes: ["a", "b"].map(node) }
    }

    pub fn servers(&self) -> [&str; 2] {
        self.nodes.each_ref().map(Daemon::address)
    }

    pub async fn client(&self, copies: usize) -> Client {
        let mut config = Config::new(self.servers());
        (config.deadline, config.copies) = (Duration::from_secs(30), copies);
        Client::connect(config).await.unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary("pith"));
        command.env("PITH_SERVER", self.servers().join(",")).env("PITH_TIMEOUT", "30s").args(args);
        command
    }

    pub fn pith(&self, args: &[&str]) -> Finished {
        run(&mut self.command(args))
    }
}

pub fn nxdomain(key: &Key<'_>) -> Vec<u8> {
    response(key, Flags::RESPONSE.with_rcode(rcode::NXDOMAIN), |builder| {
        let soa = [&[0; 18][..], &600_u32.to_be_bytes()].concat();
        builder.record(Section::Authority, Name::ROOT, rtype::SOA, 600, &soa);
    })
}

/// A value as Unbound stores it: a response, when it was stored, and when it expires.
pub fn unbound_value(response: &[u8], seconds_left: i64) -> Vec<u8> {
    let expires_at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds_left;
    [response, &(expires_at - 600).to_be_bytes(), &expires_at.to_be_bytes()].concat()
}
