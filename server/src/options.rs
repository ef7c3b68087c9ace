//! The flags of `pithd`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Parser;
use pith_daemon::Logging;
use pith_daemon::process::{Cpus, parse_cpus};

use crate::allocator::Allocator;
use crate::{metrics, redis, snapshot};

/// The server of pith, a shared cache tier for DNS resolvers.
#[derive(Parser, Debug)]
#[command(name = "pithd", version)]
pub struct Options {
    /// Where to serve the native protocol
    #[arg(long, default_value = pith_protocol::DEFAULT_ADDRESS, value_name = "ADDR")]
    pub listen: String,

    /// The limit for the whole process [default: 1GiB, or 80% of a smaller cgroup limit]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,

    /// How many shards, each with a thread of its own [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub shards: Option<u16>,

    /// The CPUs to pin the shards to, such as 0-3,8 [default: all that the process may use]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus)]
    pub cpus: Option<Cpus>,

    /// The global allocator
    #[arg(long, value_enum, default_value_t)]
    pub allocator: Allocator,

    /// Every TTL is clamped to this
    #[arg(long, default_value = "1d", value_name = "TIME", value_parser = parse_time)]
    pub max_ttl: Duration,

    /// How long an expired answer stays, while there is room, for callers that ask for it
    #[arg(long, default_value = "1d", value_name = "TIME", value_parser = parse_time)]
    pub stale_for: Duration,

    /// Connections past this are turned away [default: up to 10000, in a 32nd of the memory]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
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

    #[command(flatten)]
    pub redis: redis::RedisOptions,

    #[command(flatten)]
    pub snapshot: snapshot::SnapshotOptions,

    #[command(flatten)]
    pub metrics: metrics::MetricsOptions,

    #[command(flatten)]
    pub logging: Logging,
}

/// Reads a time such as `90m`. A bare number is seconds, as TTLs are.
pub fn parse_time(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}
