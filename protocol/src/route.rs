//! Decides which node and shard own a name.
//!
//! Every client repeats this calculation, so changing it changes the protocol.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::dns::Name;

/// XXH3-64 of a name's wire form in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(pub u64);

/// XXH3-64 of a node's address as text, such as `10.0.0.1:7484`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn of(address: &str) -> Self {
        Self(xxh3_64(address.as_bytes()))
    }
}

impl Route {
    #[inline]
    pub fn of(name: Name<'_>) -> Self {
        Self(name.with_lowercase(xxh3_64))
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
}
