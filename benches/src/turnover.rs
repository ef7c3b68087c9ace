//! Rewrites a shard's memory many times, to show whether it fragments.

use std::ops::RangeInclusive;

use anyhow::Result;
use bytesize::ByteSize;
use pith_cache::{Shard, StoredEntry, Verdict};
use pith_loadgen::layouts::Cache;
use pith_loadgen::traffic::{Mix, Model};
use pith_protocol::Key;
use pith_protocol::dns::Parser;
use pith_settings::parse;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;

use crate::results::{Results, Table};
use crate::workload::{OPAQUE, SEED, STORED_AT, rng, shard, write_answer};

/// Bytes of record data. Each turnover takes the next range.
const SIZES: [RangeInclusive<usize>; 5] = [4..=16, 100..=400, 4..=400, 500..=3000, 4..=64];
const TTLS: [u32; 6] = [20, 60, 300, 300, 3600, 86_400];
const OVERWRITE_SHARE: f64 = 0.3;
const SECONDS_PER_TURNOVER: usize = 600;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "64MiB", value_parser = parse::size)]
    memory: ByteSize,
    /// A turnover adds as many keys as a fresh shard holds
    #[arg(long, default_value_t = 10)]
    turnovers: u8,
}

pub fn run(options: &Options) -> Result<Results> {
    let mut table = Table::new("After each turnover");
    let mut churned = Writer::new(options.memory)?;
    for (turnover, sizes) in (1..=options.turnovers).zip(SIZES.iter().cycle()) {
        let latest: Vec<_> = sizes.clone().collect();
        let fresh = Writer::new(options.memory)?.fill(&latest);
        churned.turn_over(fresh, &latest);
        let (held, unexpired) = churned.contents();
        let (entries, alike) = (held.len() as f64, Writer::new(options.memory)?.fill(&held));
        table.add(
            &format!("{turnover}: data of {} to {} bytes", sizes.start(), sizes.end()),
            [
                ("entries", entries),
                ("not expired", unexpired),
                ("% of a fresh fill, latest sizes", 100.0 * entries / fresh as f64),
                ("% of a fresh fill, sizes held", 100.0 * entries / alike as f64),
            ],
        );
    }
    let mut results =
        Results::new("Traffic after turnovers", vec![("memory", options.memory.to_string())]);
    results.tables.push(table);
    results.notes.push(
        "A fresh fill is what a new shard holds just before it evicts. Survivors of earlier sizes \
         move the first share either way; the second shows the memory that is lost.",
    );
    Ok(results)
}

struct Writer {
    shard: Shard,
    rng: Rng,
    keys: u64,
    now: u32,
    scratch: Vec<u8>,
    response: Vec<u8>,
}

impl Writer {
    fn new(memory: ByteSize) -> Result<Self> {
        let shard = shard(memory.0 as usize)?;
        Ok(Self {
            shard,
            rng: rng(0),
            keys: 0,
            now: STORED_AT,
            scratch: Vec::new(),
            response: Vec::new(),
        })
    }

    /// How many entries are held just before the first eviction.
    fn fill(mut self, sizes: &[usize]) -> usize {
        while self.shard.len() as u64 == self.keys {
            self.add(sizes);
        }
        self.keys as usize - 1
    }

    /// Adds `count` keys, among overwrites and lookups of recent ones.
    fn turn_over(&mut self, count: usize, sizes: &[usize]) {
        for added in 1..=count {
            self.add(sizes);
            let recent = self.keys.saturating_sub(count as u64)..self.keys;
            while self.rng.random_bool(OVERWRITE_SHARE) {
                let number = self.rng.random_range(recent.clone());
                self.put(number, sizes);
            }
            self.shard.get(&key(self.rng.random_range(recent), &mut self.scratch), self.now);
            if added % count.div_ceil(SECONDS_PER_TURNOVER) == 0 {
                self.now += 1;
                self.shard.settle(self.now);
            }
        }
    }

    fn add(&mut self, sizes: &[usize]) {
        self.put(self.keys, sizes);
        self.keys += 1;
    }

    fn put(&mut self, number: u64, sizes: &[usize]) {
        let mut data = vec![0; sizes[self.rng.random_range(0..sizes.len())]];
        self.rng.fill(&mut data[..]);
        let (key, ttl) =
            (key(number, &mut self.scratch), TTLS[self.rng.random_range(0..TTLS.len())]);
        write_answer(&key, ttl, &data, &mut self.response);
        Cache::put(&mut self.shard, &key, &self.response, self.now);
    }

    /// The size of each entry's data, and how many entries have not expired.
    fn contents(&mut self) -> (Vec<usize>, f64) {
        let (mut sizes, mut unexpired, mut parser) = (Vec::new(), 0.0, Parser::new());
        let (mut cursor, now) = (Some(0), self.now);
        while let Some(at) = cursor {
            cursor = self.shard.scan(at, now, |stored| {
                if let StoredEntry::Answer { message, as_of, .. } = stored {
                    let message = parser.parse(message).expect("a hit is well formed");
                    sizes.push(message.records()[0].data_span().len());
                    unexpired += f64::from(as_of == now);
                }
                Verdict::Keep
            });
        }
        (sizes, unexpired)
    }
}

fn key(number: u64, scratch: &mut Vec<u8>) -> Key<'_> {
    Key::new(Model::new(Mix::Cloudflare, SEED).entry(number, scratch).key.question.name, OPAQUE)
}
