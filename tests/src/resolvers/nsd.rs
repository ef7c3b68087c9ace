//! An authoritative server for zones that are made and signed when it starts.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{answers, free_address};
use crate::{Daemon, run, wait_until};

pub(super) const ZONES: [&str; 4] = [".", "plain.test.", "signed.test.", "bogus.test."];

/// The name server has no address, so a resolver can only ever ask the one in its configuration.
const APEX: &str = "$TTL 300
@ SOA ns.invalid. admin.invalid. 1 3600 600 86400 300
@ NS ns.invalid.
";

const RECORDS: &str = "www A 192.0.2.1
www AAAA 2001:db8::1
alias CNAME www
short 1 A 192.0.2.2
*.wild A 192.0.2.3
";

/// Serves the root and three zones. Each of the three has `www` (A and AAAA), `alias` (a CNAME to
/// it), `short` (A, with TTL 1) and `*.wild` (A). All other TTLs are 300.
///
/// - `plain.test` is unsigned.
/// - `signed.test` validates under [`trust_anchors`](Self::trust_anchors).
/// - `bogus.test` is signed with another key than its anchor.
pub struct Nsd {
    daemon: Option<Daemon>,
    address: SocketAddr,
    anchors: String,
    directory: TempDir,
}

impl Nsd {
    pub fn start() -> Self {
        Self::with_records("")
    }

    /// Adds lines to each of the three zones. Their owners are relative names.
    pub fn with_records(records: &str) -> Self {
        let (directory, address) = (TempDir::new().unwrap(), free_address());
        let path = directory.path();
        let mut config = format!(
            "server:
                ip-address: {ip}@{port}
                username: \"\"
                chroot: \"\"
                pidfile: \"\"
                database: \"\"
                zonesdir: {path:?}
                xfrdir: {path:?}
                xfrdfile: \"\"
                zonelistfile: \"zone.list\"
                minimal-responses: yes
                rrl-ratelimit: 0
            remote-control:
                control-enable: yes
                control-interface: {control:?}\n",
            ip = address.ip(),
            port = address.port(),
            control = path.join("control"),
        );
        for zone in ZONES {
            let body = match zone {
                "." => ZONES[1..].iter().map(|child| format!("{child} NS ns.invalid.\n")).collect(),
                _ => format!("{RECORDS}{records}\n"),
            };
            fs::write(path.join(format!("{zone}zone")), format!("$ORIGIN {zone}\n{APEX}{body}"))
                .unwrap();
            config += &format!("zone:\nname: {zone:?}\nzonefile: \"{zone}zone\"\n");
        }
        fs::write(path.join("nsd.conf"), config).unwrap();

        let anchors = sign(path, "signed.test.") + &sign(path, "bogus.test.");
        let unsigned = format!("$ORIGIN bogus.test.\n{APEX}{RECORDS}{records}\n");
        fs::write(path.join("bogus.test.zone"), unsigned).unwrap();
        sign(path, "bogus.test.");

        let mut nsd = Self { daemon: None, address, anchors, directory };
        nsd.resume();
        nsd
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// DS records, one on each line.
    pub fn trust_anchors(&self) -> &str {
        &self.anchors
    }

    /// How many queries it has had since it last started, counting those that saw it start.
    pub fn queries(&self) -> u64 {
        let stats = run(self.command("nsd-control").arg("stats_noreset")).success();
        stats.lines().find_map(|line| line.strip_prefix("num.queries=")?.parse().ok()).unwrap()
    }

    pub fn stop(&mut self) {
        // Killing it would leave its child processes serving.
        if let Some(mut daemon) = self.daemon.take() {
            daemon.stop(Signal::TERM);
            wait_until("nsd is silent", || !answers(self.address, "www.plain.test"));
        }
    }

    /// Starts it again, with the same address and keys.
    pub fn resume(&mut self) {
        self.daemon = Some(Daemon::spawn(self.command("nsd").arg("-d")));
        wait_until("nsd answers", || answers(self.address, "www.plain.test"));
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.directory.path().join("nsd.conf"));
        command
    }
}

impl Drop for Nsd {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Signs a zone's file in place with a new key, and returns the key's DS record.
fn sign(directory: &Path, zone: &str) -> String {
    let ldns = |program: &str, args: &[&str]| {
        run(Command::new(program).args(args).current_dir(directory)).success()
    };
    let key = ldns("ldns-keygen", &["-k", "-a", "ECDSAP256SHA256", zone]);
    let (key, file) = (key.trim(), format!("{zone}zone"));
    ldns("ldns-signzone", &["-f", &file, &file, key]);
    fs::read_to_string(directory.join(format!("{key}.ds"))).unwrap()
}
