//! Named `pithd` processes with snapshots, and clients that count what they resolve.

use std::convert::Infallible;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pith_client::{Client, Config};
use pith_protocol::Key;
use pith_protocol::dns::{NameBuf, rtype};
use pith_tests::messages::{answer, first_record, name};
use pith_tests::{Daemon, Finished, binary, run, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// Its threads keep the clients' connections running while a test blocks.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Even a busy machine does not miss it.
const DEADLINE: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub nodes: Vec<Daemon>,
    pub directory: TempDir,
}

impl Cluster {
    pub fn new(count: usize) -> Self {
        let mut cluster = Self { nodes: Vec::new(), directory: TempDir::new().unwrap() };
        (0..count).for_each(|_| cluster.add());
        cluster
    }

    pub fn add(&mut self) {
        self.nodes.push(self.start(self.nodes.len(), "127.0.0.1:0"));
    }

    /// Saves a node's snapshot and ends it.
    pub fn stop(&mut self, index: usize) {
        assert!(self.nodes[index].stop(Signal::TERM).success());
    }

    pub fn kill(&mut self, index: usize) {
        self.nodes[index].stop(Signal::KILL);
    }

    /// Starts a node that has ended again, from its snapshot if it has one, at a new address.
    pub fn move_on(&mut self, index: usize) {
        self.nodes[index] = self.start(index, "127.0.0.1:0");
    }

    /// Returns once the node has really stopped.
    pub fn freeze(&self, index: usize) {
        self.nodes[index].freeze();
    }

    pub fn thaw(&self, index: usize) {
        self.nodes[index].signal(Signal::CONT);
    }

    pub fn servers(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address().into()).collect()
    }

    pub fn client(&self, copies: usize) -> Client {
        connect(&self.servers(), |config| config.copies = copies)
    }

    /// Gives a running client the nodes' present addresses, and waits until it uses them all.
    pub fn tell(&self, client: &Client) {
        RUNTIME.block_on(client.set_servers(&self.servers())).unwrap();
        wait_until("every node is in use", || client.nodes().iter().all(|&(_, is_up)| is_up));
    }

    pub fn pith(&self, args: &[&str]) -> Finished {
        run(Command::new(binary("pith")).args(["--server", &self.servers().join(",")]).args(args))
    }

    pub fn stat(&self, name: &str) -> u64 {
        self.nodes.iter().map(|node| node.stat(name)).sum()
    }

    fn start(&self, index: usize, address: &str) -> Daemon {
        let name = format!("node-{index}");
        let snapshot = self.directory.path().join(&name).display().to_string();
        let node =
            Daemon::pithd(&["--node-name", &name, "--listen", address, "--snapshot", &snapshot]);
        wait_until("the snapshot is loaded", || node.stat("snapshot_loading") == 0);
        node
    }
}

pub fn connect(servers: &[String], adjust: impl FnOnce(&mut Config)) -> Client {
    let mut config = Config::new(servers);
    config.deadline = DEADLINE;
    adjust(&mut config);
    RUNTIME.block_on(Client::connect(config)).unwrap()
}

pub fn names(count: u32, zone: &str) -> Vec<NameBuf> {
    (0..count).map(|number| name(&format!("n{number}.{zone}"))).collect()
}

/// What one pass over some names came to.
pub struct Pass {
    /// How many of them went to the resolver.
    pub resolved: u32,
    /// How many were answered with another address than the resolver gives now.
    pub outdated: u32,
}

/// Asks for each name, with a resolver whose every address ends in `version`.
pub fn pass(client: &Client, names: &[NameBuf], version: u8) -> Pass {
    let (resolved, address) = (AtomicU32::new(0), [192, 0, 2, version]);
    let ask = async |name: &NameBuf| {
        let key = Key::new(name.as_name(), rtype::A);
        let resolver = |_| {
            resolved.fetch_add(1, Relaxed);
            std::future::ready(Ok::<_, Infallible>(answer(&key, 3600, &address)))
        };
        first_record(&client.get_or_resolve(&key, resolver).await.unwrap().message).1 != address
    };
    let mut outdated = 0;
    for some in names.chunks(100) {
        let answers = RUNTIME.block_on(futures_util::future::join_all(some.iter().map(&ask)));
        outdated += answers.into_iter().map(u32::from).sum::<u32>();
    }
    RUNTIME.block_on(client.flush());
    Pass { resolved: resolved.into_inner(), outdated }
}
