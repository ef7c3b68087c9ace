//! Many tasks that each make single calls: pith's client against the `redis` crate's multiplexed
//! connection to Redis.

mod caller;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use pith_client::{Client, Config};
use pith_daemon::process::cpu_time;
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::target::{Server, Setup, Target};
use pith_loadgen::traffic::Answers;
use pith_settings::parse;
use redis::AsyncConnectionConfig;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use self::caller::{Call, Caller};
use crate::results::{Results, Table};
use crate::workload::{Traffic, parse_count, uniform};

const NAMES: [&str; 2] = ["pith-client", "redis crate"];
/// Each round of the last misses every entry once, in a namespace of its own.
const CALLS: [(&str, Call); 5] = [
    ("Gets", Call::Get),
    ("Puts", Call::Put),
    ("Gets for a subnet", Call::SubnetGet),
    ("Puts for a subnet", Call::SubnetPut),
    ("Misses that are resolved under a lease", Call::Resolve(100)),
];
const RATE: &str = "thousand calls/s";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    traffic: Traffic,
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
    #[arg(long, default_value_t = 5, value_parser = parse::count_in(1..=1000_u32))]
    rounds: u32,
}

pub fn run(options: &Options) -> Result<Results> {
    let answers = Arc::new(options.traffic.load_at_least(1, options.entries)?);
    let start = |target| Server::start(target, &Setup::new(&answers));
    let mut servers = [start(Target::Pith)?, start(Target::Redis)?];
    let mut builder = match options.multi_thread {
        true => Builder::new_multi_thread(),
        false => Builder::new_current_thread(),
    };
    let runtime = builder.worker_threads(1).enable_all().build()?;
    let callers = runtime.block_on(connect(&servers))?;
    let once_each = || {
        let share = |task| (task..answers.len()).step_by(options.tasks).collect();
        (0..options.tasks).map(share).collect::<Vec<_>>()
    };
    for (caller, call) in callers.iter().flat_map(|c| [(c, Call::Put), (c, Call::SubnetPut)]) {
        runtime.block_on(race(caller, call, &answers, once_each()))?;
    }

    let (mut tables, each) = (Vec::new(), options.calls.div_ceil(options.tasks));
    for (title, mut call) in CALLS {
        let mut table = Table::new(title);
        for (round, side) in interleave(&[0, 1], options.rounds) {
            let share =
                |task| uniform(answers.len(), each, u64::from(round) << 32 | task as u64).collect();
            let mut shares: Vec<Vec<_>> = (0..options.tasks).map(share).collect();
            if let Call::Resolve(namespace) = &mut call {
                (*namespace, shares) = (*namespace + 1, once_each());
            }
            let calls = shares.iter().map(Vec::len).sum::<usize>() as f64;
            let (started, own, server) = (Instant::now(), cpu_time(), &mut servers[side]);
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
    let facts = vec![options.traffic.fact(), ("entries", entries), ("tasks", tasks)];
    let notes = vec![
        "pith's calls have a deadline. The redis crate's timeout is off, which is faster.",
        "Redis is told a subnet's scope, and its lease is SET NX.",
    ];
    Ok(Results { tables, notes, ..Results::new("Single calls from many tasks", facts) })
}

async fn connect([pithd, redis]: &[Server; 2]) -> Result<[Caller; 2]> {
    let mut config = Config::new(pithd.addresses()?);
    config.deadline = Duration::from_secs(5);
    let redis = redis::Client::open(format!("redis://{}", redis.addresses()?[0]))?;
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
                caller.call(call, &answers, number).await?;
            }
            Ok(())
        }
    });
    JoinSet::from_iter(tasks).join_all().await.into_iter().collect()
}
