//! Groups of flags that several commands share.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use pith_cache::{Config, Shard};
use pith_client::Security;
use pith_server::allocator::Allocator;
use rustls::pki_types::ServerName;
use serde::Serialize;

use crate::driver::{Action, Endpoint, Order, Pool, Synthetic};
use crate::figures::count;
use crate::progress;
use crate::target::{Server, Setup, Target};
use crate::traffic::{Answers, Lookups, Mix, Model, Popularity, unix_seconds};

const DEFAULT_ENTRIES: u64 = 1_000_000;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Traffic")]
pub struct Traffic {
    #[arg(long, value_enum, default_value_t = Mix::Resolver)]
    pub mix: Mix,
    /// Take the entries from a message file instead of a mix, and look them up uniformly
    #[arg(long, conflicts_with = "mix")]
    pub file: Option<PathBuf>,
    /// Take only the responses of --file that are at least this long
    #[arg(long, value_name = "BYTES", requires = "file")]
    pub min_length: Option<usize>,
    /// How many entries to store [default: 1000000, or all of --file]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=Answers::MAX as u64))]
    pub entries: Option<u64>,
    /// The Zipf exponent of popularity; 0 is uniform [default: 1 for resolver and flood, else 0]
    #[arg(long, value_name = "EXPONENT", value_parser = between(0.0, 10.0))]
    pub zipf: Option<f64>,
    /// The share of lookups for names that never recur [default: 0.05 for resolver and flood]
    #[arg(long, value_name = "SHARE", value_parser = between(0.0, 1.0), conflicts_with = "file")]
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
    entries: usize,
    mean_response_bytes: f64,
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
                self.entries.unwrap_or(DEFAULT_ENTRIES) as usize,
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
        let entries = count(entries as u64);
        (
            "traffic",
            format!(
                "{source}, {entries} entries of {mean_response_bytes:.1} bytes, {order}, seed {seed}"
            ),
        )
    }
}

#[derive(Debug, clap::Args)]
pub struct Ports {
    /// The ports that carry DNS in a packet capture, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "53")]
    pub port: Vec<u16>,
}

/// Which pithd takes the load.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Destination {
    /// A running pithd. Without it, one is started as a child process
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["memory", "shards", "allocator"])]
    server: Option<String>,
    /// The namespace to write to [default: a random one with --server, else 0]
    #[arg(long)]
    namespace: Option<u32>,
    #[command(flatten)]
    security: Security,
    /// The child's memory limit [default: 1GiB, or more if the entries need it]
    #[arg(long)]
    memory: Option<ByteSize>,
    /// The child's shards
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shards: u16,
    /// The child's allocator
    #[arg(long, value_enum)]
    allocator: Option<Allocator>,
}

impl Destination {
    /// The server, and the namespace to use on it.
    pub fn open(&self, answers: &Answers) -> Result<(Server, u32)> {
        let Some(server) = &self.server else {
            let (memory, shards) = (self.memory.map(|memory| memory.0), self.shards.into());
            let setup = Setup { memory, shards, allocator: self.allocator, ..Setup::new(answers) };
            return Ok((Server::start(Target::Pith, &setup)?, self.namespace.unwrap_or(0)));
        };
        let context = || {
            format!(
                "--server {server:?} is not a host and port, such as {}",
                pith_protocol::DEFAULT_ADDRESS
            )
        };
        let address =
            server.to_socket_addrs().with_context(context)?.next().with_context(context)?;
        let host = server.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let name = self.security.tls_name.as_deref().unwrap_or(host).to_owned();
        let name = || ServerName::try_from(name).context("bad TLS name");
        let tls = self.security.tls()?.map(|config| anyhow::Ok((config, name()?))).transpose()?;
        let greeting = Some(self.security.token()?.unwrap_or_default().into_bytes());
        let endpoint = Endpoint { address, greeting, tls };
        // Resolvers may be using the server, and must never be given these invented answers.
        let namespace = self.namespace.unwrap_or_else(|| rand::random_range(1 << 31..u32::MAX));
        Ok((Server::reach(endpoint)?, namespace))
    }
}

/// A value as it is typed on the command line.
pub fn name_of(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(text)
}

pub fn between(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("it must be a number from {least} to {most}"))
    }
}
