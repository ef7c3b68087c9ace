//! The flags that say which tier takes the load, and what happens to it meanwhile.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use pith_client::{Config, Security};
use pith_server::allocator::Allocator;
use pith_settings::parse::{self, Address, count_in};

use crate::target::{Event, Server, Setup, Target};
use crate::traffic::Answers;

const NATIVE_PORT: u16 = 7484;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct Destination {
    /// Running nodes, separated by commas. Without them, the tool starts its own
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        value_parser = |text: &str| Address::parse(text, NATIVE_PORT),
        conflicts_with_all = ["nodes", "event", "memory", "shards", "allocator"]
    )]
    server: Vec<Address>,
    /// The namespace to write to [default: a random one with --server, else 0]
    #[arg(long, value_parser = count_in(0..=u32::MAX))]
    namespace: Option<u32>,
    #[command(flatten)]
    security: Security,
    /// How many nodes hold each answer [default: 1; with --event, one run with 1 and one with 2]
    #[arg(long, value_parser = count_in(1..=2_u8))]
    copies: Option<u8>,
    /// With an event or two copies: how long a call waits for a node [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse::timeout)]
    deadline: Option<Duration>,
    /// How many nodes to start
    #[arg(long, default_value_t = 1, value_parser = count_in(1..=64_usize))]
    nodes: usize,
    /// What happens to those nodes during the lookups
    #[arg(long, value_enum)]
    event: Option<Event>,
    /// How long after the warm-up [default: a third of --duration, or else 1s]
    #[arg(long, value_name = "TIME", requires = "event", value_parser = parse::duration)]
    event_at: Option<Duration>,
    /// Each node's memory limit [default: 1GiB, or more if the entries need it]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    memory: Option<ByteSize>,
    /// Each node's shards
    #[arg(long, default_value_t = 1, value_parser = count_in(1..=1024_usize))]
    shards: usize,
    /// The nodes' allocator
    #[arg(long, value_enum)]
    allocator: Option<Allocator>,
}

/// Nodes that are ready for one run.
pub struct Tier {
    pub server: Server,
    pub namespace: u32,
    pub copies: u8,
    /// To give the server before the lookups.
    pub event: Option<(Event, Duration)>,
}

impl Destination {
    /// The number of copies in each run.
    pub fn runs(&self) -> Vec<u8> {
        match self.copies {
            None if self.event.is_some() => vec![1, 2],
            copies => vec![copies.unwrap_or(1)],
        }
    }

    /// `duration` is that of the lookups, if it is known.
    pub fn open(
        &self,
        answers: &Answers,
        threads: usize,
        copies: u8,
        duration: Option<Duration>,
    ) -> Result<Tier> {
        let at = self.event_at.or(duration.map(|all| all / 3)).unwrap_or(Duration::from_secs(1));
        let event = self.event.map(|event| (event, at));
        if event.is_some() {
            ensure!(duration.is_none_or(|all| at < all), "--event-at must be less than --duration");
            let is_left_a_node = self.nodes > 1 || self.event == Some(Event::Add);
            ensure!(is_left_a_node, "no node would be left; give --nodes 2 or more");
        }
        let (mut server, mut config, namespace) = if self.server.is_empty() {
            let server = Server::start(Target::Pith, &self.setup(answers, threads))?;
            let config = Config::new(server.addresses()?);
            (server, config, 0)
        } else {
            let config = Config::new(&self.server).secured(&self.security)?;
            // Resolvers may be using the tier, and must never be given these invented answers.
            let namespace = rand::random_range(1 << 31..u32::MAX - 1);
            (Server::reach(&self.server, &config, threads)?, config, namespace)
        };
        // Only the client knows what to do with a second copy, or when a node fails.
        if copies > 1 || event.is_some() {
            config.copies = copies.into();
            config.deadline = self.deadline.unwrap_or(config.deadline);
            server.client = Some(config);
        }
        Ok(Tier { server, namespace: self.namespace.unwrap_or(namespace), copies, event })
    }

    fn setup<'a>(&self, answers: &'a Answers, threads: usize) -> Setup<'a> {
        Setup {
            memory: self.memory.map(|memory| memory.0),
            shards: self.shards,
            threads,
            allocator: self.allocator,
            nodes: self.nodes,
            has_joiner: self.event == Some(Event::Add),
            ..Setup::new(answers)
        }
    }
}
