//! The time of each kind of call on shards of different sizes.

use std::hint::black_box;

use anyhow::{Result, ensure};
use pith_cache::{Caller, Shard, Verdict};
use pith_loadgen::figures::count;
use pith_loadgen::layouts::Cache;
use pith_loadgen::traffic::{Answers, signatures};
use pith_protocol::dns::{Builder, Edns, Flags, NameBuf, Section, rtype};
use pith_protocol::{Advice, GetOptions, Key, Purge, Release, Subnet};
use pith_settings::parse;
use rand::RngExt;

use crate::check::Checker;
use crate::results::{Results, Table};
use crate::workload::{
    ASKED_AT, BATCH, STORED_AT, Stopwatch, Traffic, for_chunks, nanos_each, parse_count, rng,
    roomy_shard, uniform, write_scoped_answer,
};

/// One question in this many also has answers for subnets, and a large signed one.
const SPECIAL_SHARE: usize = 50;
const SUBNETS: u8 = 4;
/// Three keys and a signature, of RSA-2048.
const SIGNED_DATA: [(u16, usize); 4] =
    [(DNSKEY, 264), (DNSKEY, 264), (DNSKEY, 264), (rtype::RRSIG, 275)];
const DNSKEY: u16 = 48;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    traffic: Traffic,
    #[arg(long, default_value = "10k,2M,20M", value_delimiter = ',', value_parser = parse_count)]
    entries: Vec<usize>,
    /// How many calls of each kind to time in a round
    #[arg(long, default_value = "500k", value_parser = parse_count)]
    calls: usize,
    #[arg(long, default_value_t = 1, value_parser = parse::count_in(1..=1000_u32))]
    rounds: u32,
}

pub fn run(options: &Options) -> Result<Results> {
    let most = options.entries.iter().fold(0, |most, &entries| entries.max(most));
    let answers = &options.traffic.load_at_least(most, most)?;
    let mut table = Table::new("Nanoseconds per call, or per entry in a scan or purge");
    let column = |entries: usize| count(entries as u64);
    for &entries in &options.entries {
        for _ in 0..options.rounds {
            let shard = roomy_shard(answers)?;
            let mut bench = Bench {
                shard,
                answers,
                entries,
                calls: options.calls,
                stream: 0,
                times: Vec::new(),
            };
            bench.puts();
            bench.gets()?;
            bench.leases()?;
            bench.scans()?;
            bench.subnets()?;
            bench.signed()?;
            bench.removals()?;
            bench.times.iter().for_each(|(row, nanos)| table.add(row, [(column(entries), *nanos)]));
        }
    }
    if let [.., before, last] = options.entries[..] {
        let (before, last) = (column(before), column(last));
        for row in table.rows.iter().map(|row| row.name.clone()).collect::<Vec<_>>() {
            let medians = table.spread(&row, &last).zip(table.spread(&row, &before));
            table.add(
                &row,
                medians.map(|(a, b)| (format!("{last} ÷ {before}"), a.median / b.median)),
            );
        }
    }
    let facts = vec![options.traffic.fact()];
    Ok(Results { tables: vec![table], ..Results::new("Each kind of call, by entries held", facts) })
}

struct Bench<'a> {
    shard: Shard,
    answers: &'a Answers,
    entries: usize,
    calls: usize,
    stream: u64,
    times: Vec<(String, f64)>,
}

impl<'a> Bench<'a> {
    fn puts(&mut self) {
        let shard = &mut self.shard;
        let nanos = nanos_each(self.answers, 0..self.entries, |_, entries| {
            entries.chunks(BATCH).for_each(|batch| Cache::put_many(shard, batch, STORED_AT));
        });
        self.times.push(("insert, batched".into(), nanos));
        self.time("overwrite", |shard, entries| {
            entries.iter().for_each(|(key, response)| Cache::put(shard, key, response, STORED_AT));
        });
        self.time("overwrite, batched", |shard, entries| {
            Cache::put_many(shard, entries, STORED_AT)
        });
    }

    fn gets(&mut self) -> Result<()> {
        let mut checker = Checker::default();
        for entry in self.draw(self.entries).take(10_000).map(|number| self.answers.get(number)) {
            let hit = self.shard.get(&entry.key, ASKED_AT).unwrap_or_default();
            checker.check(entry, hit, ASKED_AT - STORED_AT)?;
        }
        self.time_lookups("hit", self.entries, true, |key| key)?;
        self.time_lookups("miss", self.entries, false, |key| Key { namespace: 1, ..key })
    }

    fn leases(&mut self) -> Result<()> {
        let (options, mut granted) = (GetOptions { want_lease: true, allow_stale: false }, 0);
        self.time("miss with a lease, and its release", |shard, entries| {
            for key in entries.iter().map(|&(key, _)| Key { namespace: 1, ..key }) {
                let found = shard.lookup(shard.prepare(&key), options, Caller::default(), ASKED_AT);
                if let Advice::Resolve(lease) = found.advice {
                    shard.release(&key, lease, Release::Abandoned, ASKED_AT);
                    granted += 1;
                }
            }
        });
        ensure!(granted == self.calls, "only {granted} leases were granted");
        Ok(())
    }

