//! Starts each target on loopback, at its best settings for the workload.

mod certificate;
mod fronts;
mod peers;
mod pith;
mod slabs;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pith_server::allocator::Allocator;
use socket2::{Domain, Socket, Type};

pub use self::fronts::{FrontSetup, Layout};
pub(super) use self::pith::Joiner;
use super::{Protocol, Server, Target};
use crate::dialect::Form;
use crate::process::{self, Process, Scratch};
use crate::traffic::Answers;

const START_TIME: Duration = Duration::from_secs(20);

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
    /// How many threads the generator will have.
    pub threads: usize,
    pub allocator: Option<Allocator>,
    /// pithd's flag of that name, if not its default.
    pub busy_poll: Option<Duration>,
    /// Where the server keeps its snapshot. One that is there already is loaded.
    pub snapshots: Option<Arc<Scratch>>,
    /// Serve over TLS, which the floor and pith's Redis listener cannot.
    pub tls: bool,
    pub unix_socket: bool,
    /// How many pithd to start.
    pub nodes: usize,
    /// Prepare one more pithd, for [`Event::Add`](super::Event::Add) to start.
    pub has_joiner: bool,
}

impl<'a> Setup<'a> {
    pub fn new(answers: &'a Answers) -> Self {
        Self {
            answers,
            form: Form::Native,
            memory: None,
            frugal: false,
            shards: 1,
            threads: 1,
            allocator: None,
            busy_poll: None,
            snapshots: None,
            tls: false,
            unix_socket: false,
            nodes: 1,
            has_joiner: false,
        }
    }

    /// Unless one is given, a limit under which no target evicts any of the answers.
    fn limit(&self) -> u64 {
        let room = self.answers.len() as f64 * (1.5 * self.answers.mean_len() + 250.0);
        self.memory.unwrap_or((room as u64).max(1 << 30))
    }
}

/// Where a server's processes run.
#[derive(Clone)]
struct Place {
    directory: Arc<Scratch>,
    /// `None` if they share the generator's.
    cpus: Option<&'static [usize]>,
}

impl Server {
    /// Starts children, and pins them and the calling thread apart if there are CPUs enough. pith and
    /// the floor are this same program, so it must hand their subcommands to [`crate::main`].
    pub fn start(target: Target, setup: &Setup<'_>) -> Result<Self> {
        let nodes = setup.nodes + usize::from(setup.has_joiner);
        let place = Place::new(setup.snapshots.clone(), nodes * setup.shards, setup.threads)?;
        if setup.tls {
            certificate::write(place.path())?;
        }
        let mut server = place.server(target, Protocol::Cache(setup.form), setup.threads);
        match target {
            Target::Pith => pith::start_nodes(&mut server, setup, &place),
            Target::Floor => pith::start_floor(&mut server, setup.answers, &place),
            _ => peers::start(&mut server, target, setup, &place),
        }
        .with_context(|| format!("cannot start {target}"))?;
        Ok(server)
    }
}

impl Place {
    fn new(directory: Option<Arc<Scratch>>, cores: usize, threads: usize) -> Result<Self> {
        // Redis loads any dump that it finds, so every server gets an empty directory.
        let directory = directory.map_or_else(|| Scratch::new().map(Arc::new), Ok)?;
        Ok(Self { directory, cpus: process::set_cpus_apart(cores, threads)? })
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    /// A server that has yet to be given its processes.
    fn server(&self, target: Target, protocol: Protocol, threads: usize) -> Server {
        let (has_own_cores, _directory) = (self.cpus.is_some(), Some(Arc::clone(&self.directory)));
        Server { has_own_cores, _directory, ..Server::new(target, protocol, threads) }
    }

    /// Starts a program that says nothing when it is ready, and tries `reach` until that succeeds.
    fn start_and_reach<T>(
        &self,
        command: &mut Command,
        reach: impl Fn() -> Result<T>,
    ) -> Result<(Process, T)> {
        let command = command.current_dir(self.path()).stdout(Stdio::null());
        let (mut process, deadline) =
            (Process::spawn(command, self.cpus)?, Instant::now() + START_TIME);
        loop {
            process.ensure_running()?;
            match reach() {
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
                reached => return Ok((process, reached?)),
            }
        }
    }
}

fn installed(target: Target) -> Result<Command> {
    let program = target.program().context("it is not a program of its own")?;
    let path =
        process::find_program(program).with_context(|| format!("{program} is not on the PATH"))?;
    Ok(Command::new(path))
}

/// A loopback address for a program that cannot choose its own port. None is given twice.
pub fn free_address() -> Result<SocketAddr> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    // Below the ports that the kernel hands out, so that no other socket takes it meanwhile.
    std::iter::repeat_with(|| rand::random_range(10_000..32_000))
        .take(1000)
        .filter(|&port| GIVEN.lock().is_ok_and(|mut given| given.insert(port)))
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find(|address| is_free(*address, Type::STREAM) && is_free(*address, Type::DGRAM))
        .context("no port on loopback is free")
}

/// It only binds. A child that another thread is starting may hold the socket a little longer, and
/// one that listened would then keep the server out.
fn is_free(address: SocketAddr, kind: Type) -> bool {
    let bind = |socket: Socket| {
        socket.set_reuse_address(kind == Type::STREAM)?;
        socket.bind(&address.into())
    };
    Socket::new(Domain::IPV4, kind, None).and_then(bind).is_ok()
}
