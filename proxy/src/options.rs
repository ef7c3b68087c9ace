//! The flags of `pith-proxy`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use clap::{Args, Parser};
use ipnet::IpNet;
use pith_client::{Client, Config, Security};
use pith_daemon::process::{Cpus, parse_cpus};
use pith_daemon::{Logging, Secrets};
use pith_protocol::Subnet;
use pith_protocol::dns::NameBuf;
use pith_settings::parse::{self, Invalid, Socket};

const DNS_PORT: u16 = 53;
const REDIS_PORT: u16 = 6379;
const METRICS_PORT: u16 = 9485;
/// Where dnstap collectors usually listen.
const DNSTAP_PORT: u16 = 6000;

/// A DNS sidecar that gives any resolver the shared pith cache tier.
#[derive(Parser, Debug)]
#[command(name = "pith-proxy", version)]
pub struct Options {
    /// Where to serve DNS, over UDP and TCP [required unless --redis-listen]
    #[arg(long, required_unless_present = "redis_listen", value_name = "ADDR", value_delimiter = ',', value_parser = parse::listen(DNS_PORT))]
    pub listen: Vec<SocketAddr>,

    /// The resolvers to ask on a miss, in order of preference [required with --listen]
    #[arg(long, required_unless_present = "redis_listen", value_name = "ADDR", value_delimiter = ',', value_parser = parse::peer(DNS_PORT))]
    pub upstream: Vec<SocketAddr>,

    /// The nodes of the tier, as addresses, DNS names or paths of Unix sockets
    #[arg(long, default_value = pith_protocol::DEFAULT_ADDRESS, value_name = "ADDR|PATH", value_delimiter = ',')]
    pub server: Vec<String>,

    /// On how many nodes each answer is stored, 1 or 2
    #[arg(long, default_value = "1", value_name = "N", value_parser = parse::count_in(1..=2_usize))]
    copies: usize,

    /// Memory for popular answers in the sidecar itself, or 0 for none
    #[arg(long, default_value = "64MiB", value_name = "SIZE", value_parser = parse::size)]
    pub near_cache: ByteSize,

    /// Only sidecars whose upstreams give the same answers may share a namespace
    #[arg(long, default_value = "0", value_name = "N", value_parser = parse_namespace)]
    pub namespace: u32,

    /// Zones that are never cached
    #[arg(long, value_name = "ZONE", value_delimiter = ',', value_parser = parse::zone)]
    pub bypass: Vec<NameBuf>,

    /// Run for each purge, as PROGRAM name|zone NAME or PROGRAM all, to flush the resolver's own cache
    #[arg(long, value_name = "PROGRAM")]
    pub on_purge: Option<PathBuf>,

    /// Write queries and replies as dnstap, to a file, a Unix socket or a TCP address. A path needs a /
    #[arg(long, value_name = "PATH|ADDR", value_parser = parse_dnstap)]
    pub dnstap: Option<Socket>,

    /// Where to serve /metrics, /health and /ready over HTTP
    #[arg(long, value_name = "ADDR", value_parser = parse::listen(METRICS_PORT))]
    pub metrics_listen: Option<SocketAddr>,

    /// Test the settings and the files that they name, and exit without serving
    #[arg(long)]
    pub check: bool,

    /// Networks to answer, besides loopback and private ones
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = parse::network, help_heading = ASKERS)]
    pub allow: Vec<IpNet>,

    /// Askers in the network use this namespace. The narrowest network counts
    #[arg(long, value_name = "NETWORK=NAMESPACE", value_delimiter = ',', value_parser = parse_view, help_heading = ASKERS)]
    pub view: Vec<View>,

    /// Forwarders that put the asker's address first, in a PROXY protocol version 2 header
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = parse::network, help_heading = ASKERS)]
    pub proxy_protocol_from: Vec<IpNet>,

    /// Tell upstream each asker's address in such a header. Answers are then shared only within a --view
    #[arg(long, help_heading = ASKERS)]
    pub upstream_proxy_protocol: bool,

    /// Tell upstream up to this many bits of an IPv4 and an IPv6 asker's address, such as 24,56
    #[arg(long, value_name = "BITS,BITS", value_parser = parse_prefixes, help_heading = ASKERS)]
    pub add_subnet: Option<Prefixes>,

    /// Send no asker's subnet upstream, so that all subnets share one answer
    #[arg(long, conflicts_with = "add_subnet", help_heading = ASKERS)]
    pub strip_subnet: bool,

    /// The longest that a query waits for a node of the tier [default: 100ms, or 50ms with --redis-listen]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = LIMITS)]
    deadline: Option<Duration>,

    /// How long upstream may take before a stale answer is given
    #[arg(long, default_value = "1800ms", value_name = "TIME", value_parser = parse_time, help_heading = LIMITS)]
    pub stale_after: Duration,

    /// How long upstream may take at all
    #[arg(long, default_value = "3600ms", value_name = "TIME", value_parser = parse_time, help_heading = LIMITS)]
    pub upstream_timeout: Duration,

    /// Past this many questions being resolved, the zone with the most loses its oldest
    #[arg(long, default_value = "4096", value_name = "N", value_parser = parse::count_in(1..=u32::MAX), help_heading = LIMITS)]
    pub max_pending: u32,

    /// TCP connections past this are closed at once
    #[arg(long, default_value = "1024", value_name = "N", value_parser = parse::count_in(1..=u32::MAX), help_heading = LIMITS)]
    pub max_connections: u32,

    /// Never let the kernel carry several datagrams as one packet, which a capture on this host shows
    /// as one. It costs CPU
    #[arg(long, help_heading = LIMITS)]
    pub no_udp_offload: bool,

    /// How many worker threads [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = parse::count_in(1..=1024_usize), help_heading = LIMITS)]
    threads: Option<usize>,

    /// Pin the threads to these CPUs, such as 0-3,8 [default: not pinned]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus, help_heading = LIMITS)]
    pub cpus: Option<Cpus>,

    #[command(flatten)]
    pub redis: RedisOptions,

    #[command(flatten, next_help_heading = "Access to the tier")]
    security: Security,

    #[command(flatten)]
    pub logging: Logging,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Redis clients")]
