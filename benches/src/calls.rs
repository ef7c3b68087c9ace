//! Many tasks that each make single calls: pith's client against the `redis` crate's multiplexed
//! connection to Redis.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use pith_client::{Client, Config};
use pith_daemon::process::cpu_time;
use pith_loadgen::dialect::Form;
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::traffic::{Answers, Entry};
use pith_protocol::dns::{Header, Question};
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::results::{Results, Table};
use crate::servers::Server;
use crate::workload::{Source, parse_count, uniform};

const NAMES: [&str; 2] = ["pith-client", "redis crate"];
const RATE: &str = "thousand calls/s";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[arg(long, default_value = "200k", value_parser = parse_count)]
    entries: usize,
    /// How many calls each side makes in a round
    #[arg(long, default_value = "400k", value_parser = parse_count)]
    calls: usize,
    /// How many tasks call at once
    #[arg(long, default_value = "256", value_parser = parse_count)]
    tasks: usize,
    /// Use tokio's multi-threaded runtime, with one worker
    #[arg(long)]
    multi_thread: bool,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Clone)]
enum Caller {
    Pith(Client),
    /// With a buffer for the key.
    Redis(MultiplexedConnection, Vec<u8>),
}

#[derive(Clone, Copy)]
enum Call {
    Get,
    Put,
}

pub fn run(options: &Options) -> Result<Results> {
    let answers = Arc::new(options.source.load_at_least(1, options.entries)?);
    let servers = [Server::pithd()?, Server::redis("redis-server")?];
    let mut builder = match options.multi_thread {
        true => Builder::new_multi_thread(),
        false => Builder::new_current_thread(),
    };
    let runtime = builder.worker_threads(1).enable_all().build()?;
    let callers = runtime.block_on(connect(&servers))?;
    for caller in &callers {
        let share = |task| (task..answers.len()).step_by(options.tasks).collect();
        runtime.block_on(race(
            caller,
            Call::Put,
            &answers,
            (0..options.tasks).map(share).collect(),
        ))?;
    }

    let (mut tables, each) = (Vec::new(), options.calls.div_ceil(options.tasks));
    let calls = (each * options.tasks) as f64;
    for (title, call) in [("Gets", Call::Get), ("Puts", Call::Put)] {
        let mut table = Table::new(title);
        for (round, side) in interleave(&[0, 1], options.rounds) {
            let share =
                |task| uniform(answers.len(), each, u64::from(round) << 32 | task as u64).collect();
            let shares = (0..options.tasks).map(share).collect();
            let (started, own, server) = (Instant::now(), cpu_time(), &servers[side].process);
            let servers_own = server.cpu_time()?;
            runtime.block_on(race(&callers[side], call, &answers, shares))?;
            let micros = |time: Duration| 1e6 * time.as_secs_f64() / calls;
            let figures = [
                (RATE, 1e3 / micros(started.elapsed())),
                ("client CPU µs", micros(cpu_time() - own)),
                ("server CPU µs", micros(server.cpu_time()? - servers_own)),
            ];
            table.add(NAMES[side], figures);
        }
        let [ours, theirs] = NAMES.map(|name| table.rounds(name, RATE).to_vec());
        for (ours, theirs) in ours.iter().zip(theirs) {
            table.add(NAMES[0], [("times the redis crate", ours / theirs)]);
        }
        tables.push(table);
    }
    let (entries, tasks) = (count(answers.len() as u64), count(options.tasks as u64));
    let facts = vec![options.source.fact(), ("entries", entries), ("tasks", tasks)];
    let notes =
        vec!["pith's calls have a deadline. The redis crate's timeout is off, which is faster."];
    Ok(Results { tables, notes, ..Results::new("Single calls from many tasks", facts) })
}

async fn connect([pithd, redis]: &[Server; 2]) -> Result<[Caller; 2]> {
    let mut config = Config::new([pithd.address]);
    config.deadline = Duration::from_secs(5);
    let redis = redis::Client::open(format!("redis://{}", redis.address))?;
    let settings =
        AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1024);
    let connection = redis.get_multiplexed_async_connection_with_config(&settings).await?;
    Ok([Caller::Pith(Client::connect(config).await?), Caller::Redis(connection, Vec::new())])
}

/// Has one task work through each share of entry numbers.
async fn race(
    caller: &Caller,
    call: Call,
    answers: &Arc<Answers>,
    shares: Vec<Vec<usize>>,
) -> Result<()> {
    let tasks = shares.into_iter().map(|share| {
        let (mut caller, answers) = (caller.clone(), Arc::clone(answers));
        async move {
            for (at, &number) in share.iter().enumerate() {
                // A real caller has just made its key, so it would not wait for memory.
                share.get(at + 1).inspect(|&&next| answers.prefetch(&[next as u64]));
                caller.call(call, answers.get(number)).await?;
            }
            Ok(())
        }
    });
    JoinSet::from_iter(tasks).join_all().await.into_iter().collect()
}

impl Caller {
    async fn call(&mut self, call: Call, entry: Entry<'_>) -> Result<()> {
        let (connection, key) = match (self, call) {
            (Self::Pith(client), Call::Get) => return check(entry, client.get(&entry.key).await?),
            (Self::Pith(client), Call::Put) => {
                return Ok(client.put(&entry.key, entry.response).await?);
            }
            (Self::Redis(connection, key), _) => (connection, key),
        };
        key.clear();
        Form::Native.write_key(&entry.key, key);
        let command = match call {
            Call::Get => redis::Cmd::get(&key[..]),
            Call::Put => {
                let lifetime = Form::Native.lifetime(&entry).unwrap_or_default();
                redis::Cmd::set_ex(&key[..], entry.response, lifetime.into())
            }
        };
        match (connection.send_packed_command(&command).await?, call) {
            (redis::Value::BulkString(hit), Call::Get) => check(entry, Some(hit)),
            (redis::Value::Okay, Call::Put) => Ok(()),
            (other, _) => bail!("Redis replied {other:?}"),
        }
    }
}

/// Enough to show that each reply went to its own call.
fn check(entry: Entry<'_>, hit: Option<impl AsRef<[u8]>>) -> Result<()> {
    let hit = hit.context("an entry is missing; give entries with longer TTLs")?;
    let question = Question::read(hit.as_ref(), Header::LEN)?;
    ensure!(question == entry.key.question, "wrong answer for {}", entry.key.question.name);
    Ok(())
}
