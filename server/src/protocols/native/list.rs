//! Finds the entries that a purge would remove, without removing them.

use pith_cache::{StoredEntry, UnboundTrailer};
use pith_protocol::dns::{Message, Parser, rtype};
use pith_protocol::{EntryPlace, Freshness, ListPage, ListedEntry, Purge, RedisKey};

use crate::control::Node;
use crate::protocols::FLUSH_AT;

/// Walks on from `cursor` for a while, and writes the page's entries into `entries`.
pub async fn page<'a>(
    node: &Node,
    target: Purge<'_>,
    cursor: u64,
    entries: &'a mut Vec<u8>,
) -> ListPage<'a> {
    let (mut parser, mut visited) = (Parser::new(), 0);
    let walk = node.walk(cursor, |stored, now| {
        visited += 1;
        if let Some(entry) = if_covered(stored, target, &mut parser, now) {
            entry.write(entries);
        }
        entries.len() >= FLUSH_AT
    });
    let cursor = walk.await;
    let held = node.shards.each().map(|shard| shard.len() as u64).sum();
    ListPage { cursor, visited, held, entries }
}

fn if_covered<'a>(
    stored: StoredEntry<'a>,
    target: Purge<'_>,
    parser: &mut Parser,
    now: u32,
) -> Option<ListedEntry<'a>> {
    let (StoredEntry::Answer { message: bytes, .. } | StoredEntry::Redis { value: bytes, .. }) =
        stored;
    if !target.may_cover(bytes) {
        return None;
    }
    let parsed = parser.parse_prefix(bytes).ok();
    if !parsed.map_or(target == Purge::All, |message| target.covers(&message)) {
        return None;
    }
    let (message, tail) = bytes.split_at(parsed.map_or(0, |message| message.as_bytes().len()));
    let (place, stale_at) = match stored {
        StoredEntry::Answer { namespace, as_of, .. } => {
            (EntryPlace::Namespace(namespace), Some(as_of.saturating_add(least_ttl(&parsed?)?)))
        }
        StoredEntry::Redis { database, key, expires_at, .. } => {
            let trailer = parsed.and(UnboundTrailer::read(tail));
            let ends = trailer.map(|trailer| trailer.expires_at).into_iter().chain(expires_at);
            (EntryPlace::Redis(RedisKey { database, bytes: key }), ends.min())
        }
    };
    Some(ListedEntry { place, freshness: Freshness::at(now, stale_at), message })
}

fn least_ttl(message: &Message<'_>) -> Option<u32> {
    let timed = message.records().iter().filter(|record| record.rtype != rtype::OPT);
    timed.map(|record| record.ttl).min()
}
