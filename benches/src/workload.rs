//! Where entries come from, and how calls on them are timed.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pith_cache::{Config, Shard};
use pith_loadgen::traffic::{Answers, Entry, Mix, Model};
use pith_protocol::Key;
use pith_protocol::dns::{Builder, ClientSubnet, Edns, Flags, Section, rtype};
use pith_settings::parse;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

pub const SEED: u64 = 1;
/// The Unix second at which entries are stored, and that at which they are looked up.
pub const STORED_AT: u32 = 1_800_000_000;
pub const ASKED_AT: u32 = STORED_AT + 1;
/// How many keys a batch call gets.
pub const BATCH: usize = 64;
/// A record type for private use, whose data may be anything.
pub const OPAQUE: u16 = 65_280;

/// Requests are put in the CPU's cache this many at a time, as a read from a socket would leave them.
const CHUNK: usize = 16 * BATCH;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Traffic {
    /// Take entries from a message file instead of the cloudflare mix
    #[arg(long)]
    pub file: Option<PathBuf>,
}

impl Traffic {
    /// Up to `count` cacheable entries without a subnet.
    pub fn load(&self, count: usize) -> Result<Answers> {
        let Some(path) = &self.file else {
            return Answers::generate(Model::new(Mix::Cloudflare, SEED), count);
        };
        let mut judge = shard(Config::MIN_MEMORY)?;
        Answers::read_if(path, count, |Entry { key, response }| {
            key.subnet.is_none()
                && judge.put(&key, response, STORED_AT).is_ok()
                && judge.get(&key, ASKED_AT).is_some()
        })
    }

    /// As [`load`](Self::load), but fails if there are fewer than `needed`.
    pub fn load_at_least(&self, needed: usize, count: usize) -> Result<Answers> {
        let answers = self.load(count)?;
        let found = answers.len();
        ensure!(found >= needed, "the file has {found} cacheable answers but {needed} are needed");
        Ok(answers)
    }

    pub fn fact(&self) -> (&'static str, String) {
        let file = self.file.as_ref().map(|path| path.display().to_string());
        ("traffic", file.unwrap_or_else(|| "the cloudflare mix".to_owned()))
    }
}

/// Reads a count such as `5000`, `10k` or `1.5M`.
pub fn parse_count(text: &str) -> Result<usize, parse::Invalid> {
    parse::count_in(1..=Answers::MAX)(text)
}

pub fn rng(stream: u64) -> Rng {
    Rng::seed_from_u64(SEED + stream)
}

/// `count` uniform draws from the numbers below `end`.
pub fn uniform(end: usize, count: usize, stream: u64) -> impl Iterator<Item = usize> {
    let mut rng = rng(stream);
    (0..count).map(move |_| rng.random_range(0..end))
}

/// Settings under which a shard does the same on each run.
pub fn config(memory: usize) -> Config {
    Config { secret: SEED, ..Config::new(memory) }
}

pub fn shard(memory: usize) -> Result<Shard> {
    Ok(Shard::new(config(memory))?)
}

/// A shard that evicts none of `answers`, with `pithd`'s default memory if that is enough.
pub fn roomy_shard(answers: &Answers) -> Result<Shard> {
    shard((((answers.mean_len() + 16.0) * answers.len() as f64) as usize).max(1 << 30))
}

/// Replaces `out` with a response of one record.
pub fn write_answer(key: &Key<'_>, ttl: u32, data: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let question = key.question;
    Builder::new(out, 0, Flags::RESPONSE, question)
        .record(Section::Answer, question.name, question.qtype, ttl, data)
        .finish()
        .expect("the data is short");
}

/// A response with one address, whose scope is the key's whole subnet.
pub fn write_scoped_answer(key: &Key<'_>, out: &mut Vec<u8>) {
    let source = key.subnet.expect("the key has a subnet");
    let (option, len) = ClientSubnet { source, scope: source.prefix() }.to_option();
    out.clear();
    Builder::new(out, 0, Flags::RESPONSE, key.question)
        .record(Section::Answer, key.question.name, rtype::A, 3600, &[192, 0, 2, 1])
        .edns(&Edns::new(false, &option[..len]))
        .finish()
        .expect("the data is short");
}

/// Gives `visit` the numbered entries, a chunk at a time.
pub fn for_chunks<'a>(
    answers: &'a Answers,
    mut numbers: impl Iterator<Item = usize>,
    mut visit: impl FnMut(&[Key<'a>], &[(Key<'a>, &'a [u8])]),
) {
    loop {
        let chunk: Vec<_> = numbers.by_ref().take(CHUNK).map(|number| number as u64).collect();
        if chunk.is_empty() {
            return;
        }
        answers.prefetch(&chunk);
        let entries = chunk.iter().map(|&number| answers.get(number as usize));
        let entries: Vec<_> = entries.map(|entry| (entry.key, entry.response)).collect();
        visit(&entries.iter().map(|entry| entry.0).collect::<Vec<_>>(), &entries);
    }
}

/// The nanoseconds that `work` takes for each entry, without those of fetching the entries.
pub fn nanos_each<'a>(
    answers: &'a Answers,
    numbers: impl Iterator<Item = usize>,
    mut work: impl FnMut(&[Key<'a>], &[(Key<'a>, &'a [u8])]),
) -> f64 {
    let mut watch = Stopwatch::default();
    for_chunks(answers, numbers, |keys, entries| watch.time(keys.len(), || work(keys, entries)));
    watch.nanos_each()
}

#[derive(Default)]
pub struct Stopwatch {
    elapsed: Duration,
    calls: usize,
}

impl Stopwatch {
    #[inline]
    pub fn time(&mut self, calls: usize, work: impl FnOnce()) {
        let start = Instant::now();
        work();
        self.elapsed += start.elapsed();
        self.calls += calls;
    }

    pub fn nanos_each(&self) -> f64 {
        self.elapsed.as_nanos() as f64 / self.calls as f64
    }
}
