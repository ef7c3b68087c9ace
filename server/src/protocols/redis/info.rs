//! `INFO` and `CONFIG GET`: pith's figures and settings under the names that Redis's tools read.

use pith_resp::{Args, Client, DATABASES, Error, REDIS_VERSION, Reply};

use super::glob::Glob;
use crate::control::Node;

const SECTIONS: [&str; 7] =
    ["Server", "Clients", "Memory", "Persistence", "Stats", "Replication", "Keyspace"];

pub fn keys_in(node: &Node, database: u8) -> usize {
    node.shards.each().map(|shard| shard.redis_count(database)).sum()
}

/// The reply to `INFO` with these arguments.
pub fn text(node: &Node, args: Args<'_>) -> String {
    let names = |section: &str| { args }.any(|arg| arg.eq_ignore_ascii_case(section.as_bytes()));
    let wants_all = args.len() == 0 || ["all", "default", "everything"].into_iter().any(names);
    let texts: Vec<_> = std::iter::zip(SECTIONS, sections(node))
        .filter(|(name, _)| wants_all || names(name))
        .map(|(name, lines)| format!("# {name}\n{lines}").replace('\n', "\r\n"))
        .collect();
    texts.join("\r\n")
}

fn sections(node: &Node) -> [String; SECTIONS.len()] {
    let stats = node.quick_stats();
    let figures = |names: &[(&str, &[&str])]| -> String {
        let sum = |parts: &[&str]| parts.iter().map(|part| stats.total(part)).sum::<u64>();
        names.iter().map(|(name, parts)| format!("{name}:{}\n", sum(parts))).collect()
    };
    let databases = (0..DATABASES).map(|database| (database, keys_in(node, database)));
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

/// Answers `CONFIG GET`.
pub fn config(
    node: &Node,
    client: &Client,
    patterns: Args<'_>,
    output: &mut Vec<u8>,
) -> Result<(), Error<'static>> {
    let (memory, databases) = (node.settings.memory.to_string(), DATABASES.to_string());
    let mut settings = [
        ("appendonly", "no"),
        ("databases", &databases),
        ("maxmemory", &memory),
        ("save", ""),
        ("timeout", "0"),
    ]
    .map(|(name, value)| (false, [name, value].map(str::as_bytes)));
    for pattern in patterns {
        let glob = Glob::new(&pattern.to_ascii_lowercase())?;
        settings.iter_mut().for_each(|(is_asked, [name, _])| *is_asked |= glob.matches(name));
    }
    let asked = settings.iter().filter(|(is_asked, _)| *is_asked);
    client.send(Reply::Map(asked.clone().count()), output);
    asked.flat_map(|(_, pair)| pair).for_each(|word| client.send(Reply::Bulk(word), output));
    Ok(())
}
