//! `SCAN`: walks the shards one after another, in slices beside other traffic.

use std::sync::Arc;

use pith_cache::StoredEntry;
use pith_resp::{Error, Reply, Scan, Version};

use super::glob::Glob;
use crate::control::Node;
use crate::protocols::{FLUSH_AT, SlowReply};

pub fn start(node: Arc<Node>, wanted: u8, scan: Scan<'_>) -> Result<SlowReply, Error<'static>> {
    let Scan { cursor, pattern, count, wants_strings } = scan;
    let pattern = pattern.map(Glob::new).transpose()?;
    Ok(Box::pin(async move {
        let (mut keys, mut found, mut seen) = (Vec::new(), 0, 0);
        let walk = node.walk(cursor, |entry, _| {
            if let StoredEntry::Redis { database, key, .. } = entry
                && database == wanted
            {
                seen += 1;
                if wants_strings && pattern.as_ref().is_none_or(|pattern| pattern.matches(key)) {
                    found += 1;
                    Reply::Bulk(key).write(Version::Resp2, &mut keys);
                }
            }
            seen >= count || keys.len() >= FLUSH_AT
        });
        let cursor = walk.await.to_string();
        let head = [Reply::Array(2), Reply::Bulk(cursor.as_bytes()), Reply::Array(found)];
        [Reply::encode(head), keys].concat()
    }))
}
