//! The flags of `pith-proxy`.

use std::net::{IpAddr, SocketAddr};
use std::thread::available_parallelism;
use std::time::Duration;

use clap::{Parser, value_parser};
use ipnet::IpNet;
use pith_client::{Config, Security};
use pith_daemon::Logging;
use pith_daemon::process::{Cpus, parse_cpus};
use pith_protocol::Subnet;

const DNS_PORT: u16 = 53;
const MAX_TIME: Duration = Duration::from_secs(60);

/// A DNS sidecar that gives any resolver the shared pith cache tier.
#[derive(Parser, Debug)]
#[command(name = "pith-proxy", version)]
pub struct Options {
    /// Where to serve DNS, over UDP and TCP
    #[arg(long, required = true, value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    pub listen: Vec<SocketAddr>,

    /// The resolvers to ask on a miss. The next one takes over when one fails
    #[arg(long, required = true, value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    pub upstream: Vec<SocketAddr>,

    /// The nodes of the tier, as addresses or DNS names
    #[arg(long, default_value = pith_protocol::DEFAULT_ADDRESS, value_name = "ADDR", value_delimiter = ',')]
    server: Vec<String>,

    /// Only proxies whose upstreams give the same answers may share a namespace
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub namespace: u32,

    /// Networks to answer, besides loopback and private ones
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = parse_network)]
    pub allow: Vec<IpNet>,

    /// Tell upstream this many bits of an IPv4 and an IPv6 asker's address, such as 24,56
    #[arg(long, value_name = "BITS,BITS", value_parser = parse_prefixes)]
    pub add_subnet: Option<Prefixes>,

    /// The longest that a query waits for a node of the tier
    #[arg(long, default_value = "100ms", value_name = "TIME", value_parser = parse_time)]
    deadline: Duration,

    /// How long upstream may take before a stale answer is given
    #[arg(long, default_value = "1800ms", value_name = "TIME", value_parser = parse_time)]
    stale_after: Duration,

    /// How long upstream may take at all. Past 4s, another proxy may ask the same question too
    #[arg(long, default_value = "3600ms", value_name = "TIME", value_parser = parse_time)]
    pub upstream_timeout: Duration,

    /// How many worker threads [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Pin the threads to these CPUs, such as 0-3,8 [default: not pinned]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus)]
    pub cpus: Option<Cpus>,

    /// Past this many queries waiting for an answer, misses get SERVFAIL at once
    #[arg(long, default_value_t = 4096, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_pending: u32,

    /// TCP connections past this are closed at once
    #[arg(long, default_value_t = 1024, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// Where to serve /metrics, /health and /ready over HTTP
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<String>,

    #[command(flatten, next_help_heading = "Access to the tier")]
    security: Security,

    #[command(flatten)]
    pub logging: Logging,
}

/// How much of an asker's address goes upstream.
#[derive(Clone, Copy, Debug)]
pub struct Prefixes {
    v4: u8,
    v6: u8,
}

impl Options {
    pub fn client_config(&self) -> Result<Config, pith_client::Error> {
        let mut config = Config::new(&self.server);
        (config.deadline, config.stale_after) = (self.deadline, self.stale_after);
        config.secured(&self.security)
    }

    pub fn thread_count(&self) -> usize {
        let listed = self.cpus.as_ref().map(|cpus| cpus.0.len());
        let chosen = self.threads.map(usize::from).or(listed);
        chosen.unwrap_or_else(|| available_parallelism().map_or(1, usize::from))
    }
}

impl Prefixes {
    pub fn of(self, asker: IpAddr) -> Subnet {
        Subnet::new(asker, if asker.is_ipv4() { self.v4 } else { self.v6 })
    }
}

/// A name is not accepted, since looking it up might need this very proxy.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let bare = || text.trim_matches(['[', ']']).parse().map(|ip| SocketAddr::new(ip, DNS_PORT));
    text.parse().or_else(|_| bare()).or(Err("give an IP address, such as 10.0.0.1:53 or [::1]:53"))
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let single = || text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(|_| single()).or(Err("give an address, or a network such as 192.0.2.0/24"))
}

fn parse_prefixes(text: &str) -> Result<Prefixes, &'static str> {
    match text.split_once(',').map(|(v4, v6)| (v4.trim().parse(), v6.trim().parse())) {
        Some((Ok(v4 @ ..=32), Ok(v6 @ ..=128))) => Ok(Prefixes { v4, v6 }),
        _ => Err("give up to 32 bits for IPv4 and up to 128 for IPv6, such as 24,56"),
    }
}

fn parse_time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text).map_err(|error| error.to_string())? {
        time if time.is_zero() || time > MAX_TIME => Err("it must be over 0 and at most 1m".into()),
        time => Ok(time),
    }
}