pub struct RedisOptions {
    /// Where to serve Redis clients, such as Unbound's cachedb: an address, or a Unix socket's path
    #[arg(long, value_name = "ADDR|PATH", value_parser = parse::socket(REDIS_PORT))]
    pub redis_listen: Option<Socket>,

    /// One password that Redis clients must present, or two on two lines. It travels in clear, so
    /// do not reuse the token. SIGHUP reads it again
    #[arg(long, value_name = "FILE", requires = "redis_listen")]
    redis_password_file: Option<PathBuf>,

    /// Serve Redis clients beyond loopback without a password. Whoever can connect can change any answer
    #[arg(long, requires = "redis_listen")]
    trusted_network: bool,
}

const ASKERS: &str = "Askers";
const LIMITS: &str = "Limits";

/// How much of an asker's address goes upstream.
#[derive(Clone, Copy, Debug)]
pub struct Prefixes {
    v4: u8,
    v6: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct View {
    pub network: IpNet,
    pub namespace: u32,
}

impl Options {
    pub fn client_config(&self) -> Result<Config, pith_client::Error> {
        let mut config = Config::new(&self.server);
        (config.deadline, config.copies) = (self.deadline(), self.copies);
        Client::check(&config)?;
        config.secured(&self.security)
    }

    /// With Redis clients, the default leaves time for a second node before Unbound gives up.
    pub fn deadline(&self) -> Duration {
        let default = if self.redis.redis_listen.is_some() { 50 } else { 100 };
        self.deadline.unwrap_or(Duration::from_millis(default))
    }

    pub fn thread_count(&self) -> usize {
        let chosen = self.threads.or(self.cpus.as_ref().map(|cpus| cpus.0.len()));
        chosen.unwrap_or_else(|| available_parallelism().map_or(1, usize::from))
    }
}

impl RedisOptions {
    /// Refuses a listener without one that other machines can reach.
    pub fn read_passwords(&self) -> anyhow::Result<Secrets> {
        let passwords = Secrets::read(self.redis_password_file.as_deref())?;
        if !self.trusted_network {
            passwords.guard(self.redis_listen.as_ref(), "--redis-password-file")?;
        }
        Ok(passwords)
    }
}

impl Prefixes {
    pub fn cut(self, subnet: Subnet) -> Subnet {
        subnet.truncate(if subnet.max_prefix() == 32 { self.v4 } else { self.v6 })
    }
}

fn parse_prefixes(text: &str) -> Result<Prefixes, &'static str> {
    match text.split_once(',').map(|(v4, v6)| (v4.trim().parse(), v6.trim().parse())) {
        Some((Ok(v4 @ ..=32), Ok(v6 @ ..=128))) => Ok(Prefixes { v4, v6 }),
        _ => Err("give up to 32 bits for IPv4 and up to 128 for IPv6, such as 24,56"),
    }
}

fn parse_view(text: &str) -> anyhow::Result<View> {
    let Some((network, namespace)) = text.split_once('=') else {
        anyhow::bail!("give a network and the number of its namespace, such as 10.1.0.0/16=1");
    };
    Ok(View { network: parse::network(network)?, namespace: parse_namespace(namespace)? })
}

fn parse_namespace(text: &str) -> Result<u32, Invalid> {
    parse::count_in(0..=u32::MAX)(text)
}

fn parse_dnstap(text: &str) -> anyhow::Result<Socket> {
    let hint = |error| match text.trim().ends_with(".sock") {
        true => anyhow!("{error}"),
        false => anyhow!("{error}. A file's path needs a /, as in ./queries.dnstap"),
    };
    parse::socket(DNSTAP_PORT)(text).map_err(hint)
}

fn parse_time(text: &str) -> anyhow::Result<Duration> {
    let time = parse::timeout(text)?;
    ensure!(
        time <= Duration::from_secs(60),
        "it must be at most 1m. A bare number is seconds, so write milliseconds as in 100ms"
    );
    Ok(time)
}
