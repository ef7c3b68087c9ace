//! A blocking connection for everything but the load itself.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use pith_protocol::dns::{NameBuf, rtype};
use pith_protocol::{Counters, GetOptions, Key, Purge, Reply, Request};

use super::Target;
use crate::dialect::{Dialect, Form, Outcome, Resp};
use crate::driver::{Endpoint, Link};

/// No entry lies under it, so a purge does all its searching and leaves the workload alone.
pub const ABSENT_ZONE: &str = "purged.invalid";

/// Enough for each of a few shards to get some.
const LEASES: usize = 64;

pub struct Control {
    target: Target,
    endpoint: Endpoint,
    link: Link,
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Status {
    pub version: String,
    pub allocator: String,
    pub shards: usize,
    /// Under pith's names. A peer has `entries`, `evictions`, `pid` and `snapshot_loading`.
    pub counters: Counters,
}

impl Status {
    /// Adds another node's.
    pub fn add(&mut self, node: Self) {
        (self.version, self.allocator) = (node.version, node.allocator);
        self.shards += node.shards;
        for (name, value) in node.counters {
            let total = self.counters.entry(name).or_default();
            *total = total.saturating_add(value);
        }
    }
}

impl Control {
    pub fn connect(target: Target, endpoint: &Endpoint) -> Result<Self> {
        Ok(Self { target, endpoint: endpoint.clone(), link: endpoint.connect(0)?.0 })
    }

    /// Another connection to the same server.
    pub fn reconnect(&self) -> Result<Self> {
        Self::connect(self.target, &self.endpoint)
    }

    pub fn status(&mut self) -> Result<Status> {
        match self.target {
            Target::Pith => self.link.ask(Request::Stats, |reply| {
                let Reply::Stats(stats) = reply else { return None };
                let (counters, shards) = (stats.totals(), stats.shards.len());
                Some(Status {
                    version: stats.version,
                    allocator: stats.allocator,
                    shards,
                    counters,
                })
            }),
            Target::Redis | Target::Valkey => {
                let info = self.redis(&["INFO"])?;
                let version = field(&info, "valkey_version:").or(field(&info, "redis_version:"));
                Ok(peer_status(
                    &info,
                    version,
                    &["db0:keys=", "evicted_keys:", "process_id:", "loading:"],
                ))
            }
            Target::Memcached => {
                self.link.output.extend(*b"stats\r\n");
                let stats = self.text_until(b"END\r\n")?;
                let names = ["STAT curr_items ", "STAT evictions ", "STAT pid "];
                Ok(peer_status(&stats, field(&stats, "STAT version "), &names))
            }
            other => bail!("{other} has no counters"),
        }
    }

    /// The name that a pithd is routed by, if it has one.
    pub fn node_name(&mut self) -> Result<Option<String>> {
        self.link.ask(Request::Describe, |reply| match reply {
            Reply::Node(node) => Some(node.name.map(String::from)),
            _ => None,
        })
    }

    /// Takes leases on names that nobody stores, as sidecars hold them while they resolve.
    pub fn take_leases(&mut self) -> Result<()> {
        for _ in 0..LEASES {
            let name: NameBuf = format!("{:x}.{ABSENT_ZONE}", rand::random::<u64>()).parse()?;
            let options = GetOptions { want_lease: true, allow_stale: true };
            let request = Request::Get { key: Key::new(name.as_name(), rtype::A), options };
            self.link.ask(request, |reply| matches!(reply, Reply::Lookup(_)).then_some(()))?;
        }
        Ok(())
    }

    /// Searches every entry for the names of one zone, as removing a zone takes.
    pub fn purge(&mut self) -> Result<()> {
        if self.target == Target::Pith {
            let zone: NameBuf = ABSENT_ZONE.parse()?;
            let request = Request::Purge(Purge::Zone(zone.as_name()));
            return self.link.ask(request, |reply| matches!(reply, Reply::Purged(_)).then_some(()));
        }
        let (pattern, mut cursor) = (format!("*{ABSENT_ZONE}*"), "0".to_owned());
        loop {
            cursor = self.redis(&["SCAN", &cursor, "MATCH", &pattern, "COUNT", "100"])?;
            if cursor == "0" {
                return Ok(());
            }
        }
    }

    /// Writes every entry to disk, and waits for that to end.
    pub fn snapshot(&mut self) -> Result<()> {
        if self.target == Target::Pith {
            return self.link.ask(Request::Snapshot, |reply| (reply == Reply::Done).then_some(()));
        }
        // The process that served an export may not have ended yet.
        self.wait_for_save()?;
        Resp::command(&["BGSAVE"], &mut self.link.output);
        let reply = self.text_until(b"\r\n")?;
        if reply.starts_with('-') {
            bail!("the server replied {reply:?}");
        }
        self.wait_for_save()
    }

    fn wait_for_save(&mut self) -> Result<()> {
        while self.redis(&["INFO", "persistence"])?.contains("rdb_bgsave_in_progress:1") {
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// The first string of a command's reply.
    fn redis(&mut self, words: &[&str]) -> Result<String> {
        Resp::command(words, &mut self.link.output);
        let mut resp = Resp::new(Form::Native, false);
        let text = |outcome: Outcome<'_>| match outcome {
            Outcome::Hit(hit) => Some(String::from_utf8_lossy(hit.value).into_owned()),
            _ => None,
        };
        let reply =
            self.link.exchange(|input| Ok(resp.reply(input)?.map(|(_, outcome)| text(outcome))))?;
        reply.with_context(|| format!("the reply to {} is not a string", words[0]))
    }

    fn text_until(&mut self, end: &[u8]) -> Result<String> {
        self.link.exchange(|input| {
            let is_whole = input.ends_with(end);
            Ok(is_whole.then(|| String::from_utf8_lossy(std::mem::take(input)).into_owned()))
        })
    }
}

fn field<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(prefix)?.split(',').next())
}

fn peer_status(text: &str, version: Option<&str>, prefixes: &[&str]) -> Status {
    let counters = ["entries", "evictions", "pid", "snapshot_loading"].into_iter().zip(prefixes);
    let counters = counters
        .filter_map(|(name, prefix)| Some((name.into(), field(text, prefix)?.parse().ok()?)));
    Status {
        version: version.unwrap_or_default().into(),
        allocator: String::new(),
        shards: 1,
        counters: counters.collect(),
    }
}
