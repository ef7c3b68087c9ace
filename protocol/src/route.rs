//! Decides which node and shard own a name.
//!
//! Every client repeats this calculation, so changing it changes the protocol.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::dns::Name;

/// XXH3-64 of a name's wire form in lower case, or of a Redis entry's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(pub u64);

/// XXH3-64 of a node's name or, if it has none, of its address as text, such as `10.0.0.1:7484`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn of(name_or_address: &str) -> Self {
        Self(xxh3_64(name_or_address.as_bytes()))
    }
}

impl Route {
    #[inline]
    pub fn of(name: Name<'_>) -> Self {
        Self(name.with_lowercase(xxh3_64))
    }

    #[inline]
    pub fn of_redis_key(key: &[u8]) -> Self {
        Self(xxh3_64(key))
    }

    /// Multiply-shift: the hash as a fraction of the shard count.
    #[inline]
    pub fn shard(self, shards: usize) -> usize {
        ((u128::from(self.0) * shards as u128) >> 64) as usize
    }

    /// Rendezvous hashing: the name belongs to the node with the highest score.
    #[inline]
    pub fn score(self, node: NodeId) -> u64 {
        xxh3_64_with_seed(&self.0.to_be_bytes(), node.0)
    }

    /// The two of `nodes` with the highest scores, the higher first.
    #[inline]
    pub fn homes<N>(self, nodes: impl IntoIterator<Item = (NodeId, N)>) -> [Option<N>; 2] {
        let mut best: [Option<(u64, N)>; 2] = [None, None];
        for (id, node) in nodes {
            let score = self.score(id);
            let beats = |held: &Option<(u64, N)>| held.as_ref().is_none_or(|held| score > held.0);
            if beats(&best[0]) {
                best[1] = best[0].replace((score, node));
            } else if beats(&best[1]) {
                best[1] = Some((score, node));
            }
        }
        best.map(|home| home.map(|(_, node)| node))
    }
}
