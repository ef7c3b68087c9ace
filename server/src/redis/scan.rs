//! `SCAN`: walks the shards one after another, in slices beside other traffic.

use std::sync::Arc;

use pith_cache::Stored;

use super::command::{Error, integer, is};
use super::glob::Glob;
use super::reply::{self, Reply, Version};
use super::request::Args;
use crate::connection::{FLUSH_AT, Next};
use crate::node::Node;
use crate::walk::walk;

struct Scan {
    database: u8,
    pattern: Option<Glob>,
    /// How many keys to look at before replying.
    count: u64,
    wants_strings: bool,
}

pub fn start(node: &Arc<Node>, database: u8, mut args: Args<'_>) -> Result<Next, Error<'static>> {
    let cursor = args.next().and_then(|word| str::from_utf8(word).ok()?.parse().ok());
    let cursor = cursor.ok_or(Error::Cursor)?;
    let mut scan = Scan { database, pattern: None, count: 10, wants_strings: true };
    while let Some(option) = args.next() {
        match args.next() {
            Some(pattern) if is(option, "match") => scan.pattern = Some(Glob::new(pattern)?),
            Some(kind) if is(option, "type") => scan.wants_strings = is(kind, "string"),
            Some(count) if is(option, "count") && integer(count)? > 0 => {
                scan.count = integer(count)? as u64
            }
            _ => return Err(Error::Syntax),
        }
    }
    let node = Arc::clone(node);
    Ok(Next::Await(Box::pin(async move { scan.reply(&node, cursor).await })))
}

impl Scan {
    async fn reply(&self, node: &Node, cursor: u64) -> Vec<u8> {
        let (mut keys, mut found, mut seen) = (Vec::new(), 0, 0);
        let next = walk(node, cursor, |stored, _| {
            if let Stored::Pair { database, key, .. } = stored
                && database == self.database
            {
                seen += 1;
                if self.wants(key) {
                    found += 1;
                    Reply::Bulk(key).write(Version::Resp2, &mut keys);
                }
            }
            seen >= self.count || keys.len() >= FLUSH_AT
        });
        let cursor = next.await.to_string();
        let head = [Reply::Array(2), Reply::Bulk(cursor.as_bytes()), Reply::Array(found)];
        [reply::encode(head), keys].concat()
    }

    fn wants(&self, key: &[u8]) -> bool {
        self.wants_strings && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(key))
    }
}
