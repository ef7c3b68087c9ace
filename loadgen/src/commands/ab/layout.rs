//! One allocator's turn with a layout that allocates for each entry, in a process of its own.
//!
//! Its memory figures are the growth of that process since before the cache was made.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};
use pith_server::allocator::Allocator;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Arguments, Turn};
use crate::commands::workload::Traffic;
use crate::dialect::Hit;
use crate::dialect::meaning::Digester;
use crate::driver::Tally;
use crate::figures::{Figures, Metric};
use crate::layouts::cloudflare::{Start, Step1, Step2, Step3, Step4, Step5};
use crate::layouts::wire::WireMap;
use crate::layouts::{Cache, Layout};
use crate::process::{Process, memory_of, this_program};
use crate::progress;
use crate::target::Timeline;
use crate::traffic::{Answers, Entry};

/// Time stands still, so nothing expires.
const NOW: u32 = 0;
/// The share of hits whose entry is deleted, to be stored again at its next lookup.
const DELETED_SHARE: f64 = 0.25;
/// How often the churn stops to look at the memory.
const STRETCHES: u64 = 20;

#[derive(serde::Serialize, serde::Deserialize)]
struct Job {
    layout: Layout,
    traffic: Traffic,
    operations: u64,
}

pub(super) fn play(
    arguments: &Arguments,
    layout: Layout,
    allocator: Allocator,
    label: String,
) -> Result<Turn> {
    progress::show(label + "churn");
    let job = Job {
        layout,
        traffic: arguments.traffic.clone(),
        operations: arguments.churn_operations(),
    };
    let mut command = this_program("layout-trial")?;
    command.arg(serde_json::to_string(&job)?).env(Allocator::VARIABLE, allocator.to_string());
    let line = Process::spawn(command.stdout(Stdio::piped()), None)?.first_line()?;
    Ok(serde_json::from_str(&line)?)
}

/// Takes a job and prints its turn, both as JSON.
pub fn serve(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job)?;
    let answers = &job.traffic.load()?.answers;
    let turn = match job.layout {
        Layout::Start => job.measure(answers, Start::new),
        Layout::Step1 => job.measure(answers, Step1::new),
        Layout::Step2 => job.measure(answers, Step2::new),
        Layout::Step3 => job.measure(answers, Step3::new),
        Layout::Step4 => job.measure(answers, Step4::new),
        Layout::Step5 => job.measure(answers, Step5::new),
        Layout::Map => job.measure(answers, WireMap::new),
    }?;
    println!("{}", serde_json::to_string(&turn)?);
    Ok(())
}

impl Job {
    fn measure<C: Cache>(&self, answers: &Answers, new: fn(usize) -> C) -> Result<Turn> {
        let resident = || Ok::<_, anyhow::Error>(memory_of(std::process::id())?.resident);
        let (mut timeline, before) = (Timeline::default(), resident()?);
        let growth = || resident().map(|now| now.saturating_sub(before));

        let mut cache = new(answers.len());
        answers.iter().for_each(|Entry { key, response }| cache.put(&key, response, NOW));
        let filled = growth()?;
        timeline.note(filled, None);

        let (mut rng, started) =
            (Xoshiro256PlusPlus::seed_from_u64(self.traffic.seed), Instant::now());
        let stretch = self.operations.div_ceil(STRETCHES);
        for _ in 0..STRETCHES {
            for _ in 0..stretch {
                let Entry { key, response } = answers.get(rng.random_range(0..answers.len()));
                match cache.get(&key, NOW) {
                    None => cache.put(&key, response, NOW),
                    Some(_) if rng.random_bool(DELETED_SHARE) => cache.delete(&key, NOW),
                    Some(_) => {}
                }
            }
            timeline.note(growth()?, None);
        }
        let rate = (stretch * STRETCHES) as f64 / started.elapsed().as_secs_f64();
        let peak = timeline.moments.iter().map(|moment| moment.resident_bytes).fold(0, u64::max);
        let figures = Figures::from([
            (Metric::OperationsPerSecond, rate),
            (Metric::FilledBytes, filled as f64),
            (Metric::PeakBytes, peak as f64),
            (Metric::SettledBytes, growth()?.min(peak) as f64),
            (Metric::Entries, count_right(&mut cache, answers)? as f64),
        ]);
        Ok(Turn { figures, timeline: timeline.moments, churn: Tally::default() })
    }
}

/// How many entries are held. Fails if any answer is wrong.
fn count_right(cache: &mut impl Cache, answers: &Answers) -> Result<u64> {
    let (mut digester, mut held) = (Digester::default(), 0);
    for entry in answers.iter() {
        let Some(value) = cache.get(&entry.key, NOW) else { continue };
        let is_right = digester.means_the_same(&entry, Hit { value, stale: false });
        ensure!(is_right, "wrong answer for {}", entry.key.question.name);
        held += 1;
    }
    Ok(held)
}
