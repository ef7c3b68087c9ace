//! A DNS load balancer with one backend.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::loopback::free_address;
use crate::{Daemon, run, wait_until};

/// It is killed when this is dropped.
pub struct Dnsdist {
    pub daemon: Daemon,
    address: SocketAddr,
    directory: TempDir,
}

impl Dnsdist {
    /// `settings` go into the backend's table, such as `useProxyProtocol = true`. `lines` are Lua,
    /// in which the backend is `backend`. It counts as up unless they call `backend:setAuto()`.
    pub fn start(backend: SocketAddr, settings: &str, lines: &str) -> Self {
        let (directory, address, console) =
            (TempDir::new().unwrap(), free_address(), free_address());
        let config = format!(
            "setSecurityPollSuffix('')
            setLocal('{address}')
            controlSocket('{console}')
            setKey('{key}=')
            backend = newServer({{ address = '{backend}', checkName = 'www.plain.test.', {settings} }})
            backend:setUp()
            {lines}\n",
            key = "A".repeat(43),
        );
        fs::write(directory.path().join("dnsdist.conf"), config).unwrap();
        let mut server = command(&directory);
        let daemon =
            Daemon::spawn(server.args(["--supervised", "--disable-syslog"]).stdout(Stdio::null()));
        // A query would reach the backend, whose queries a test may count.
        wait_until("dnsdist listens", || TcpStream::connect(address).is_ok());
        Self { daemon, address, directory }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs Lua on its console, and returns what that prints.
    pub fn control(&self, lua: &str) -> String {
        run(command(&self.directory).args(["--client", "--execute", lua])).success()
    }
}

fn command(directory: &TempDir) -> Command {
    let mut command = Command::new("dnsdist");
    command.arg("--config").arg(directory.path().join("dnsdist.conf"));
    command
}
