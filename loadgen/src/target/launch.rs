//! Starts each target on loopback, at its best settings for the workload.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pith_server::allocator::Allocator;

use super::{Server, Target, certificate, slabs};
use crate::dialect::Form;
use crate::driver::Endpoint;
use crate::process::{self, Process};
use crate::traffic::Answers;

pub(super) const ANY_PORT: &str = "127.0.0.1:0";
const START_TIME: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: &str = "10000";

#[derive(Clone)]
pub struct Setup<'a> {
    /// What will be stored, for the peers' settings to be fitted to.
    pub answers: &'a Answers,
    pub form: Form,
    /// A limit that is meant to be reached. Without one there is room for every answer.
    pub memory: Option<u64>,
    /// Choose the peers' settings for least memory, where those for speed would differ.
    pub frugal: bool,
    pub shards: usize,
    pub allocator: Option<Allocator>,
    /// Give pithd a snapshot file.
    pub snapshots: bool,
    /// Serve over TLS, which the floor and pith's Redis listener cannot.
    pub tls: bool,
    /// More flags for pithd.
    pub flags: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn new(answers: &'a Answers) -> Self {
        let (form, flags) = (Form::Native, Vec::new());
        Self {
            answers,
            form,
            memory: None,
            frugal: false,
            shards: 1,
            allocator: None,
            snapshots: false,
            tls: false,
            flags,
        }
    }

    fn limit(&self) -> u64 {
        self.memory.unwrap_or_else(|| room_for(self.answers))
    }
}

/// A memory limit under which no target evicts any of `answers`.
pub fn room_for(answers: &Answers) -> u64 {
    ((answers.len() as f64 * (1.5 * answers.mean_len() + 250.0)) as u64).max(1 << 30)
}

impl Server {
    /// Starts a child, and pins it and the calling thread apart if there are CPUs enough. pith and
    /// the floor are this same program, so it must hand their subcommands to [`crate::main`].
    pub fn start(target: Target, setup: &Setup<'_>) -> Result<Self> {
        let cpus = process::set_cpus_apart(setup.shards)?;
        // Redis loads any dump that it finds, so it too needs an empty directory.
        let has_files =
            setup.snapshots || setup.tls || matches!(target, Target::Redis | Target::Valkey);
        let directory = has_files.then(tempfile::tempdir).transpose()?;
        let path = directory.as_ref().map_or(Path::new("/"), |directory| directory.path());
        if setup.tls {
            certificate::write(path)?;
        }
        let started = match target.program() {
            Some(program) => start_peer(target, program, setup, path, cpus),
            None => start_own(target, setup, path, cpus),
        };
        let server = started.with_context(|| format!("cannot start {target}"))?;
        Ok(Self { form: setup.form, has_own_core: cpus.is_some(), _directory: directory, ..server })
    }
}

fn start_own(
    target: Target,
    setup: &Setup<'_>,
    directory: &Path,
    cpus: Option<&[usize]>,
) -> Result<Server> {
    let mut command = Command::new(std::env::current_exe()?);
    // The settings of a real pithd, such as its snapshot file, must not reach this one.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PITH_"))
    {
        command.env_remove(name);
    }
    let is_unbound = target == Target::Pith && setup.form == Form::Unbound;
    if target == Target::Floor {
        command.args(["floor", &setup.answers.mean_len().round().to_string()]);
    } else {
        command.args(["pithd", "--listen", ANY_PORT, "--shards", &setup.shards.to_string()]);
        command.args(["--memory", &setup.limit().to_string()]).args(&setup.flags);
        command.envs(setup.allocator.map(|allocator| (Allocator::VARIABLE, allocator.to_string())));
        if is_unbound {
            command.args(["--redis-listen", ANY_PORT]);
        }
        if setup.tls {
            command.arg("--tls-cert").arg(directory.join(certificate::CHAIN));
            command.arg("--tls-key").arg(directory.join(certificate::KEY));
        }
        if setup.snapshots {
            command.arg("--snapshot").arg(directory.join("snapshot"));
        }
    }
    let mut process = Process::spawn(command.stdout(Stdio::piped()), cpus)?;
    let line = process.first_line()?;
    let address = |prefix| {
        let word = line.split_whitespace().find_map(|word| word.strip_prefix(prefix));
        word.and_then(|word| word.parse::<SocketAddr>().ok())
            .with_context(|| format!("it printed {line:?}"))
    };
    let endpoint = Endpoint::native(address("native=")?);
    let mut server = Server::new(target, secured(endpoint, setup, directory)?)?;
    if is_unbound {
        server.endpoint = Endpoint::plain(address("redis=")?);
    }
    Ok(Server { process: Some(process), ..server })
}

