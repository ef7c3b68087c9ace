//! Starts Redis, Valkey and memcached.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, ensure};
use pith_settings::parse::Socket;

use super::{Place, Setup, certificate, free_address, installed, slabs};
use crate::dialect::Form;
use crate::driver::Endpoint;
use crate::target::{Control, Server, Target};

const MAX_CONNECTIONS: &str = "10000";
/// In the server's working directory.
const SOCKET: &str = "socket";

pub(super) fn start(
    server: &mut Server,
    target: Target,
    setup: &Setup<'_>,
    place: &Place,
) -> Result<()> {
    let (mut command, address) = (installed(target)?, free_address()?);
    match target {
        Target::Memcached => configure_memcached(&mut command, address, setup),
        _ => configure_redis(&mut command, address, setup),
    }
    let mut endpoint = Endpoint::plain(match setup.unix_socket {
        true => Socket::Unix(place.path().join(SOCKET)),
        false => Socket::Ip(address),
    });
    if setup.tls {
        endpoint = certificate::trusting(place.path(), endpoint)?;
    }
    let (process, mut control) =
        place.start_and_reach(&mut command, || Control::connect(target, &endpoint))?;
    let pid = control.status()?.counters.get("pid").copied();
    ensure!(pid == Some(process.id().into()), "another process has taken {address}");
    server.processes.push(process);
    server.controls.push(control);
    server.endpoints.push(endpoint);
    Ok(())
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
    if setup.unix_socket {
        command.args(["--unixsocket", SOCKET]);
    }
    command.args(["--repl-diskless-sync-delay", "0"]);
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
    if setup.unix_socket {
        command.args(["-s", SOCKET]);
    } else {
        command.args([
            "-l",
            &address.ip().to_string(),
            "-p",
            &address.port().to_string(),
            "-U",
            "0",
        ]);
    }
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
