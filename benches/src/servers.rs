//! Starts the servers that are measured over sockets, all on one CPU that the caller does not use.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pith_loadgen::process::{Process, set_cpus_apart};
use pith_loadgen::target::room_for;
use pith_loadgen::traffic::Answers;
use pith_server::allocator::Allocator;

const ANY_PORT: &str = "127.0.0.1:0";
const START_TIME: Duration = Duration::from_secs(10);

/// The two sides of [`Server::saving`], and the file that each writes.
pub const SAVING: [&str; 2] = ["pithd", "Redis"];
pub const FILES: [&str; 2] = ["snapshot", "dump.rdb"];

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
}

impl Server {
    pub fn pithd(answers: &Answers) -> Result<Self> {
        let memory = room_for(answers).to_string();
        Self::own(&mut this_program("pithd")?, &["--shards", "1", "--memory", &memory])
    }

    pub fn proxy(tier: &Self, upstream: SocketAddr) -> Result<Self> {
        let (tier, upstream) = (tier.address.to_string(), upstream.to_string());
        // The allocator that the installed program has.
        let mut command = this_program("proxy")?;
        command.env(Allocator::VARIABLE, "system");
        Self::own(&mut command, &["--server", &tier, "--upstream", &upstream, "--deadline", "5s"])
    }

    /// `redis-server` or `valkey-server`, with nothing saved and nothing tracked.
    pub fn redis(program: &str) -> Result<Self> {
        let (mut command, address) = (Command::new(program), free_address()?);
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        command.args(["--latency-tracking", "no", "--slowlog-log-slower-than", "-1"]);
        // It would load a dump.rdb that it found.
        let directory = tempfile::tempdir()?;
        Self::peer(command.current_dir(&directory), address)
    }

    /// A server with room for `answers`, which saves to `directory` when it is told to.
    pub fn saving(side: usize, directory: &Path, answers: &Answers) -> Result<Self> {
        let memory = ((answers.mean_len() + 64.0) * answers.len() as f64) as usize + (64 << 20);
        let (address, mut command) = (free_address()?, Command::new("redis-server"));
        if side == 0 {
            command = this_program("pithd")?;
            command.args(["--listen", &address.to_string(), "--shards", "1"]);
            command.args(["--memory", &memory.to_string(), "--snapshot", FILES[0]]);
        } else {
            command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
            command.args([
                "--save",
                "",
                "--rdbcompression",
                "no",
                "--repl-diskless-sync-delay",
                "0",
            ]);
        }
        Self::peer(command.current_dir(directory), address)
    }

    /// Starts a program that will listen on `address`, and waits until it does.
    pub fn peer(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let mut process = Process::spawn(command.stdout(Stdio::null()), set_cpus_apart(1)?)?;
        let started = Instant::now();
        while TcpStream::connect(address).is_err() {
            process.ensure_running()?;
            ensure!(started.elapsed() < START_TIME, "{command:?} does not listen");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { process, address })
    }

    fn own(command: &mut Command, flags: &[&str]) -> Result<Self> {
        command.args(["--listen", ANY_PORT]).args(flags).stdout(Stdio::piped());
        let mut process = Process::spawn(command, set_cpus_apart(1)?)?;
        let line = process.first_line()?;
        let address = line.split(['=', ' ', '\n']).find_map(|word| word.parse().ok());
        Ok(Self {
            process,
            address: address.with_context(|| format!("a server printed {line:?}"))?,
        })
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind(ANY_PORT)?.local_addr()?)
}

/// With no environment, so that the settings of a real daemon cannot reach it.
fn this_program(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env_clear().arg(subcommand);
    Ok(command)
}
