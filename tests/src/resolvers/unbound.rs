//! A validating resolver whose only upstream is a test's own nsd.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use hickory_proto::op::Message;
use tempfile::TempDir;

use super::loopback::{answers, ask, free_address};
use super::nsd::{Nsd, ZONES};
use crate::{Daemon, run, wait_until};

/// It is killed when this is dropped.
pub struct Unbound {
    pub daemon: Daemon,
    address: SocketAddr,
    directory: TempDir,
}

impl Unbound {
    /// With no shared cache.
    pub fn start(nsd: &Nsd) -> Self {
        Self::with_config(nsd, "module-config: \"validator iterator\"")
    }

    /// `redis` is a socket address or the path of a Unix socket. `lines` go under `cachedb:`.
    pub fn with_cachedb(nsd: &Nsd, redis: &str, lines: &str) -> Self {
        let server = match redis.parse::<SocketAddr>() {
            Ok(tcp) => {
                format!("redis-server-host: {}\nredis-server-port: {}", tcp.ip(), tcp.port())
            }
            Err(_) => format!("redis-server-path: {redis:?}"),
        };
        // The default timeout of 100 ms is too short for a debug build on a busy machine.
        let config = format!(
            "module-config: \"validator cachedb iterator\"
            cachedb:
                backend: \"redis\"
                redis-timeout: 10000
                {server}
                {lines}"
        );
        Self::with_config(nsd, &config)
    }

    /// `lines` go at the end of `server:`, and may open other sections.
    pub fn with_config(nsd: &Nsd, lines: &str) -> Self {
        let (directory, address) = (TempDir::new().unwrap(), free_address());
        let (path, upstream) = (directory.path(), at_port(nsd.address()));
        let stubs =
            ZONES.map(|zone| format!("stub-zone:\nname: {zone:?}\nstub-addr: {upstream}\n"));
        let config = format!(
            "{stubs}
            remote-control:
                control-enable: yes
                control-interface: {control:?}
            server:
                interface: {interface}
                outgoing-interface: 127.0.0.1
                do-ip6: no
                do-not-query-localhost: no
                username: \"\"
                chroot: \"\"
                pidfile: \"\"
                directory: {path:?}
                use-syslog: no
                local-zone: \"test.\" nodefault
                trust-anchor-file: \"anchors\"
                trust-anchor-signaling: no
                discard-timeout: 0
                {lines}\n",
            stubs = stubs.concat(),
            control = path.join("control"),
            interface = at_port(address),
        );
        fs::write(path.join("anchors"), nsd.trust_anchors()).unwrap();
        fs::write(path.join("unbound.conf"), config).unwrap();
        let daemon = Daemon::spawn(command("unbound", &directory).arg("-d"));
        wait_until("Unbound answers", || answers(address, "localhost"));
        Self { daemon, address, directory }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn ask(&self, qname: &str, qtype: u16) -> Message {
        ask(self.address, qname, qtype)
    }

    /// Runs `unbound-control`, and returns what it prints.
    pub fn control(&self, args: &[&str]) -> String {
        run(command("unbound-control", &self.directory).args(args)).success()
    }

    pub fn config_file(&self) -> PathBuf {
        self.directory.path().join("unbound.conf")
    }

    pub(super) fn into_parts(self) -> (Daemon, SocketAddr, TempDir) {
        (self.daemon, self.address, self.directory)
    }

    /// One of its statistics, such as `total.num.queries`.
    pub fn stat(&self, name: &str) -> u64 {
        let stats = self.control(&["stats_noreset"]);
        let figure = |line: &str| line.strip_prefix(name)?.strip_prefix('=')?.parse().ok();
        stats.lines().find_map(figure).unwrap_or_else(|| panic!("no figure {name} in {stats}"))
    }
}

fn command(program: &str, directory: &TempDir) -> Command {
    let mut command = Command::new(program);
    command.arg("-c").arg(directory.path().join("unbound.conf"));
    command
}

fn at_port(address: SocketAddr) -> String {
    format!("{}@{}", address.ip(), address.port())
}
