//! Measures one subject, in a process that has held no other.

use std::collections::VecDeque;
use std::hint::black_box;

use anyhow::{Result, ensure};
use pith_daemon::process::resident_bytes;
use pith_loadgen::layouts::Cache;
use pith_loadgen::layouts::cloudflare::{Start, Step1, Step2, Step3, Step4, Step5};
use pith_loadgen::layouts::wire::WireMap;
use pith_loadgen::traffic::Answers;
use serde::{Deserialize, Serialize};

use crate::check::Checker;
use crate::segcache_peer;
use crate::tracker;
use crate::workload::{
    ASKED_AT, BATCH, STORED_AT, Traffic, for_chunks, nanos_each, roomy_shard, uniform,
};

pub const NET: &str = "net B";
pub const ALLOCATED: &str = "allocated B";
const ALLOCATIONS: &str = "allocations";
pub const RESIDENT: &str = "resident B";
const SETTLED: &str = "settled B";
pub const INSERTS: &str = "k inserts/s";
pub const LOOKUP: &str = "lookup ns";
pub const BATCH_INSERTS: &str = "batched k inserts/s";
pub const BATCH_LOOKUP: &str = "batched lookup ns";

/// Segcache's table may refuse a few keys.
const LEAST_HELD: f64 = 0.99;

pub type Figures = Vec<(String, f64)>;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Subject {
    Start,
    Step1,
    Step2,
    Step3,
    Step4,
    Step5,
    Map,
    Segcache,
    Pith,
}

impl Subject {
    pub fn label(self) -> &'static str {
        match self {
            Self::Start => "starting layout",
            Self::Step1 => "step 1: boxed slices",
            Self::Step2 => "step 2: one list",
            Self::Step3 => "step 3: owner left out",
            Self::Step4 => "step 4: boxed variants",
            Self::Step5 => "step 5: wire bytes",
            Self::Map => "map of wire messages",
            Self::Segcache => "Segcache",
            Self::Pith => "pith",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub traffic: Traffic,
    pub subject: Subject,
    pub entries: usize,
    pub lookups: usize,
    pub churn: u8,
}

/// Takes a [`Job`] and prints its [`Figures`], both as JSON.
pub fn serve(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job)?;
    let entries = job.entries;
    let spare = if job.churn > 0 { entries / 4 } else { 0 };
    let answers =
        &tracker::without_freeing(|| job.traffic.load_at_least(entries, entries + spare))?;
    let figures = match job.subject {
        Subject::Start => job.measure(answers, || Ok(Start::new(entries))),
        Subject::Step1 => job.measure(answers, || Ok(Step1::new(entries))),
        Subject::Step2 => job.measure(answers, || Ok(Step2::new(entries))),
        Subject::Step3 => job.measure(answers, || Ok(Step3::new(entries))),
        Subject::Step4 => job.measure(answers, || Ok(Step4::new(entries))),
        Subject::Step5 => job.measure(answers, || Ok(Step5::new(entries))),
        Subject::Map => job.measure(answers, || Ok(WireMap::new(entries))),
        Subject::Segcache => {
            let plan = segcache_peer::Plan::fitting(answers.iter().take(entries));
            job.measure(answers, || plan.build())
        }
        Subject::Pith => job.measure(answers, || roomy_shard(answers)),
    }?;
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}