    fn scans(&mut self) -> Result<()> {
        let (mut cursor, mut met) = (Some(0), 0);
        self.time_whole("scan", |shard| {
            while let Some(at) = cursor {
                cursor = shard.scan(at, ASKED_AT, |stored| {
                    black_box(stored);
                    met += 1;
                    Verdict::Keep
                });
            }
        });
        ensure!(met == self.entries, "the scan met {met} entries");
        let name: NameBuf = "www.example.invalid".parse()?;
        self.time_whole("purge of a name", |shard| {
            _ = shard.purge(Purge::Name(name.as_name()), ASKED_AT)
        });
        Ok(())
    }

    fn subnets(&mut self) -> Result<()> {
        let scoped = |key: Key<'a>, network: u8| Key {
            subnet: Some(Subnet::new([10, 0, network, 0].into(), 24)),
            ..Key::new(key.question.name, rtype::A)
        };
        let keys = |key| (0..SUBNETS).map(move |network| scoped(key, network));
        self.store_special("subnet insert", keys, write_scoped_answer);
        let mut rng = rng(0);
        self.time_lookups("subnet hit", self.special(), true, |key| {
            scoped(key, rng.random_range(0..SUBNETS))
        })
    }

    fn signed(&mut self) -> Result<()> {
        let signed = |key: Key<'a>| Key { dnssec_ok: true, ..Key::new(key.question.name, DNSKEY) };
        let (mut rng, mut data) = (rng(0), [0; 512]);
        self.store_special(
            "signed 1.1 kB insert",
            |key| [signed(key)],
            |key, out| {
                out.clear();
                let mut response = Builder::new(out, 0, Flags::RESPONSE, key.question);
                for (rtype, len) in SIGNED_DATA {
                    // What comes first reads as an RRSIG's fields and the root as its signer.
                    rng.fill(&mut data[19..]);
                    let times = [3600, signatures::lasting(0)].map(u32::to_be_bytes);
                    data[4..12].copy_from_slice(times.as_flattened());
                    response.record(Section::Answer, key.question.name, rtype, 3600, &data[..len]);
                }
                response.edns(&Edns::new(true, &[])).finish().expect("four records fit");
            },
        );
        self.time_lookups("signed 1.1 kB hit", self.special(), true, signed)
    }

    fn removals(&mut self) -> Result<()> {
        let (shard, step) = (&mut self.shard, self.entries.div_ceil(self.calls).max(4));
        let nanos = nanos_each(self.answers, (0..self.entries).step_by(step), |keys, _| {
            keys.iter().for_each(|key| _ = shard.delete(key, ASKED_AT));
        });
        self.times.push(("delete".into(), nanos));
        self.time_whole("purge of all", |shard| _ = shard.purge(Purge::All, ASKED_AT));
        ensure!(self.shard.is_empty(), "the purge left entries");
        Ok(())
    }

    fn special(&self) -> usize {
        self.entries.div_ceil(SPECIAL_SHARE)
    }

    /// Stores more answers for the names of the first entries.
    fn store_special<K: IntoIterator<Item = Key<'a>>>(
        &mut self,
        row: &str,
        keys: impl Fn(Key<'a>) -> K,
        mut write: impl FnMut(&Key<'_>, &mut Vec<u8>),
    ) {
        let (mut watch, mut response) = (Stopwatch::default(), Vec::new());
        for key in self.answers.iter().take(self.special()).flat_map(|entry| keys(entry.key)) {
            write(&key, &mut response);
            watch.time(1, || Cache::put(&mut self.shard, &key, &response, STORED_AT));
        }
        self.times.push((row.into(), watch.nanos_each()));
    }

    /// Looks up keys made from those of the first `among` entries, one by one and in batches.
    fn time_lookups(
        &mut self,
        row: &str,
        among: usize,
        should_hit: bool,
        mut change: impl FnMut(Key<'a>) -> Key<'a>,
    ) -> Result<()> {
        for is_batched in [false, true] {
            let (mut watch, mut as_expected) = (Stopwatch::default(), 0);
            let mut found = |hit: Option<&[u8]>| {
                as_expected += usize::from(black_box(hit).is_some() == should_hit)
            };
            for_chunks(self.answers, self.draw(among), |keys, _| {
                let keys: Vec<_> = keys.iter().map(|&key| change(key)).collect();
                watch.time(keys.len(), || match is_batched {
                    true => keys
                        .chunks(BATCH)
                        .for_each(|batch| self.shard.get_many(batch, ASKED_AT, &mut found)),
                    false => keys.iter().for_each(|key| found(self.shard.get(key, ASKED_AT))),
                });
            });
            ensure!(as_expected == self.calls, "only {as_expected} lookups were a {row}");
            self.times.push((
                format!("{row}{}", if is_batched { ", batched" } else { "" }),
                watch.nanos_each(),
            ));
        }
        Ok(())
    }

    fn time(&mut self, row: &str, mut work: impl FnMut(&mut Shard, &[(Key<'a>, &'a [u8])])) {
        let nanos = nanos_each(self.answers, self.draw(self.entries), |_, entries| {
            entries.chunks(BATCH).for_each(|batch| work(&mut self.shard, batch));
        });
        self.times.push((row.into(), nanos));
    }

    fn time_whole(&mut self, row: &str, work: impl FnOnce(&mut Shard)) {
        let mut watch = Stopwatch::default();
        watch.time(self.shard.len(), || work(&mut self.shard));
        self.times.push((row.into(), watch.nanos_each()));
    }

    /// Other draws each time, lest one measurement warm the CPU's cache for the next.
    fn draw(&mut self, among: usize) -> impl Iterator<Item = usize> + use<> {
        self.stream += 1;
        uniform(among, self.calls, self.stream)
    }
}
