//! The flags of `pithd`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Parser;
use pith_daemon::Logging;
use pith_daemon::process::{Cpus, parse_cpus};
use pith_settings::parse::{self, Socket};

use crate::allocator::Allocator;

const LONGEST_POLL: Duration = Duration::from_millis(10);

/// The server of pith, a shared cache tier for DNS resolvers.
#[derive(Parser, Debug)]
#[command(name = "pithd", version)]
pub struct Options {
    /// Where to serve the native protocol: HOST:PORT, or a Unix socket's path
    #[arg(long, default_value = pith_protocol::DEFAULT_ADDRESS, value_name = "ADDR|PATH", value_parser = parse::socket(7484))]
    pub listen: Socket,

    /// Where to serve Redis clients, such as Unbound's cachedb: HOST:PORT, or a Unix socket's path
    #[arg(long, value_name = "ADDR|PATH", value_parser = parse::socket(6379))]
    pub redis_listen: Option<Socket>,

    /// The name that clients route by, so that the node keeps its entries at a new address. Each
    /// node needs its own [default: the node is known by its address]
    #[arg(long, value_name = "NAME", value_parser = parse::node_name)]
    pub node_name: Option<String>,

    /// The limit for the whole process [default: 1GiB, or 80% of a smaller cgroup limit]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    pub memory: Option<ByteSize>,

    /// How many shards, each with a thread of its own [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = parse::count_in(1..=1024_u16))]
    pub shards: Option<u16>,

    /// The CPUs to pin the shards to, such as 0-3,8 [default: all that the process may use]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus)]
    pub cpus: Option<Cpus>,

    /// While requests follow each other within this time, a core waits for the next without
    /// sleeping. 0 turns that off [default: 150us on a CPU that nothing else uses, with no quota]
    #[arg(long, value_name = "TIME", value_parser = parse::duration_in(Duration::ZERO..=LONGEST_POLL))]
    pub busy_poll: Option<Duration>,

    /// The global allocator
    #[arg(long, value_enum, default_value_t)]
    pub allocator: Allocator,

    /// Every TTL is clamped to this
    #[arg(long, default_value = "1d", value_name = "TIME", value_parser = parse::whole_seconds)]
    pub max_ttl: Duration,

    /// How long an expired answer stays, while there is room, for callers that ask for it
    #[arg(long, default_value = "1d", value_name = "TIME", value_parser = parse::whole_seconds)]
    pub stale_for: Duration,

    /// Connections past this are turned away [default: up to 10000, in a 32nd of the memory]
    #[arg(long, value_name = "N", value_parser = parse::count_in(1..=u32::MAX))]
    pub max_connections: Option<u32>,

    /// A file with Unbound's secret-seed, if that is not the default, so that its entries are
    /// stored compactly
    #[arg(long, value_name = "FILE")]
    pub unbound_secret_file: Option<PathBuf>,

    /// Test the settings and the files that they name, and exit without serving
    #[arg(long)]
    pub check: bool,

    /// One token that native clients must present, or two on two lines. SIGHUP reads it again
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub token_file: Option<PathBuf>,

    /// One password that Redis clients must present, or two on two lines. Without --redis-tls it
    /// travels in clear, so do not reuse the token. SIGHUP reads it again
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub redis_password_file: Option<PathBuf>,

    /// The certificate chain, in PEM. With it, the native protocol is served over TLS only. SIGHUP
    /// reads it again
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub tls_key: Option<PathBuf>,

    /// Serve Redis clients over TLS only, with the same certificate
    #[arg(long, help_heading = "Access")]
    pub redis_tls: bool,

    /// Listen beyond loopback without a token or password. Whoever can connect can change any answer
    #[arg(long, help_heading = "Access")]
    pub trusted_network: bool,

    /// Load this file at start, and save to it at an interval, on `pith snapshot` and on shutdown
    #[arg(long, value_name = "FILE", help_heading = "Warm restarts")]
    pub snapshot: Option<PathBuf>,

    /// The pause between saves. With 0, there are no timed saves
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = parse::duration, help_heading = "Warm restarts")]
    pub snapshot_interval: Duration,

    /// Where to serve /metrics, /health and /ready over HTTP. They show no names, and ask for no token
    #[arg(long, value_name = "ADDR", value_parser = parse::listen(9484), help_heading = "Monitoring")]
    pub metrics_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub logging: Logging,
}
