//! `INFO` and `CONFIG GET`: pith's figures and settings under the names that Redis's tools read.

use std::sync::Arc;

use pith_cache::DATABASES;

use super::command::{Error, Quoted, is};
use super::control::Client;
use super::glob::Glob;
use super::reply::{self, Reply};
use super::request::Args;
use crate::connection::Next;
use crate::node::Node;

/// Clients choose their commands by this.
pub const REDIS_VERSION: &str = "7.2.0";

const SECTIONS: [&str; 7] =
    ["Server", "Clients", "Memory", "Persistence", "Stats", "Replication", "Keyspace"];

pub fn keys_in(node: &Node, database: u8) -> usize {
    (0..node.shard_count()).map(|index| node.lock(index).pair_count(database)).sum()
}

pub fn start(node: &Arc<Node>, args: Args<'_>) -> Next {
    let names = |section: &str| { args }.any(|arg| arg.eq_ignore_ascii_case(section.as_bytes()));
    let wants_all = args.len() == 0 || ["all", "default", "everything"].into_iter().any(names);
    let (node, wanted) = (Arc::clone(node), SECTIONS.map(|section| wants_all || names(section)));
    Next::Await(Box::pin(async move {
        let sections = SECTIONS.iter().zip(sections(&node).await).zip(wanted);
        let texts: Vec<_> = sections
            .filter(|&(_, is_wanted)| is_wanted)
            .map(|((name, lines), _)| format!("# {name}\n{lines}").replace('\n', "\r\n"))
            .collect();
        reply::encode([Reply::Bulk(texts.join("\r\n").as_bytes())])
    }))
}

async fn sections(node: &Node) -> [String; SECTIONS.len()] {
    let stats = node.quick_stats().await;
    let figures = |names: &[(&str, &[&str])]| -> String {
        let sum = |parts: &[&str]| parts.iter().map(|part| stats.total(part)).sum::<u64>();
        names.iter().map(|(name, parts)| format!("{name}:{}\n", sum(parts))).collect()
    };
    let databases = (0..DATABASES as u8).map(|database| (database, keys_in(node, database)));
    [
        format!(
            "redis_version:{REDIS_VERSION}\npith_version:{}\nredis_mode:standalone\nprocess_id:{}\n{}",
            stats.version,
            std::process::id(),
            figures(&[("uptime_in_seconds", &["uptime_seconds"])]),
        ),
        figures(&[("connected_clients", &["connections"]), ("maxclients", &["connection_limit"])]),
        figures(&[
            ("used_memory", &["index_bytes", "segment_bytes"]),
            ("used_memory_rss", &["rss_bytes"]),
            ("maxmemory", &["memory_limit_bytes"]),
        ]),
        // Clients wait while this is 1, but pith serves as it loads.
        "loading:0\n".into(),
        figures(&[
            ("keyspace_hits", &["hits", "stale_hits"]),
            ("keyspace_fresh_hits", &["hits"]),
            ("keyspace_stale_hits", &["stale_hits"]),
            ("keyspace_misses", &["misses"]),
            ("expired_keys", &["expirations"]),
            ("evicted_keys", &["evictions"]),
            ("rejected_connections", &["connections_rejected"]),
        ]),
        "role:master\nconnected_slaves:0\n".into(),
        databases
            .filter(|&(_, keys)| keys > 0)
            .map(|(database, keys)| format!("db{database}:keys={keys},expires=0,avg_ttl=0\n"))
            .collect(),
    ]
}

pub fn config<'i>(
    client: &Client<'_>,
    mut args: Args<'i>,
    output: &mut Vec<u8>,
) -> Result<(), Error<'i>> {
    let subcommand = args.next().unwrap_or_default();
    if !is(subcommand, "get") {
        return Err(Error::UnknownSubcommand(Quoted(subcommand), "CONFIG"));
    }
    if args.len() == 0 {
        return Err(Error::Arity("config|get"));
    }
    let (memory, databases) = (client.node.memory.to_string(), DATABASES.to_string());
    let mut settings = [
        ("appendonly", "no"),
        ("databases", &databases),
        ("maxmemory", &memory),
        ("save", ""),
        ("timeout", "0"),
    ]
    .map(|(name, value)| (false, [name, value].map(str::as_bytes)));
    for pattern in args {
        let glob = Glob::new(&pattern.to_ascii_lowercase())?;
        settings.iter_mut().for_each(|(is_asked, [name, _])| *is_asked |= glob.matches(name));
    }
    let asked = settings.iter().filter(|(is_asked, _)| *is_asked);
    client.send(Reply::Map(asked.clone().count()), output);
    reply::write_all(asked.flat_map(|(_, pair)| pair.map(Reply::Bulk)), client.version, output);
    Ok(())
}
