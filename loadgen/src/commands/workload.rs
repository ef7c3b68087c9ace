//! The flags that choose traffic, and the entries that they stand for.

use std::path::PathBuf;

use anyhow::Result;
use pith_cache::{Config, Shard};
use pith_settings::parse::{count_in, number_in};
use serde::{Deserialize, Serialize};

use super::flags::name_of;
use crate::driver::{Action, Order, Pool, Synthetic};
use crate::figures::{count, three_digits};
use crate::progress;
use crate::traffic::{Answers, Lookups, Mix, Model, Popularity, unix_seconds};

const USUAL_ENTRIES: u64 = 1_000_000;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Traffic")]
pub struct Traffic {
    #[arg(long, value_enum, default_value_t = Mix::Resolver)]
    pub mix: Mix,
    /// Take the entries from a message file instead of a mix, and look them up uniformly
    #[arg(long, conflicts_with = "mix")]
    pub file: Option<PathBuf>,
    /// Take only the responses of --file that are at least this long
    #[arg(long, value_name = "BYTES", requires = "file", value_parser = count_in(0..=65_535_usize))]
    pub min_length: Option<usize>,
    /// How many entries to store [default: 1M, or all of --file; 200k with --form dns]
    #[arg(long, value_parser = count_in(1..=Answers::MAX as u64))]
    pub entries: Option<u64>,
    /// The Zipf exponent of popularity; 0 is uniform [default: 1 for resolver and flood, else 0]
    #[arg(long, value_name = "EXPONENT", value_parser = number_in(0.0..=10.0))]
    pub zipf: Option<f64>,
    /// The share of lookups for names that never recur [default: 0.05 for resolver and flood]
    #[arg(long, value_name = "SHARE", value_parser = number_in(0.0..=1.0), conflicts_with = "file")]
    pub one_time: Option<f64>,
    /// The same seed gives the same traffic
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

/// The traffic, held in memory.
pub struct Workload {
    pub answers: Answers,
    pub summary: Summary,
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    mix: Option<Mix>,
    file: Option<String>,
    pub entries: usize,
    pub mean_response_bytes: f64,
    pub popularity: Popularity,
    seed: u64,
}

impl Traffic {
    pub fn popularity(&self) -> Popularity {
        let usual =
            if self.file.is_some() { Popularity::UNIFORM } else { Popularity::of(self.mix) };
        let (exponent, one_time) =
            (self.zipf.unwrap_or(usual.exponent), self.one_time.unwrap_or(usual.one_time));
        Popularity { exponent, one_time, ..usual }
    }

    pub fn load(&self) -> Result<Workload> {
        progress::show("preparing the entries".into());
        let answers = match &self.file {
            // Peers would store what pith refuses, and the two would no longer hold the same data.
            Some(path) => {
                let mut judge = Shard::new(Config::new(4 << 20))?;
                let limit = self.entries.map_or(usize::MAX, |entries| entries as usize);
                Answers::read_if(path, limit, |entry| {
                    entry.response.len() >= self.min_length.unwrap_or(0)
                        && judge.put(&entry.key, entry.response, unix_seconds()).is_ok()
                })?
            }
            None => Answers::generate(
                Model::new(self.mix, self.seed),
                self.entries.unwrap_or(USUAL_ENTRIES) as usize,
            )?,
        };
        let summary = Summary {
            mix: self.file.is_none().then_some(self.mix),
            file: self.file.as_ref().map(|path| path.display().to_string()),
            entries: answers.len(),
            mean_response_bytes: answers.mean_len(),
            popularity: self.popularity(),
            seed: self.seed,
        };
        Ok(Workload { answers, summary })
    }
}

impl Workload {
    /// The same traffic, as far as `answers` has kept it.
    pub fn narrowed_to(self, answers: Answers) -> Self {
        let popularity = Popularity { by_name: false, ..self.summary.popularity.stored_only() };
        let (entries, mean_response_bytes) = (answers.len(), answers.mean_len());
        Self {
            answers,
            summary: Summary { entries, mean_response_bytes, popularity, ..self.summary },
        }
    }

    /// The held entries, and the same again in other namespaces.
    pub fn pool(&self) -> Pool<'_> {
        Pool { answers: &self.answers, model: None, namespace: 0 }
    }

    /// Endless lookups of the held entries alone.
    pub fn gets(&self) -> Result<Synthetic<'_>> {
        let lookups = Lookups::new(
            self.answers.len(),
            self.summary.popularity.stored_only(),
            self.summary.seed,
        )?;
        Ok(self.pool().script(Action::Get, Order::Drawn { lookups, first: 0 }))
    }

    /// Endless lookups of the whole mix, as a resolver makes them.
    pub fn resolves(&self, namespace: u32) -> Result<Synthetic<'_>> {
        let Summary { mix, popularity, seed, entries, .. } = self.summary;
        let pool = Pool { model: mix.map(|mix| Model::new(mix, seed)), namespace, ..self.pool() };
        Ok(pool.script(
            Action::Resolve,
            Order::Drawn { lookups: Lookups::new(entries, popularity, seed)?, first: 0 },
        ))
    }
}

impl Summary {
    pub fn fact(&self) -> (&'static str, String) {
        let source = match (&self.file, self.mix) {
            (Some(file), _) => file.clone(),
            (None, mix) => format!("the {} mix", mix.map(name_of).unwrap_or_default()),
        };
        let order = match self.popularity.exponent {
            0.0 => "uniform".into(),
            exponent => format!("Zipf {exponent}"),
        };
        let Self { entries, mean_response_bytes, seed, .. } = *self;
        let (entries, bytes) = (count(entries as u64), three_digits(mean_response_bytes));
        ("traffic", format!("{source}, {entries} entries of {bytes} bytes, {order}, seed {seed}"))
    }
}
