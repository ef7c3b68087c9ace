//! Nodes that can be killed, frozen and restarted, and the clients and proxies that use them.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use pith_client::{Client, Config};
use pith_protocol::Key;
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, Finished, binary, run, wait_until};
use rustix::process::Signal;
use tokio::runtime::Runtime;

/// No test should wait this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Its threads keep the clients' connections running while a test blocks.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Tier {
    pub nodes: Vec<Daemon>,
}

impl Tier {
    pub fn new(count: usize) -> Self {
        let node = |_| Daemon::pithd(&["--listen", &free_address().to_string()]);
        Self { nodes: (0..count).map(node).collect() }
    }

    pub fn servers(&self) -> String {
        self.nodes.iter().map(Daemon::address).collect::<Vec<_>>().join(",")
    }

    pub fn client(&self) -> Client {
        self.client_with(|_| {})
    }

    pub fn client_with(&self, adjust: impl FnOnce(&mut Config)) -> Client {
        let mut config = Config::new(self.nodes.iter().map(Daemon::address));
        (config.deadline, config.stale_after) = (PATIENCE, PATIENCE);
        adjust(&mut config);
        RUNTIME.block_on(Client::connect(config)).unwrap()
    }

    /// With two threads and no limit on time that a test should meet, unless `args` says otherwise.
    pub fn proxy(&self, upstream: SocketAddr, args: &[&str]) -> Daemon {
        Daemon::start(proxy_command(&self.servers(), &upstream.to_string()).args(args))
    }

    pub fn pith(&self, args: &[&str]) -> Finished {
        run(Command::new(binary("pith")).args(["--server", &self.servers()]).args(args))
    }

    /// The sum of one figure over the nodes.
    pub fn stat(&self, name: &str) -> u64 {
        self.nodes.iter().map(|node| node.stat(name)).sum()
    }

    pub fn kill(&mut self, index: usize) {
        self.nodes[index].stop(Signal::KILL);
    }

    /// Returns once the node has really stopped.
    pub fn freeze(&self, index: usize) {
        self.nodes[index].signal(Signal::STOP);
        wait_until("the node is frozen", || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.nodes[index].id()));
            threads.unwrap().all(|thread| {
                let stat = std::fs::read_to_string(thread.unwrap().path().join("stat"));
                stat.unwrap().contains(") T ")
            })
        });
    }

    pub fn thaw(&self, index: usize) {
        self.nodes[index].signal(Signal::CONT);
    }

    pub fn restart(&mut self, index: usize) {
        self.nodes[index] = Daemon::pithd(&["--listen", self.nodes[index].address()]);
    }

    /// Waits for what has been queued to be stored.
    pub fn wait_for_puts(&self, count: u64) {
        wait_until("the answers are stored", || self.stat("puts") >= count);
    }

    /// Waits until the one entry has been stored, and has expired.
    pub fn wait_until_stale(&self, key: &Key<'_>) {
        self.wait_for_puts(1);
        let client = self.client();
        wait_until("it expires", || RUNTIME.block_on(client.get(key)).unwrap().is_none());
    }
}

pub fn proxy_command(servers: &str, upstreams: &str) -> Command {
    let mut command = Command::new(binary("pith-proxy"));
    command.envs([
        ("PITH_LISTEN", "127.0.0.1:0"),
        ("PITH_METRICS_LISTEN", "127.0.0.1:0"),
        ("PITH_SERVER", servers),
        ("PITH_UPSTREAM", upstreams),
        ("PITH_THREADS", "2"),
        ("PITH_DEADLINE", "30s"),
        ("PITH_STALE_AFTER", "30s"),
        ("PITH_UPSTREAM_TIMEOUT", "1m"),
    ]);
    command
}
