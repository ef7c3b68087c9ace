//! What the symbol table saves, by storing each question's name beside one that cannot shrink.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use pith_cache::Shard;
use pith_loadgen::layouts::Cache;
use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::Key;
use pith_protocol::dns::{Name, rtype};
use rand::RngExt;

use crate::results::{Results, Table};
use crate::workload::{SEED, STORED_AT, parse_count, rng, roomy_shard, write_answer};

#[derive(clap::Args)]
pub struct Options {
    /// Message files to measure, besides the generated mixes
    files: Vec<PathBuf>,
    /// The message file that the table was trained on. Its names are left out of all others
    #[arg(long, value_name = "FILE")]
    trained_on: Option<PathBuf>,
    /// The most entries to take from each
    #[arg(long, default_value = "200k", value_parser = parse_count)]
    entries: usize,
}

pub fn run(options: &Options) -> Result<Results> {
    let mut table = Table::new("Mean bytes");
    let trained =
        options.trained_on.as_deref().map(|path| Answers::read(path, Answers::MAX)).transpose()?;
    if let Some(trained) = &trained {
        table.add("the training file", measure(trained)?);
    }
    let known: HashSet<_> =
        trained.iter().flat_map(Answers::iter).map(|entry| entry.key.question.name).collect();
    for path in &options.files {
        let answers = Answers::read_if(path, options.entries, |entry| {
            !known.contains(&entry.key.question.name)
        })?;
        table.add(&path.display().to_string(), measure(&answers)?);
    }
    for (name, mix) in
        [("the resolver mix", Mix::Resolver), ("the cloudflare mix", Mix::Cloudflare)]
    {
        table.add(name, measure(&Answers::generate(Model::new(mix, SEED), options.entries)?)?);
    }
    let mut results = Results::new("The symbol table on other names", Vec::new());
    results.tables.push(table);
    results
        .notes
        .push("Names are those of the questions. An entry is without its slot in the index.");
    Ok(results)
}

fn measure(answers: &Answers) -> Result<[(&'static str, f64); 7]> {
    let (mut whole, mut plain, mut scrambled) =
        (roomy_shard(answers)?, roomy_shard(answers)?, roomy_shard(answers)?);
    let (mut rng, mut response, mut seen) = (rng(0), Vec::new(), HashSet::new());
    let (mut message_bytes, mut name_bytes) = (0, 0);
    let mut store = |shard: &mut Shard, name: Name<'_>| {
        let key = Key::new(name, rtype::A);
        write_answer(&key, 300, &[192, 0, 2, 1], &mut response);
        Cache::put(shard, &key, &response, STORED_AT);
    };
    for entry in answers.iter() {
        if whole.put(&entry.key, entry.response, STORED_AT).is_ok() {
            message_bytes += entry.response.len();
        }
        let name = entry.key.question.name;
        if seen.insert(name) {
            name_bytes += name.as_bytes().len();
            store(&mut plain, name);
            let mut bytes = name.as_bytes().to_vec();
            for suffix in name.ancestors().map(Name::as_bytes) {
                let label =
                    &mut bytes[name.as_bytes().len() - suffix.len()..][1..=suffix[0].into()];
                label.fill_with(|| rng.random_range(0x80..=0xFF));
            }
            store(&mut scrambled, Name::new(&bytes)?);
        }
    }
    let mean = |shard: &Shard| shard.statistics().memory.entry_bytes as f64 / shard.len() as f64;
    let name = name_bytes as f64 / seen.len() as f64;
    // A name that cannot shrink takes one byte more than on the wire.
    let packed = name + 1.0 - (mean(&scrambled) - mean(&plain));
    Ok([
        ("names", seen.len() as f64),
        ("name on the wire", name),
        ("name packed", packed),
        ("packed, %", 100.0 * packed / name),
        ("cacheable", whole.len() as f64),
        ("message", message_bytes as f64 / whole.len() as f64),
        ("entry", mean(&whole)),
    ])
}
