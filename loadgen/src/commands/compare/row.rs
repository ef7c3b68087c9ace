//! The rows of a comparison: which servers each applies to, and what it is judged by.

use crate::driver::Shape;
use crate::figures::Metric;
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// Growth in resident memory over the entries held, with nothing evicted
    Memory,
    /// Puts that fill an empty server
    Put,
    /// The same, while pith has leases open as it does under a sidecar
    PutLeased,
    /// Pipelined gets
    Get,
    /// Each batch of gets as one command, where the protocol has one
    MultiGet,
    /// Lookups of entries that are not stored. A DNS server asks upstream, and stores the answer
    Miss,
    /// DNS: queries over UDP whose answers are stored
    Hit,
    /// DNS: misses over TCP
    MissTcp,
    /// DNS: hits over TCP
    HitTcp,
    /// Gets at depth 1 on 32 connections
    #[value(name = "get-32")]
    #[serde(rename = "get-32")]
    Get32,
    /// Gets at depth 1 on 1,000 connections
    #[value(name = "get-1000")]
    #[serde(rename = "get-1000")]
    Get1000,
    /// One lookup at a time. A DNS server is asked for one popular name
    RoundTrip,
    /// DNS: the same, with 1 ms between pith's sidecar and its node
    FarRoundTrip,
    /// One get at a time, from a client that sleeps until the reply comes, as Unbound does
    Blocking,
    /// The same over a Unix socket
    BlockingUnix,
    /// DNS: queries that reach the upstream from 8 servers that have --evict-memory in all
    Upstream,
    /// DNS: misses of one Unbound thread with 1 ms to its cachedb, which is pith or Redis
    CachedbMiss,
    /// DNS: the same for hits
    CachedbHit,
    /// Gets at --rate
    TailQuiet,
    /// Gets at --rate, while every entry is searched for a zone's names
    TailPurge,
    /// Gets at --rate, while snapshots are written
    TailSnapshot,
    /// Puts of entries that are already stored
    Overwrite,
    /// Lookups of the whole mix, with a put after each miss
    Resolve,
    /// Puts of new entries into a full server
    Evict,
    /// Gets and puts at --rate, in a full server
    TailEvict,
    /// Gets and puts at --rate, as the entry count passes a power of two
    TailGrowth,
    /// `pith import` against `redis-cli --pipe`
    Import,
    /// `pith snapshot` against `redis-cli SAVE`
    Snapshot,
    /// `pith export` against `redis-cli --rdb`
    Export,
    /// `pith purge` against `redis-cli --scan`, for a zone that is not there
    Purge,
    /// From a server's start until it has loaded its snapshot
    Restart,
}

/// How the servers are reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Interface {
    /// pith speaks its own protocol; peers get the name and one byte as key, and the bare response
    Native,
    /// Keys and values as Unbound's cachedb writes them; pith is reached through its Redis listener
    Unbound,
    /// Real DNS queries, to pith-proxy with pithd and to DNS caches
    Dns,
}

/// Rows of one stage share a server. Each round starts a fresh one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Frugal,
    Filled,
    Leased,
    UnixSocket,
    Full,
    Growing,
    Saving,
    Udp,
    Tcp,
    FarTier,
    Fleet,
    Cachedb,
}

impl Interface {
    pub fn usual_rows(self) -> &'static [Row] {
        use Row::*;
        match self {
            Self::Dns => &[Memory, Miss, Hit, MissTcp, HitTcp, RoundTrip, FarRoundTrip, Upstream],
            _ => &[Memory, Put, Get, MultiGet, Get32, RoundTrip, Evict],
        }
    }

    pub fn usual_shape(self) -> Shape {
        if self == Self::Dns { Shape { connections: 32, depth: 4 } } else { Shape::PIPELINED }
    }
}

impl Row {
    /// `None` if the row cannot be measured through this interface.
    pub fn stage(self, interface: Interface) -> Option<Stage> {
        use Row::*;
        let is_dns = interface == Interface::Dns;
        let stage = match self {
            Memory | Miss | RoundTrip if is_dns => Stage::Udp,
            Hit => Stage::Udp,
            MissTcp | HitTcp => Stage::Tcp,
            FarRoundTrip => Stage::FarTier,
            Upstream => Stage::Fleet,
            CachedbMiss | CachedbHit => Stage::Cachedb,
            Import | Snapshot | Export | Purge | Restart if interface != Interface::Native => {
                return None;
            }
            Import | Snapshot | Export | Purge | Restart => Stage::Saving,
            Memory => Stage::Frugal,
            PutLeased => Stage::Leased,
            BlockingUnix => Stage::UnixSocket,
            Evict | TailEvict => Stage::Full,
            TailGrowth => Stage::Growing,
            _ => Stage::Filled,
        };
        ((stage >= Stage::Udp) == is_dns).then_some(stage)
    }

    /// The metric that the row is judged by.
    pub fn headline(self, stage: Stage) -> Metric {
        use Row::*;
        match (self, stage) {
            (Memory, _) => Metric::BytesPerEntry,
            (Upstream, _) => Metric::UpstreamShare,
            (_, Stage::Saving) => Metric::Milliseconds,
            (Get32 | Get1000, _)
            | (RoundTrip, Stage::Udp)
            | (_, Stage::FarTier | Stage::Cachedb) => Metric::OperationsPerSecond,
            (_, Stage::Udp | Stage::Tcp) => Metric::OperationsPerCpuSecond,
            (RoundTrip | Blocking | BlockingUnix, _) => Metric::P50Micros,
            _ if self.is_paced() => Metric::P999Micros,
            _ => Metric::CpuMicrosPerOperation,
        }
    }

    pub fn suits(self, stage: Stage, target: Target) -> bool {
        use Row::*;
        match (target, stage) {
            (Target::Pith, _) => true,
            (Target::Floor, _) => matches!(
                self,
                Get | Get32 | Get1000 | RoundTrip | Blocking | TailQuiet | Hit | HitTcp
            ),
            (Target::Redis | Target::Valkey, _) => stage < Stage::Udp || stage == Stage::Cachedb,
            (Target::Memcached, _) => {
                stage < Stage::Saving && !matches!(self, TailPurge | TailSnapshot)
            }
            (Target::Dnsdist | Target::Knot | Target::Unbound, _) => {
                (Stage::Udp..Stage::Cachedb).contains(&stage)
            }
        }
    }

    pub fn shape(self, usual: Shape) -> Shape {
        use Row::*;
        match self {
            Get32 => Shape { connections: 32, depth: 1 },
            Get1000 => Shape { connections: 1000, depth: 1 },
            RoundTrip | FarRoundTrip | Blocking | BlockingUnix => Shape::ONE_AT_A_TIME,
            // Enough that Unbound always has a query waiting.
            CachedbMiss | CachedbHit => Shape { connections: 4, depth: 1 },
            Upstream => Shape { connections: 2, depth: 4 },
            _ => usual,
        }
    }

    pub fn is_paced(self) -> bool {
        use Row::*;
        matches!(self, TailQuiet | TailPurge | TailSnapshot | TailEvict | TailGrowth)
    }
}
