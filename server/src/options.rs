//! The flags of `pithd`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Parser;
use pith_daemon::Logging;
use pith_daemon::process::{Cpus, parse_cpus};
use pith_settings::parse;

use crate::allocator::Allocator;
use crate::{metrics, redis, snapshot};

/// The server of pith, a shared cache tier for DNS resolvers.
#[derive(Parser, Debug)]
#[command(name = "pithd", version)]
pub struct Options {
    /// Where to serve the native protocol
    #[arg(long, default_value = pith_protocol::DEFAULT_ADDRESS, value_name = "ADDR")]
    pub listen: String,

    /// The name that clients route by, so that the node keeps its entries at a new address. Each
    /// node needs its own [default: the node is known by its address]
    #[arg(long, value_name = "NAME", value_parser = parse::node_name)]
    #[allow(dead_code)]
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

    /// One token that native clients must present, or two on two lines. SIGHUP reads it again
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub token_file: Option<PathBuf>,

    /// The certificate chain, in PEM. With it, the native protocol is served over TLS only
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub tls_key: Option<PathBuf>,

    /// Listen beyond loopback without a token or password. Whoever can connect can change any answer
    #[arg(long, help_heading = "Access")]
    pub trusted_network: bool,

    /// A file with Unbound's secret-seed, if that is not the default, so that its entries are
    /// stored compactly
    #[arg(long, value_name = "FILE")]
    #[allow(dead_code)]
    pub unbound_secret_file: Option<PathBuf>,

    /// Test the settings and the files that they name, and exit without serving
    #[arg(long)]
    #[allow(dead_code)]
    pub check: bool,

    #[command(flatten)]
    pub redis: redis::RedisOptions,

    #[command(flatten)]
    pub snapshot: snapshot::SnapshotOptions,

    #[command(flatten)]
    pub metrics: metrics::MetricsOptions,

    #[command(flatten)]
    pub logging: Logging,
}

pub use parse::duration as parse_time;
