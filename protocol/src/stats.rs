//! A node's statistics. Counters go by name, so that adding one does not change the protocol.

use std::collections::BTreeMap;

use bincode::config::{self, Config};
use serde::{Deserialize, Serialize};

use crate::frame::{FrameError, MAX_REPLY};

pub type Counters = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub version: String,
    pub allocator: String,
    /// Figures of the whole process, such as `rss_bytes`.
    pub process: Counters,
    /// Figures of each shard, such as `entries` and `hits`.
    pub shards: Vec<Counters>,
}

impl Stats {
    /// The process's figures, and the shards' summed by name.
    pub fn totals(&self) -> Counters {
        let mut totals = self.process.clone();
        for (name, value) in self.shards.iter().flatten() {
            *totals.entry(name.clone()).or_default() += value;
        }
        totals
    }

    /// One of the [`totals`](Self::totals), or 0 if the node has no such figure.
    pub fn total(&self, name: &str) -> u64 {
        self.shards.iter().chain([&self.process]).filter_map(|counters| counters.get(name)).sum()
    }

    /// Index and segments, without the memory that an empty process has. `None` if nothing is held.
    pub fn bytes_per_entry(&self) -> Option<f64> {
        let (entries, bytes) =
            (self.total("entries"), self.total("index_bytes") + self.total("segment_bytes"));
        (entries > 0).then(|| bytes as f64 / entries as f64)
    }

    pub(crate) fn read(body: &[u8]) -> Result<Self, FrameError> {
        let decoded = bincode::serde::decode_from_slice(body, encoding());
        decoded.map(|(stats, _)| stats).map_err(|_| FrameError::BadStats)
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        bincode::serde::encode_into_std_write(self, out, encoding())
            .expect("a Vec takes any write");
    }
}

fn encoding() -> impl Config {
    config::standard().with_big_endian().with_fixed_int_encoding().with_limit::<MAX_REPLY>()
}
