//! The time from starting a server until it has loaded its snapshot: `pithd` against Redis.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pith_client::{Client, Config};
use pith_loadgen::dialect::Form;
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::traffic::Answers;
use pith_protocol::Stats;
use tokio::task::JoinSet;

use crate::results::{Results, Table};
use crate::servers::{FILES, SAVING, Server};
use crate::workload::{Source, parse_count};

const TIME: &str = "seconds";
const IN_FLIGHT: usize = 1000;
const POLL: Duration = Duration::from_millis(10);
/// As long as `pithd` keeps an expired answer, so that both load every entry.
const STALE_FOR: u64 = 86_400;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[arg(long, default_value = "10M", value_parser = parse_count)]
    entries: usize,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub fn run(options: &Options) -> Result<Results> {
    let answers = options.source.load_at_least(options.entries, options.entries)?;
    let directory = tempfile::tempdir()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answers = &*Box::leak(Box::new(answers));
    let start = |side| Server::saving(side, directory.path(), answers);
    let saved =
        [runtime.block_on(fill_pithd(start(0)?, answers))?, fill_redis(start(1)?, answers)?];

    let mut table = Table::new("From the start until all is loaded");
    for (_, side) in interleave(&[0, 1], options.rounds) {
        io::copy(&mut File::open(directory.path().join(FILES[side]))?, &mut io::sink())?;
        let (started, server) = (Instant::now(), start(side)?);
        let loaded = match side {
            0 => runtime.block_on(loaded_by_pithd(&server))?,
            _ => loaded_by_redis(&server)?,
        };
        let seconds = started.elapsed().as_secs_f64();
        ensure!(loaded == saved[side], "{} loaded {loaded} of {}", SAVING[side], saved[side]);
        let megabytes = directory.path().join(FILES[side]).metadata()?.len() as f64 / 1e6;
        table.add(
            SAVING[side],
            [(TIME, seconds), ("entries", loaded as f64), ("file MB", megabytes)],
        );
    }
    let [ours, theirs] = SAVING.map(|name| table.rounds(name, TIME).to_vec());
    for (ours, theirs) in ours.iter().zip(theirs) {
        table.add(SAVING[0], [("share of Redis's time", ours / theirs)]);
    }
    let facts = vec![options.source.fact(), ("entries", count(answers.len() as u64))];
    let notes =
        vec!["Each server has one CPU, and its file in the page cache. Neither compresses it."];
    Ok(Results { tables: vec![table], notes, ..Results::new("Warm restart", facts) })
}

async fn connect(server: &Server) -> Result<Client> {
    let mut config = Config::new([server.address]);
    config.deadline = Duration::from_secs(60);
    Ok(Client::connect(config).await?)
}

async fn stats(client: &Client) -> Result<Stats> {
    Ok(client.stats().await.pop().context("no node")?.result?)
}

/// Stores and saves the answers, and returns how many entries they make.
async fn fill_pithd(server: Server, answers: &'static Answers) -> Result<u64> {
    let client = connect(&server).await?;
    let tasks = (0..IN_FLIGHT).map(|first| {
        let client = client.clone();
        async move {
            for entry in (first..answers.len()).step_by(IN_FLIGHT).map(|at| answers.get(at)) {
                client.put(&entry.key, entry.response).await?;
            }
            Ok(())
        }
    });
    JoinSet::from_iter(tasks).join_all().await.into_iter().collect::<Result<()>>()?;
    client.snapshot().await.pop().context("no node")?.result?;
    Ok(stats(&client).await?.total("entries"))
}

async fn loaded_by_pithd(server: &Server) -> Result<u64> {
    let client = connect(server).await?;
    while stats(&client).await?.total("snapshot_loading") > 0 {
        tokio::time::sleep(5 * POLL).await;
    }
    Ok(stats(&client).await?.total("entries"))
}

fn connect_to_redis(server: &Server) -> Result<redis::Connection> {
    Ok(redis::Client::open(format!("redis://{}", server.address))?.get_connection()?)
}

fn fill_redis(server: Server, answers: &Answers) -> Result<u64> {
    let (mut connection, mut key) = (connect_to_redis(&server)?, Vec::new());
    for first in (0..answers.len()).step_by(IN_FLIGHT) {
        let mut sets = redis::pipe();
        for entry in (first..answers.len().min(first + IN_FLIGHT)).map(|at| answers.get(at)) {
            key.clear();
            Form::Native.write_key(&entry.key, &mut key);
            let lifetime = Form::Native.lifetime(&entry).unwrap_or_default();
            sets.set_ex(&key[..], entry.response, u64::from(lifetime) + STALE_FOR);
        }
        sets.exec(&mut connection)?;
    }
    redis::cmd("SAVE").exec(&mut connection)?;
    loaded_by_redis(&server)
}

fn loaded_by_redis(server: &Server) -> Result<u64> {
    let mut connection = connect_to_redis(server)?;
    loop {
        match redis::cmd("DBSIZE").query(&mut connection) {
            Err(error) if error.code() == Some("LOADING") => std::thread::sleep(POLL),
            result => return Ok(result?),
        }
    }
}
