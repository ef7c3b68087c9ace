//! DNS queries that hit in the shared tier: `pith-proxy` and `pithd` against Unbound and Valkey.

mod sockets;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::traffic::{Answers, Mix, Model};

use self::sockets::{Asker, Upstream};
use crate::results::{Results, Table};
use crate::servers::{Server, free_address};
use crate::workload::{SEED, parse_count};

const PITH: &str = "pith-proxy + pithd";
const PER_CPU: &str = "queries per CPU second";

#[derive(clap::Args)]
pub struct Options {
    /// How many names are asked for, in turn. There must be more than Unbound's own cache holds
    #[arg(long, default_value = "40k", value_parser = parse_count)]
    entries: usize,
    /// How many queries each side gets in a round
    #[arg(long, default_value = "80k", value_parser = parse_count)]
    queries: usize,
    /// How many UDP sockets ask
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    sockets: u16,
    /// How many queries each socket has under way
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=64))]
    depth: u16,
    /// Unbound's thread counts. A thread blocks on each lookup, so more let Valkey batch
    #[arg(long, value_delimiter = ',', default_value = "1,8")]
    unbound_threads: Vec<u8>,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// A DNS server and its shared tier.
struct Side {
    name: String,
    front: Server,
    asker: Asker,
}

pub fn run(options: &Options) -> Result<Results> {
    let answers = Arc::new(Answers::generate(Model::new(Mix::Cloudflare, SEED), options.entries)?);
    let upstream = Upstream::start(Arc::clone(&answers))?;
    let (pithd, valkey) = (Server::pithd(&answers)?, Server::redis("valkey-server")?);
    let mut fronts = vec![(PITH.to_owned(), Server::proxy(&pithd, upstream.address)?)];
    for &threads in &options.unbound_threads {
        let name = format!("Unbound (threads: {threads}) + Valkey");
        fronts.push((name, unbound(threads, valkey.address, upstream.address)?));
    }
    let mut sides = Vec::new();
    for (name, front) in fronts {
        let mut asker = Asker::new(front.address, options.sockets, options.depth)?;
        asker.ask(&answers, answers.len()).with_context(|| format!("cannot fill {name}"))?;
        sides.push(Side { name, front, asker });
    }

    let mut table = Table::new("Both processes of a side share one CPU");
    for (_, index) in interleave(&Vec::from_iter(0..sides.len()), options.rounds) {
        let Side { name, front, asker } = &mut sides[index];
        let tier = if index == 0 { &pithd } else { &valkey };
        let cpu = || anyhow::Ok([front.process.cpu_time()?, tier.process.cpu_time()?]);
        let (misses, hits, before, started) =
            (upstream.queries(), valkey_hits(&valkey)?, cpu()?, Instant::now());
        asker.ask(&answers, options.queries).with_context(|| name.clone())?;
        let (elapsed, after, queries) = (started.elapsed(), cpu()?, options.queries as f64);
        ensure!(upstream.queries() == misses, "{name} asked upstream, so not all were hits");
        let shared = (valkey_hits(&valkey)? - hits) as f64 / queries;
        ensure!(
            index == 0 || shared > 0.99,
            "Unbound answered from its own cache; give more --entries"
        );
        let [front, tier] = [0, 1].map(|at| (after[at] - before[at]).as_secs_f64());
        table.add(
            name,
            [
                (PER_CPU, queries / (front + tier)),
                ("front CPU µs", 1e6 * front / queries),
                ("tier CPU µs", 1e6 * tier / queries),
                ("queries/s", queries / elapsed.as_secs_f64()),
            ],
        );
    }
    let ours = table.rounds(PITH, PER_CPU).to_vec();
    for Side { name, .. } in &sides[1..] {
        for (ours, theirs) in ours.iter().zip(table.rounds(name, PER_CPU).to_vec()) {
            table.add(name, [("pith is times as many", ours / theirs)]);
        }
    }
    let facts = vec![
        (
            "traffic",
            format!("{} names of the cloudflare mix, in turn", count(answers.len() as u64)),
        ),
        ("askers", format!("{} UDP sockets × depth {}", options.sockets, options.depth)),
    ];
    let notes =
        vec!["Every reply is checked. Unbound does not validate. Both tiers are reached over TCP."];
    Ok(Results { tables: vec![table], notes, ..Results::new("Hits in the shared tier", facts) })
}

fn unbound(threads: u8, valkey: SocketAddr, upstream: SocketAddr) -> Result<Server> {
    let (address, config) = (free_address()?, tempfile::NamedTempFile::new()?);
    let [port, valkey, upstream] = [address, valkey, upstream].map(|address| address.port());
    let text = format!(
        r#"server:
            interface: 127.0.0.1@{port}
            outgoing-interface: 127.0.0.1
            num-threads: {threads}
            module-config: "cachedb iterator"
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
        cachedb:
            backend: "redis"
            redis-server-host: 127.0.0.1
            redis-server-port: {valkey}
            redis-timeout: 5000
        "#
    );
    std::fs::write(&config, text)?;
    Server::peer(Command::new("unbound").args(["-d", "-c"]).arg(config.path()), address)
}

fn valkey_hits(valkey: &Server) -> Result<u64> {
    let client = redis::Client::open(format!("redis://{}", valkey.address))?;
    let mut connection = client.get_connection_with_timeout(Duration::from_secs(5))?;
    let info: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut connection)?;
    info.get("keyspace_hits").context("Valkey does not count its hits")
}
