//! The commands that move or search a whole cache, against their like in `redis-cli`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pith_loadgen::dialect::{Dialect, Form, Resp};
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::traffic::Answers;
use pith_protocol::message_file;

use crate::results::{Results, Table};
use crate::servers::{SAVING, Server};
use crate::workload::{Source, parse_count};

const INPUTS: [&str; 2] = ["messages", "commands"];

/// In the order in which they run. Each has pith's arguments and `redis-cli`'s.
const JOBS: [(&str, [&str; 2]); 4] = [
    ("import", ["import messages", "--pipe"]),
    ("snapshot", ["snapshot", "SAVE"]),
    ("export", ["export exported", "--rdb exported"]),
    ("purge", ["purge --zone purged.invalid", "--scan --count 10000 --pattern *purged.invalid*"]),
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[arg(long, default_value = "10k,20M", value_delimiter = ',', value_parser = parse_count)]
    entries: Vec<usize>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub fn run(options: &Options) -> Result<Results> {
    let mut tables = Vec::new();
    for &entries in &options.entries {
        let (answers, scratch) =
            (options.source.load_at_least(entries, entries)?, tempfile::tempdir()?);
        write_inputs(&answers, scratch.path())?;
        let mut table = Table::new(format!("Milliseconds for {} entries", count(entries as u64)));
        for (_, side) in interleave(&[0, 1], options.rounds) {
            let directory = tempfile::tempdir()?;
            let server = Server::saving(side, directory.path(), &answers)?;
            for (job, words) in JOBS {
                let millis =
                    time(client(side, &server, scratch.path())?.args(words[side].split(' ')))?;
                table.add(job, [(SAVING[side], millis)]);
            }
        }
        for (job, _) in JOBS {
            let [ours, theirs] = SAVING.map(|name| table.rounds(job, name).to_vec());
            let ratios =
                ours.iter().zip(theirs).map(|(ours, theirs)| ("times as fast", theirs / ours));
            ratios.for_each(|ratio| table.add(job, [ratio]));
        }
        tables.push(table);
    }
    let notes = vec![
        "Each server has one CPU, and its client another. A purge searches for a zone that is not there.",
        "pith's export leaves out what has expired since the import.",
    ];
    Ok(Results { tables, notes, ..Results::new("Commands", vec![options.source.fact()]) })
}

fn write_inputs(answers: &Answers, directory: &Path) -> Result<()> {
    let (mut resp, mut bytes) = (Resp::new(Form::Native, false), Vec::new());
    for (side, name) in INPUTS.into_iter().enumerate() {
        let mut file = BufWriter::new(File::create(directory.join(name))?);
        for entry in answers.iter() {
            bytes.clear();
            match side {
                0 => message_file::write(entry.response, &mut bytes),
                _ => resp.put(0, &entry, &mut bytes),
            }
            file.write_all(&bytes)?;
        }
        // Or the kernel would write it out during the first round.
        file.into_inner()?.sync_all()?;
    }
    Ok(())
}

fn client(side: usize, server: &Server, directory: &Path) -> Result<Command> {
    let mut command = Command::new("redis-cli");
    if side == 0 {
        command = Command::new(std::env::current_exe()?.with_file_name("pith"));
        command.env_clear().args(["--timeout", "10m", "--server", &server.address.to_string()]);
    } else {
        command.args(["-e", "-p", &server.address.port().to_string()]);
    }
    command.current_dir(directory).stdin(File::open(directory.join(INPUTS[side]))?);
    Ok(command)
}

fn time(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let millis = 1e3 * started.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(millis)
}
