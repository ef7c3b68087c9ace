//! An authoritative server for zones that are made and signed when it starts.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use hickory_proto::rr::RData;
use pith_protocol::dns::rtype;
use rustix::process::Signal;
use tempfile::TempDir;

use super::loopback::{answers, ask, free_address};
use super::tailor;
use crate::{Daemon, run, wait_until};

pub(super) const ZONES: [&str; 4] = [".", "plain.test.", "signed.test.", "bogus.test."];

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
    /// Stands before it, if it is [`tailored`](Self::tailored).
    front: Option<SocketAddr>,
    anchors: String,
    /// Each zone that is signed, and its key's file.
    keys: [(&'static str, String); 2],
    serial: u32,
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
            config += &format!("zone:\nname: {zone:?}\nzonefile: \"{zone}zone\"\n");
        }
        fs::write(path.join("nsd.conf"), config).unwrap();

        let new_key = |zone| {
            ldns(path, "ldns-keygen", &["-k", "-a", "ECDSAP256SHA256", zone]).trim().to_owned()
        };
        let keys = ["signed.test.", "bogus.test."].map(|zone| (zone, new_key(zone)));
        let anchor = |key: &str| fs::read_to_string(path.join(format!("{key}.ds"))).unwrap();
        let anchors = anchor(&keys[0].1) + &anchor(&new_key("bogus.test."));

        let mut nsd =
            Self { daemon: None, address, front: None, anchors, keys, serial: 0, directory };
        nsd.write_zones(records);
        nsd.resume();
        nsd
    }

    /// Adds names under `cdn.plain.test` whose A records depend on the client's subnet. The address
    /// is the first three bytes of the subnet within the answer's scope, and then that scope.
    ///
    /// | First label | Scope |
    /// |---|---|
    /// | `global` | 0 |
    /// | `wide` | 16 |
    /// | `changing` | All of the subnet, but the address is random |
    /// | Any other | All of the subnet |
    pub fn tailored(mut self) -> Self {
        self.front = Some(tailor::start(self.address));
        self
    }

    /// Replaces the lines that [`with_records`](Self::with_records) added, without a pause.
    pub fn change_records(&mut self, records: &str) {
        self.write_zones(records);
        run(self.command("nsd-control").arg("reload")).success();
        let is_current = |zone: &&str| {
            let reply = ask(self.address, zone, rtype::SOA);
            matches!(&reply.answers[0].data, RData::SOA(soa) if soa.serial == self.serial)
        };
        wait_until("nsd has the new zones", || ZONES.iter().all(is_current));
    }

    pub fn address(&self) -> SocketAddr {
        self.front.unwrap_or(self.address)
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

    fn write_zones(&mut self, records: &str) {
        self.serial += 1;
        let path = self.directory.path();
        // The name server has no address, so a resolver can only ask the one in its configuration.
        let apex = format!(
            "$TTL 300\n@ SOA ns.invalid. admin.invalid. {} 3600 600 86400 300\n@ NS ns.invalid.\n",
            self.serial
        );
        for zone in ZONES {
            let body = match zone {
                "." => ZONES[1..].iter().map(|child| format!("{child} NS ns.invalid.\n")).collect(),
                _ => format!("{RECORDS}{records}\n"),
            };
            fs::write(path.join(format!("{zone}zone")), format!("$ORIGIN {zone}\n{apex}{body}"))
                .unwrap();
        }
        for (zone, key) in &self.keys {
            let file = format!("{zone}zone");
            ldns(path, "ldns-signzone", &["-f", &file, &file, key]);
        }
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

fn ldns(directory: &Path, program: &str, args: &[&str]) -> String {
    run(Command::new(program).args(args).current_dir(directory)).success()
}