fn start_peer(
    target: Target,
    program: &str,
    setup: &Setup<'_>,
    directory: &Path,
    cpus: Option<&[usize]>,
) -> Result<Server> {
    let path =
        process::find_on_path(program).with_context(|| format!("{program} is not on the PATH"))?;
    let address = TcpListener::bind(ANY_PORT)?.local_addr()?;
    let mut command = Command::new(std::path::absolute(path)?);
    match target {
        Target::Memcached => configure_memcached(&mut command, address, setup),
        _ => configure_redis(&mut command, address, setup),
    }
    let mut process = Process::spawn(command.current_dir(directory).stdout(Stdio::null()), cpus)?;
    let deadline = Instant::now() + START_TIME;
    let endpoint = secured(Endpoint::plain(address), setup, directory)?;
    let mut server = loop {
        process.ensure_running()?;
        match Server::new(target, endpoint.clone()) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            other => break other?,
        }
    };
    ensure!(
        server.counter("pid")? == u64::from(process.id()),
        "another process has taken {address}"
    );
    Ok(Server { process: Some(process), ..server })
}

fn secured(endpoint: Endpoint, setup: &Setup<'_>, directory: &Path) -> Result<Endpoint> {
    if setup.tls { certificate::trusting(directory, endpoint) } else { Ok(endpoint) }
}

fn configure_redis(command: &mut Command, address: SocketAddr, setup: &Setup<'_>) {
    let port = address.port().to_string();
    command.args([
        "--bind",
        &address.ip().to_string(),
        "--port",
        if setup.tls { "0" } else { &port },
    ]);
    if setup.tls {
        command.args(["--tls-port", &port, "--tls-auth-clients", "no"]);
        command.args(["--tls-cert-file", certificate::CHAIN, "--tls-key-file", certificate::KEY]);
    }
    command.args(["--save", "", "--appendonly", "no", "--rdbcompression", "no"]);
    command.args(["--tcp-backlog", MAX_CONNECTIONS]);
    command.args(["--latency-tracking", "no", "--slowlog-log-slower-than", "-1"]);
    command.args([
        "--maxclients",
        MAX_CONNECTIONS,
        "--logfile",
        "/dev/stderr",
        "--loglevel",
        "warning",
    ]);
    if setup.shards > 1 {
        command.args(["--io-threads", &setup.shards.to_string()]);
    }
    if let Some(memory) = setup.memory {
        command.args(["--maxmemory", &memory.to_string(), "--maxmemory-policy", "allkeys-lru"]);
    }
}

fn configure_memcached(command: &mut Command, address: SocketAddr, setup: &Setup<'_>) {
    command.args(["-l", &address.ip().to_string(), "-p", &address.port().to_string(), "-U", "0"]);
    command.args(["-t", &setup.shards.to_string(), "-m", &(setup.limit() >> 20).to_string()]);
    command.args(["-C", "-R", "1000", "-c", MAX_CONNECTIONS, "-b", MAX_CONNECTIONS]);
    // It refuses to run as root unless told to. Another user would cancel its death signal.
    if nix::unistd::geteuid().is_root() {
        command.args(["-u", "root"]);
    }
    // The keys that are written to force eviction have a namespace.
    let slack = if setup.memory.is_some() && setup.form == Form::Native { 2 } else { 0 };
    let mut options = format!("slab_sizes={}", slabs::sizes(setup.answers, setup.form, slack));
    // These two take memory before the first entry arrives, which would hide it from the measure.
    if !setup.frugal {
        let entries = setup.memory.map_or(setup.answers.len(), |memory| memory as usize / 128);
        options += &format!(",hashpower={}", (entries.max(1).ilog2() + 1).clamp(16, 32));
        let huge_pages = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        if huge_pages.is_ok_and(|mode| !mode.contains("[never]")) && setup.limit() >= 64 << 20 {
            command.arg("-L");
        }
    }
    if setup.tls {
        command.arg("-Z");
        options += &format!(",ssl_chain_cert={},ssl_key={}", certificate::CHAIN, certificate::KEY);
    }
    command.args(["-o", &options]);
}
