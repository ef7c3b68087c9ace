//! Lookups on one and two pinned threads, with each shard behind a mutex as in `pithd`.

use std::hint::black_box;
use std::sync::{Barrier, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use pith_cache::Shard;
use pith_daemon::process::{allowed_cpus, pin_to};
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::layouts::Cache;
use pith_loadgen::traffic::Answers;
use pith_protocol::Key;
use pith_protocol::dns::Question;
use pith_protocol::route::Route;
use pith_settings::parse;

use crate::results::{Results, Table};
use crate::workload::{
    ASKED_AT, BATCH, STORED_AT, Traffic, for_chunks, parse_count, roomy_shard, uniform,
};

const SHARDS: usize = 2;
const RATE: &str = "million lookups/s";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    traffic: Traffic,
    /// How many entries each shard holds
    #[arg(long, default_value = "1M", value_parser = parse_count)]
    entries: usize,
    /// How many lookups each thread makes in a round
    #[arg(long, default_value = "1M", value_parser = parse_count)]
    lookups: usize,
    #[arg(long, default_value_t = 5, value_parser = parse::count_in(1..=1000_u32))]
    rounds: u32,
}

#[derive(Clone, Copy)]
enum Case {
    Alone,
    Local,
    Borrowed,
    Hot,
}

/// Apart from its neighbour, so that the two share no cache line.
#[repr(align(128))]
struct Locked(Mutex<Shard>);

/// Each question of one thread's lookups, with its shard and the key's DO and CD bits.
struct Requests(Vec<u8>);

pub fn run(options: &Options) -> Result<Results> {
    let cores = allowed_cpus().context("cannot list the CPUs")?;
    let [first, .., last] = cores[..] else { bail!("this benchmark needs two CPUs") };
    let answers =
        options.traffic.load_at_least(SHARDS * options.entries, SHARDS * options.entries)?;
    let shards = [roomy_shard(&answers)?, roomy_shard(&answers)?].map(|shard| Locked(shard.into()));
    let mut owned: [Vec<usize>; SHARDS] = Default::default();
    for (number, entry) in answers.iter().enumerate() {
        let owner = owner(&entry.key);
        Cache::put(&mut *shards[owner].lock(), &entry.key, entry.response, STORED_AT);
        owned[owner].push(number);
    }
    ensure!(
        owned.iter().all(|numbers| !numbers.is_empty()),
        "a shard is empty; give more --entries"
    );

    let cases = [Case::Alone, Case::Local, Case::Borrowed, Case::Hot];
    let requests = cases.map(|case| {
        let threads = if let Case::Alone = case { 1 } else { SHARDS };
        let requests = (0..threads).map(|thread| {
            let draws = |end| uniform(end, options.lookups, thread as u64);
            match case {
                Case::Alone | Case::Local => {
                    Requests::new(&answers, draws(owned[thread].len()).map(|at| owned[thread][at]))
                }
                Case::Borrowed => Requests::new(&answers, draws(answers.len())),
                Case::Hot => Requests::new(&answers, draws(1)),
            }
        });
        requests.collect::<Vec<_>>()
    });

    let mut table = Table::new(format!("In batches of {BATCH}, with one lock of a shard for each"));
    for (_, case) in interleave(&cases, options.rounds) {
        let requests = &requests[case as usize];
        let (hits, seconds) = race(&shards, requests, [first, last]);
        ensure!(hits == requests.len() * options.lookups, "only {hits} lookups hit");
        table.add(case.label(), [(RATE, hits as f64 / seconds / 1e6)]);
    }
    let alone = table.rounds(Case::Alone.label(), RATE).to_vec();
    for case in cases.map(Case::label) {
        for (rate, alone) in table.rounds(case, RATE).to_vec().iter().zip(&alone) {
            table.add(case, [("times one core", rate / alone)]);
        }
    }
    let facts = vec![options.traffic.fact(), ("entries per shard", count(options.entries as u64))];
    Ok(Results { tables: vec![table], ..Results::new("Two shards on two cores", facts) })
}

/// All threads' hits, and the seconds until the last was done.
fn race(shards: &[Locked; SHARDS], requests: &[Requests], cores: [usize; SHARDS]) -> (usize, f64) {
    let barrier = &Barrier::new(requests.len());
    std::thread::scope(|scope| {
        let threads = requests.iter().zip(cores).enumerate().map(|(home, (requests, core))| {
            scope.spawn(move || {
                let pinned = pin_to(&[core]);
                barrier.wait();
                pinned.expect("the CPU is among those allowed");
                let start = Instant::now();
                (requests.serve(shards, home), start.elapsed().as_secs_f64())
            })
        });
        let results =
            threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().expect("no panic"));
        results.fold((0, 0.0), |(all, longest), (hits, seconds)| (all + hits, seconds.max(longest)))
    })
}

fn owner(key: &Key<'_>) -> usize {
    Route::of(key.question.name).shard(SHARDS)
}

impl Requests {
    fn new(answers: &Answers, numbers: impl Iterator<Item = usize>) -> Self {
        let mut bytes = Vec::new();
        for_chunks(answers, numbers, |keys, _| {
            for key in keys {
                bytes.extend([
                    owner(key) as u8,
                    key.dnssec_ok.into(),
                    key.checking_disabled.into(),
                ]);
                key.question.write(&mut bytes);
            }
        });
        Self(bytes)
    }

    /// Returns the number of hits.
    fn serve(&self, shards: &[Locked; SHARDS], home: usize) -> usize {
        let (mut rest, mut hits) = (&self.0[..], 0);
        let mut batches: [Vec<Key<'_>>; SHARDS] = Default::default();
        while !rest.is_empty() {
            for _ in 0..BATCH {
                let &[shard, dnssec_ok, checking_disabled, ref tail @ ..] = rest else { break };
                let question = Question::read(tail, 0).expect("it was written as one");
                let (dnssec_ok, checking_disabled) = (dnssec_ok != 0, checking_disabled != 0);
                batches[usize::from(shard)].push(Key {
                    dnssec_ok,
                    checking_disabled,
                    ..question.into()
                });
                rest = &tail[question.wire_len()..];
            }
            // As in `pithd`, a thread takes whichever shard is free, and spins while none is.
            let mut turns = (home..).map(|step| step % SHARDS);
            while batches.iter().any(|batch| !batch.is_empty())
                && let Some(shard) = turns.next()
            {
                if !batches[shard].is_empty()
                    && let Ok(mut locked) = shards[shard].0.try_lock()
                {
                    let found = |hit: Option<&[u8]>| hits += usize::from(black_box(hit).is_some());
                    locked.get_many(&batches[shard], ASKED_AT, found);
                    batches[shard].clear();
                }
                std::hint::spin_loop();
            }
        }
        hits
    }
}

impl Locked {
    fn lock(&self) -> std::sync::MutexGuard<'_, Shard> {
        self.0.lock().expect("no panic")
    }
}

impl Case {
    fn label(self) -> &'static str {
        match self {
            Self::Alone => "one core, local keys",
            Self::Local => "two cores, local keys",
            Self::Borrowed => "two cores, half of the keys borrowed",
            Self::Hot => "two cores, one hot key",
        }
    }
}
