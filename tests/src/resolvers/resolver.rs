//! Any of four validating resolvers, each of which forwards everything to a test's own nsd.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hickory_proto::op::Message;
use tempfile::TempDir;

use super::loopback::{answers, ask, free_address};
use super::nsd::Nsd;
use super::unbound::Unbound;
use crate::{Daemon, Finished, run, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bind,
    Knot,
    Recursor,
    Unbound,
}

/// It is killed when this is dropped.
pub struct Resolver {
    pub daemon: Daemon,
    kind: Kind,
    address: SocketAddr,
    directory: TempDir,
}

/// What a resolver's configuration is made from.
struct Setup<'a> {
    nsd: &'a Nsd,
    address: SocketAddr,
    directory: &'a Path,
    lines: &'a str,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Bind, Self::Knot, Self::Recursor, Self::Unbound];

    /// The shipped `--on-purge` script for it. The script needs [`Resolver::control_variable`].
    pub fn on_purge(self) -> PathBuf {
        let script = match self {
            Self::Bind => "bind",
            Self::Knot => "knot-resolver",
            Self::Recursor => "pdns-recursor",
            Self::Unbound => "unbound",
        };
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/on-purge").join(script)
    }

    /// The lines that make it pass an asker's subnet on. BIND and Knot Resolver cannot.
    pub fn subnet_config(self) -> &'static str {
        match self {
            Self::Bind | Self::Knot => "",
            Self::Recursor => {
                "use-incoming-edns-subnet=yes
                edns-subnet-allow-list=plain.test
                ecs-scope-zero-address=127.0.0.1"
            }
            Self::Unbound => {
                "module-config: \"subnetcache validator iterator\"
                send-client-subnet: 127.0.0.1"
            }
        }
    }
}

impl Resolver {
    pub fn start(kind: Kind, nsd: &Nsd) -> Self {
        Self::with_config(kind, nsd, "")
    }

    /// `lines` go at the end of its configuration: under BIND's `options`, and Unbound's `server:`.
    pub fn with_config(kind: Kind, nsd: &Nsd, lines: &str) -> Self {
        let configure = match kind {
            Kind::Bind => bind,
            Kind::Knot => knot,
            Kind::Recursor => recursor,
            Kind::Unbound => {
                let lines = format!("module-config: \"validator iterator\"\n{lines}");
                return Unbound::with_config(nsd, &lines).into();
            }
        };
        let (directory, address) = (TempDir::new().unwrap(), free_address());
        let mut command = configure(&Setup { nsd, address, directory: directory.path(), lines });
        let daemon = Daemon::spawn(command.current_dir(&directory).stdout(Stdio::null()));
        wait_until("the resolver answers", || answers(address, "ready.plain.test"));
        Self { daemon, kind, address, directory }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn ask(&self, qname: &str, qtype: u16) -> Message {
        ask(self.address, qname, qtype)
    }

    /// The name and value of the variable that leads its script to its control socket.
    pub fn control_variable(&self) -> (&'static str, String) {
        let directory = self.directory.path().display();
        match self.kind {
            Kind::Bind => ("RNDC", format!("rndc -c {directory}/rndc.conf")),
            Kind::Knot => ("KRESD_CONTROL", format!("{directory}/control")),
            Kind::Recursor => ("REC_CONTROL", format!("rec_control --config-dir={directory}")),
            Kind::Unbound => {
                ("UNBOUND_CONTROL", format!("unbound-control -c {directory}/unbound.conf"))
            }
        }
    }

    /// Runs its `--on-purge` script, as with `["zone", "plain.test."]`.
    pub fn flush(&self, args: &[&str]) -> Finished {
        run(Command::new(self.kind.on_purge()).envs([self.control_variable()]).args(args))
    }
}

impl From<Unbound> for Resolver {
    fn from(unbound: Unbound) -> Self {
        let (daemon, address, directory) = unbound.into_parts();
        Self { daemon, kind: Kind::Unbound, address, directory }
    }
}

impl Setup<'_> {
    fn write(&self, file: &str, text: &str) {
        let lines: String = text.lines().map(|line| format!("{}\n", line.trim_start())).collect();
        fs::write(self.directory.join(file), lines).unwrap();
    }

