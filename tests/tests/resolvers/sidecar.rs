//! Starts `pith-proxy` for these tests.

use std::net::SocketAddr;
use std::process::Command;

use pith_tests::{Daemon, binary};

/// A sidecar of one node, with timeouts that a busy machine does not meet.
pub fn command(node: &Daemon) -> Command {
    let mut command = Command::new(binary("pith-proxy"));
    command.args(["--server", node.address(), "--threads", "1", "--deadline", "30s"]);
    command
}

pub fn before(resolver: SocketAddr, node: &Daemon) -> Command {
    let mut command = command(node);
    command.args(["--listen", "127.0.0.1:0", "--upstream-timeout", "30s"]);
    command.arg(format!("--upstream={resolver}"));
    command
}

pub fn address(sidecar: &Daemon) -> SocketAddr {
    sidecar.listener("dns").parse().unwrap()
}