impl Job {
    fn measure<C: Cache>(
        &self,
        answers: &Answers,
        new: impl Fn() -> Result<C>,
    ) -> Result<Vec<(&'static str, f64)>> {
        let mut held: Vec<_> = (0..self.entries).collect();
        let mut spare = VecDeque::with_capacity(answers.len() - self.entries + 1);
        spare.extend(self.entries..answers.len());
        let before = resident_bytes() as f64;
        let grown = || resident_bytes() as f64 - before;

        let mut cache = new()?;
        let insert = nanos_each(answers, 0..self.entries, |_, entries| {
            entries.iter().for_each(|(key, response)| cache.put(key, response, STORED_AT));
        });
        let filled = grown();
        let count = count_right(&mut cache, answers, &held)?;
        ensure!(count >= LEAST_HELD * self.entries as f64, "it holds only {count} entries");
        let mut memory = vec![(RESIDENT, filled / count)];
        let lookup = nanos_each(answers, uniform(self.entries, self.lookups, 0), |keys, _| {
            keys.iter().for_each(|key| _ = black_box(cache.get(key, ASKED_AT)));
        });
        let mut speed = vec![(INSERTS, 1e6 / insert), (LOOKUP, lookup)];
        if C::BATCHES {
            speed.push((BATCH_LOOKUP, self.batched_lookup(&mut cache, answers)));
        }
        if self.churn > 0 {
            self.replace_entries(&mut cache, answers, &mut held, &mut spare);
            memory.push((SETTLED, grown() / count_right(&mut cache, answers, &held)?));
        }
        if C::BATCHES {
            // The first cache is kept meanwhile, so that this one too has to touch new memory.
            speed.push((BATCH_INSERTS, 1e6 / self.batched_insert(new()?, answers)?));
        }
        drop(cache);
        Ok([self.tracked(answers, new, count)?, memory, speed].concat())
    }

    fn batched_lookup(&self, cache: &mut impl Cache, answers: &Answers) -> f64 {
        nanos_each(answers, uniform(self.entries, self.lookups, 1), |keys, _| {
            for batch in keys.chunks(BATCH) {
                cache.get_many(batch, ASKED_AT, |hit| _ = black_box(hit));
            }
        })
    }

    fn batched_insert(&self, mut cache: impl Cache, answers: &Answers) -> Result<f64> {
        let nanos = nanos_each(answers, 0..self.entries, |_, entries| {
            entries.chunks(BATCH).for_each(|batch| cache.put_many(batch, STORED_AT));
        });
        let sample: Vec<_> = (0..self.entries).step_by(16).collect();
        ensure!(
            count_right(&mut cache, answers, &sample)? == sample.len() as f64,
            "entries are lost"
        );
        Ok(nanos)
    }

    /// Swaps random entries for others, so that blocks are freed in no order and refilled with other sizes.
    fn replace_entries(
        &self,
        cache: &mut impl Cache,
        answers: &Answers,
        held: &mut [usize],
        spare: &mut VecDeque<usize>,
    ) {
        let places = uniform(held.len(), held.len() * usize::from(self.churn), 2);
        let swaps = places.flat_map(|place| {
            spare.push_back(held[place]);
            let new = spare.pop_front().expect("one was just added");
            [std::mem::replace(&mut held[place], new), new]
        });
        for_chunks(answers, swaps, |_, entries| {
            for [(old, _), (new, response)] in entries.as_chunks().0 {
                cache.delete(old, STORED_AT);
                cache.put(new, response, STORED_AT);
            }
            cache.settle(STORED_AT);
        });
    }

    fn tracked<C: Cache>(
        &self,
        answers: &Answers,
        new: impl Fn() -> Result<C>,
        count: f64,
    ) -> Result<Vec<(&'static str, f64)>> {
        let (cache, counts) = tracker::track(|| {
            let mut cache = new()?;
            for entry in answers.iter().take(self.entries) {
                cache.put(&entry.key, entry.response, STORED_AT);
            }
            anyhow::Ok(cache)
        });
        let allocated = counts.allocated + cache?.mapped_bytes();
        let totals = [
            (NET, allocated - counts.freed),
            (ALLOCATED, allocated),
            (ALLOCATIONS, counts.allocations),
        ];
        Ok(totals.map(|(column, total)| (column, total as f64 / count)).into())
    }
}

/// How many of the numbered entries are held. Fails if any answer is wrong.
fn count_right(cache: &mut impl Cache, answers: &Answers, numbers: &[usize]) -> Result<f64> {
    let (mut checker, mut count) = (Checker::default(), Ok(0.0));
    for batch in numbers.chunks(BATCH) {
        let entries: Vec<_> = batch.iter().map(|&number| answers.get(number)).collect();
        let (keys, mut entries) =
            (entries.iter().map(|e| e.key).collect::<Vec<_>>(), entries.iter());
        cache.get_many(&keys, ASKED_AT, |hit| {
            if let (Some(&entry), Some(hit), &Ok(so_far)) = (entries.next(), hit, &count) {
                count = checker.check(entry, hit, ASKED_AT - STORED_AT).map(|()| so_far + 1.0);
            }
        });
    }
    count
}
