//! Starts `pithd`, `pith-proxy` and the floor, which are all built into this program.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use pith_protocol::route::NodeId;
use pith_server::allocator::Allocator;
use pith_settings::parse::Socket;

use super::{Place, Setup, certificate, free_address};
use crate::dialect::Form;
use crate::driver::Endpoint;
use crate::process::{Process, this_program};
use crate::target::{ANY_PORT, Control, Protocol, Server, Target};
use crate::traffic::Answers;

/// A node that is ready to be started.
pub(in crate::target) struct Joiner {
    pub address: SocketAddr,
    command: Command,
    place: Place,
}

impl Joiner {
    pub fn start(&mut self) -> Result<Process> {
        Process::spawn(self.command.stdout(Stdio::piped()), self.place.cpus)
    }
}

/// A child that has printed its `ready` line.
pub(super) struct Ready {
    pub process: Process,
    line: String,
}

impl Ready {
    pub fn await_from(command: &mut Command, place: &Place) -> Result<Self> {
        let command = command.current_dir(place.path()).stdout(Stdio::piped());
        let mut process = Process::spawn(command, place.cpus)?;
        Ok(Self { line: process.first_line()?, process })
    }

    /// Where it listens for `protocol`.
    pub fn address(&self, protocol: &str) -> Result<SocketAddr> {
        let pairs = self.line.split_whitespace().filter_map(|word| word.split_once('='));
        let mut addresses = pairs.filter(|pair| pair.0 == protocol).map(|pair| pair.1.parse());
        addresses.find_map(Result::ok).with_context(|| format!("it printed {:?}", self.line))
    }
}

pub(super) fn start_nodes(server: &mut Server, setup: &Setup<'_>, place: &Place) -> Result<()> {
    for number in 0..setup.nodes {
        let mut command = pithd(setup, number)?;
        let (any_port, is_native) = (Socket::Ip(ANY_PORT.parse()?), setup.form == Form::Native);
        let listener = match setup.unix_socket {
            true => Socket::Unix(place.path().join("socket")),
            false => any_port.clone(),
        };
        let native = if is_native { &listener } else { &any_port };
        command.args(["--listen", &native.to_string()]);
        if !is_native {
            command.args(["--redis-listen", &listener.to_string()]);
        }
        let ready = Ready::await_from(&mut command, &share(place, setup, number))?;
        let bound = |asked: &Socket, protocol| match asked {
            Socket::Ip(_) => ready.address(protocol).map(Socket::Ip),
            path => Ok(path.clone()),
        };
        let (greeting, node) = (Some(Vec::new()), Some(NodeId::of(&node_name(number))));
        let mut native = Endpoint { greeting, node, ..Endpoint::plain(bound(native, "native")?) };
        if setup.tls {
            native = certificate::trusting(place.path(), native)?;
        }
        server.controls.push(Control::connect(Target::Pith, &native)?);
        let load = if is_native { native } else { Endpoint::plain(bound(&listener, "redis")?) };
        server.endpoints.push(load);
        server.processes.push(ready.process);
    }
    if setup.has_joiner {
        let (address, mut command) = (free_address()?, pithd(setup, setup.nodes)?);
        command.args(["--listen", &address.to_string()]);
        server.joiner = Some(Joiner { address, command, place: share(place, setup, setup.nodes) });
    }
    Ok(())
}

pub(super) fn start_floor(server: &mut Server, answers: &Answers, place: &Place) -> Result<()> {
    let mut command = this_program("floor")?;
    command.arg(answers.mean_len().round().to_string());
    let ready = Ready::await_from(&mut command, place)?;
    server.endpoints.push(match server.protocol {
        Protocol::Cache(_) => Endpoint::native(ready.address("native")?),
        Protocol::Dns => Endpoint::plain(Socket::Ip(ready.address("dns")?)),
    });
    server.processes.push(ready.process);
    Ok(())
}

/// `pith-proxy` with one thread, on the node at `tier`.
pub(super) fn sidecar(tier: SocketAddr) -> Result<Command> {
    let mut command = this_program("proxy")?;
    // The allocator that the installed program has.
    command.env(Allocator::VARIABLE, Allocator::Mimalloc.to_string());
    command.args(["--threads", "1", "--server", &tier.to_string()]);
    // After a pause of the machine it would otherwise answer without its node, which is less work.
    command.args(["--deadline", "1s"]);
    Ok(command)
}

fn pithd(setup: &Setup<'_>, number: usize) -> Result<Command> {
    let mut command = this_program("pithd")?;
    command.args(["--node-name", &node_name(number), "--shards", &setup.shards.to_string()]);
    command.args(["--memory", &setup.limit().to_string()]);
    command.envs(setup.allocator.map(|allocator| (Allocator::VARIABLE, allocator.to_string())));
    if let Some(time) = setup.busy_poll {
        command.args(["--busy-poll", &format!("{}us", time.as_micros())]);
    }
    if setup.tls {
        command.args(["--tls-cert", certificate::CHAIN, "--tls-key", certificate::KEY]);
    }
    if setup.snapshots.is_some() {
        command.args(["--snapshot", "snapshot"]);
    }
    Ok(command)
}

fn node_name(number: usize) -> String {
    format!("node-{}", number + 1)
}

/// The part of the servers' CPUs that node `number` has to itself.
fn share(place: &Place, setup: &Setup<'_>, number: usize) -> Place {
    let cpus = place.cpus.map(|cpus| &cpus[number * setup.shards..][..setup.shards]);
    Place { cpus, ..place.clone() }
}
