//! Starts the servers that take DNS queries. Each has one thread, and asks only the given upstream.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pith_settings::parse::Socket;

use super::pith::{self, Ready};
use super::{Place, Setup, free_address, installed, peers};
use crate::driver::Endpoint;
use crate::process::Process;
use crate::target::{ANY_PORT, Protocol, Server, Target, slow_link};
use crate::traffic::Answers;

/// The round trip to a tier that is on other machines.
const DISTANCE: Duration = Duration::from_millis(1);
const FLEET: u64 = 8;
/// What dnsdist takes for each entry, besides its response.
const DNSDIST_OVERHEAD: f64 = 207.0;

pub struct FrontSetup<'a> {
    pub answers: &'a Answers,
    pub upstream: SocketAddr,
    pub layout: Layout,
    pub over_tcp: bool,
    /// pithd's flag of that name, if not its default.
    pub busy_poll: Option<Duration>,
    /// How many threads the generator will have.
    pub threads: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// One server with room for every answer.
    Alone,
    /// The same, with a millisecond between pith's sidecar and its node.
    FarTier,
    /// Eight servers with this many bytes in all. pith gives half to its near caches.
    Fleet(u64),
    /// Unbound with no cache of its own, and a millisecond to the target as its `cachedb`.
    Cachedb,
}

/// What one DNS server is told.
struct Front {
    address: SocketAddr,
    upstream: SocketAddr,
    memory: u64,
}

impl Server {
    /// As [`start`](Self::start), for a server that is asked real DNS. All its processes share a CPU.
    pub fn start_front(target: Target, setup: &FrontSetup<'_>) -> Result<Self> {
        let place = Place::new(None, 1, setup.threads)?;
        let mut server = place.server(target, Protocol::Dns, setup.threads);
        start(&mut server, setup, &place).with_context(|| format!("cannot start {target}"))?;
        server.endpoints.iter_mut().for_each(|endpoint| endpoint.is_udp = !setup.over_tcp);
        Ok(server)
    }
}

fn start(server: &mut Server, setup: &FrontSetup<'_>, place: &Place) -> Result<()> {
    let &FrontSetup { answers, upstream, layout, busy_poll, .. } = setup;
    let (count, fleet_memory) = match layout {
        Layout::Fleet(memory) => (FLEET, Some(memory)),
        _ => (1, None),
    };
    let store =
        Setup { memory: fleet_memory.map(|memory| memory / 2), busy_poll, ..Setup::new(answers) };
    match server.target {
        Target::Floor => return pith::start_floor(server, answers, place),
        Target::Pith => pith::start_nodes(server, &store, place)?,
        Target::Redis | Target::Valkey => peers::start(server, server.target, &store, place)?,
        _ => {}
    }
    let mut tier = server.endpoints.pop().map(|endpoint| endpoint.socket_address()).transpose()?;
    if matches!(layout, Layout::FarTier | Layout::Cachedb) {
        tier = tier.map(|tier| slow_link::to(tier, DISTANCE)).transpose()?;
    }
    // Ample for the peers that reserve memory by this figure, such as dnsdist for its buckets.
    let ample = ((2 * answers.len()) as f64 * (answers.mean_len() + DNSDIST_OVERHEAD)) as u64;
    let memory = fleet_memory.map_or(ample.max(64 << 20), |memory| memory / FLEET);
    for _ in 0..count {
        let front = Front { address: free_address()?, upstream, memory };
        let process = match (server.target, tier) {
            (target, Some(mut cachedb)) if layout == Layout::Cachedb => {
                if target == Target::Pith {
                    let mut command = pith::sidecar(cachedb)?;
                    let ready =
                        Ready::await_from(command.args(["--redis-listen", ANY_PORT]), place)?;
                    cachedb = ready.address("redis")?;
                    server.processes.push(ready.process);
                }
                Front { memory: 0, ..front }.start_unbound(Some(cachedb), place)?
            }
            (Target::Pith, Some(tier)) => {
                front.start_sidecar(tier, fleet_memory.is_some(), place)?
            }
            (Target::Dnsdist, _) => front.start_dnsdist(answers, place)?,
            (Target::Knot, _) => front.start_knot(place)?,
            (Target::Unbound, _) => front.start_unbound(None, place)?,
            _ => bail!("it does not answer DNS queries"),
        };
        server.processes.push(process);
        server.endpoints.push(Endpoint::plain(Socket::Ip(front.address)));
    }
    Ok(())
}