    /// Each trust anchor's zone, then its key tag, algorithm, digest type and digest.
    fn anchors(&self) -> impl Iterator<Item = [&str; 5]> {
        self.nsd.trust_anchors().lines().map(|line| {
            let words: Vec<_> = line.split_whitespace().collect();
            let &[zone, .., tag, algorithm, kind, digest] = &words[..] else { panic!("{line}") };
            [zone, tag, algorithm, kind, digest]
        })
    }
}

fn bind(setup: &Setup<'_>) -> Command {
    let anchor = |[zone, tag, algorithm, kind, digest]: [&str; 5]| {
        format!("{zone:?} static-ds {tag} {algorithm} {kind} {digest:?};")
    };
    let anchors: String = setup.anchors().map(anchor).collect();
    let key = format!("key control {{ algorithm hmac-sha256; secret \"{}=\"; }};", "A".repeat(43));
    let [port, control, nsd] =
        [setup.address, free_address(), setup.nsd.address()].map(|at| at.port());
    let lines = setup.lines;
    setup.write("hints", ". 300 NS ns.invalid.\nns.invalid. 300 A 127.0.0.1");
    setup.write(
        "named.conf",
        &format!(
            "{key}
            controls {{ inet 127.0.0.1 port {control} allow {{ 127.0.0.1; }} keys {{ control; }}; }};
            trust-anchors {{ {anchors} }};
            zone \".\" {{ type hint; file \"hints\"; }};
            options {{
                listen-on port {port} {{ 127.0.0.1; }};
                listen-on-v6 {{ none; }};
                allow-recursion {{ 127.0.0.0/8; }};
                port {nsd};
                forward only;
                forwarders {{ 127.0.0.1 port {nsd}; }};
                query-source address 127.0.0.1;
                dnssec-validation yes;
                trust-anchor-telemetry no;
                pid-file none;
                session-keyfile none;
                {lines}
            }};"
        ),
    );
    let defaults =
        format!("default-key control; default-server 127.0.0.1; default-port {control};");
    setup.write("rndc.conf", &format!("{key}\noptions {{ {defaults} }};"));
    let mut command = Command::new("named");
    command.args(["-4", "-g", "-n", "1", "-c"]).arg(setup.directory.join("named.conf"));
    command
}

fn knot(setup: &Setup<'_>) -> Command {
    let anchor = |[zone, data @ ..]: [&str; 5]| {
        format!("trust_anchors.add('{zone} DS {}')\n", data.join(" "))
    };
    let anchors: String = setup.anchors().map(anchor).collect();
    let (port, nsd, lines) = (setup.address.port(), setup.nsd.address().port(), setup.lines);
    let directory = setup.directory.display();
    fs::create_dir(setup.directory.join("control")).unwrap();
    setup.write(
        "kresd.conf",
        &format!(
            "log_target('stderr')
            net.listen('127.0.0.1', {port})
            net.listen('{directory}/control/1', nil, {{ kind = 'control' }})
            net.ipv6 = false
            net.outgoing_v4('127.0.0.1')
            for _, module in ipairs({{ 'priming', 'detect_time_skew', 'ta_signal_query' }}) do
                modules.unload(module)
            end
            modules.load('hints')
            hints.root({{ ['ns.invalid.'] = '127.0.0.1' }})
            trust_anchors.remove('.')
            {anchors}
            cache.open(10 * MB, 'lmdb://{directory}')
            {lines}
            policy.add(policy.all(policy.FORWARD('127.0.0.1@{nsd}')))"
        ),
    );
    let mut command = Command::new("kresd");
    command.args(["--noninteractive", "--config", "kresd.conf"]).arg(setup.directory);
    command
}

fn recursor(setup: &Setup<'_>) -> Command {
    let anchor = |[zone, data @ ..]: [&str; 5]| format!("addTA('{zone}', '{}')\n", data.join(" "));
    let anchors: String = setup.anchors().map(anchor).collect();
    setup.write("anchors.lua", &format!("clearTA('.')\n{anchors}"));
    let (address, nsd, lines) = (setup.address, setup.nsd.address(), setup.lines);
    let directory = setup.directory.display();
    setup.write(
        "recursor.conf",
        &format!(
            "local-address={address}
            socket-dir={directory}
            lua-config-file={directory}/anchors.lua
            forward-zones-recurse=.={nsd}
            query-local-address=127.0.0.1
            hint-file=no
            security-poll-suffix=
            disable-syslog=yes
            write-pid=no
            threads=1
            {lines}"
        ),
    );
    let mut command = Command::new("pdns_recursor");
    command.arg(format!("--config-dir={directory}"));
    command
}