impl Front {
    fn start_sidecar(&self, tier: SocketAddr, is_limited: bool, place: &Place) -> Result<Process> {
        let mut command = pith::sidecar(tier)?;
        command.args(["--listen", &self.address.to_string()]);
        command.args(["--upstream", &self.upstream.to_string()]);
        if is_limited {
            command.args(["--near-cache", &(self.memory / 2).to_string()]);
        }
        Ok(Ready::await_from(&mut command, place)?.process)
    }

    fn start_dnsdist(&self, answers: &Answers, place: &Place) -> Result<Process> {
        let Self { address, upstream, memory } = self;
        let entries = (*memory as f64 / (answers.mean_len() + DNSDIST_OVERHEAD)) as u64;
        let config = format!(
            "setSecurityPollSuffix('')
            setLocal('{address}', {{maxInFlight=64}})
            setMaxTCPClientThreads(1)
            setUDPMultipleMessagesVectorSize(64)
            setRingBuffersSize(16, 1)
            newServer({{address='{upstream}', maxInFlight=64}}):setUp()
            getPool(''):setCache(newPacketCache({entries}, {{numberOfShards=1}}))"
        );
        let mut command = installed(Target::Dnsdist)?;
        self.start_with(command.args(["--supervised", "--disable-syslog", "-C"]), &config, place)
    }

    fn start_knot(&self, place: &Place) -> Result<Process> {
        let (port, upstream, memory) = (self.address.port(), self.upstream.port(), self.memory);
        let config = format!(
            "net.ipv6 = false
            net.listen('127.0.0.1', {port}, {{kind='dns'}})
            for _, module in ipairs({{'priming', 'detect_time_skew', 'detect_time_jump',
                                      'ta_signal_query', 'ta_sentinel'}}) do
                pcall(modules.unload, module)
            end
            trust_anchors.remove('.')
            cache.open({memory}, 'lmdb://.')
            policy.add(policy.all(policy.STUB('127.0.0.1@{upstream}')))"
        );
        let directory = place.path().join(port.to_string());
        std::fs::create_dir(&directory)?;
        self.start_with(installed(Target::Knot)?.arg(directory).args(["-n", "-c"]), &config, place)
    }

    fn start_unbound(&self, cachedb: Option<SocketAddr>, place: &Place) -> Result<Process> {
        let (port, upstream) = (self.address.port(), self.upstream.port());
        let (messages, records) = (self.memory / 2, self.memory / 2);
        let modules = if cachedb.is_some() { "cachedb iterator" } else { "iterator" };
        let mut config = format!(
            r#"server:
                interface: 127.0.0.1@{port}
                outgoing-interface: 127.0.0.1
                module-config: "{modules}"
                msg-cache-size: {messages}
                rrset-cache-size: {records}
                incoming-num-tcp: 1024
                local-zone: "test." nodefault
                local-zone: "invalid." nodefault
                local-zone: "onion." nodefault
                do-ip6: no
                do-not-query-localhost: no
                username: ""
                chroot: ""
                pidfile: ""
                directory: ""
                use-syslog: no
                verbosity: 0
            forward-zone:
                name: "."
                forward-addr: 127.0.0.1@{upstream}
            "#
        );
        if let Some(port) = cachedb.map(|cachedb| cachedb.port()) {
            config += &format!(
                r#"cachedb:
                    backend: "redis"
                    redis-server-host: 127.0.0.1
                    redis-server-port: {port}
                "#
            );
        }
        self.start_with(installed(Target::Unbound)?.args(["-d", "-c"]), &config, place)
    }

    /// Gives `command` a file with `config` as its last argument.
    fn start_with(&self, command: &mut Command, config: &str, place: &Place) -> Result<Process> {
        let path = place.path().join(format!("{}.conf", self.address.port()));
        std::fs::write(&path, config)?;
        let listens = || Ok(TcpStream::connect(self.address)?);
        Ok(place.start_and_reach(command.arg(path), listens)?.0)
    }
}
