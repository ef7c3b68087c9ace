//! The flags and the commands of `pith`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use clap::{Arg, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use pith_client::{Config, Security};
use pith_settings::flags::{self, Parsed};
use pith_settings::parse;

use crate::{get, list, purge, top};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The commands that work in one namespace. The others cover all of them.
const NAMESPACED: [&str; 3] = ["get", "import", "export"];

/// Inspects and manages a pith DNS cache tier.
#[derive(Parser)]
#[command(name = "pith", version, next_help_heading = "Settings")]
pub struct Options {
    /// The nodes: addresses, Unix sockets, or DNS names whose addresses are all nodes
    #[arg(long, global = true, value_name = "ADDR|PATH", value_delimiter = ',', default_value = pith_protocol::DEFAULT_ADDRESS)]
    server: Vec<String>,

    /// How many nodes keep each answer that import stores: 1 or 2
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = parse::count_in(1..=2_usize))]
    copies: usize,

    /// The namespace of get, import and export
    #[arg(long, global = true, value_name = "N", default_value_t = 0, value_parser = parse::count_in(0..=u32::MAX))]
    pub namespace: u32,

    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,

    /// How long a node may take over one request. Connecting may take as long again, or 2 s
    /// [default: 3s, or 10m for a purge or a snapshot]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse::timeout)]
    timeout: Option<Duration>,

    #[command(flatten)]
    security: Security,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the cached answer as dig would. Exits with 1 on a miss
    Get(Box<get::Question>),
    /// Show all that a purge of a name or zone would remove, on every node and in every namespace
    List(Box<list::Flags>),
    /// Show the busiest names and domains, by lookups, misses and negative answers
    Top(top::Flags),
    /// Store each response of a message file, and count refusals by reason
    Import {
        /// DNS messages, each after a 2-byte big-endian length; - for standard input
        file: PathBuf,
    },
    /// Write the fresh native entries as a message file
    Export {
        /// Replaced only once the export is whole; - for standard output
        file: PathBuf,
    },
    /// Remove entries by the names in them, on every node and in every namespace
    Purge(Box<purge::Target>),
    /// Show the log of purges, and which nodes lack what
    Purges,
    /// Show each node's and each shard's figures
    Stats,
    /// Check that every node answers
    Ping,
    /// Have every node save its snapshot now
    Snapshot,
    /// Print the script that completes pith's commands and flags in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

impl Options {
    /// From the command line, the `PITH_*` variables and `--config`.
    pub fn read() -> anyhow::Result<Self> {
        let args: Vec<_> = std::env::args_os().collect();
        let Parsed::<Self> { options, given } = flags::parse_with(command_line(), &args)?;
        if let (Command::Purge(_), Some(source)) = (&options.command, given.source("namespace")) {
            bail!(
                "a purge covers every namespace, so --namespace is refused; remove it from {source}"
            );
        }
        Ok(options)
    }

    pub fn client_config(&self) -> Result<Config, pith_client::Error> {
        let mut config = Config::new(&self.server).secured(&self.security)?;
        (config.copies, config.is_operator) = (self.copies, true);
        config.deadline = self.timeout.unwrap_or(TIMEOUT);
        config.job_deadline = self.timeout.unwrap_or(config.job_deadline);
        Ok(config)
    }
}

/// Every setting may stand before or after any command, but a command's help shows only its own.
pub fn command_line() -> clap::Command {
    let program = flags::command(Options::command());
    let settings: Vec<Arg> = program.get_arguments().cloned().collect();
    program.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let is_unused = |setting: &&Arg| match setting.get_id().as_str() {
            "namespace" => !NAMESPACED.contains(&name.as_str()),
            _ => name == "completions",
        };
        command.args(settings.iter().filter(is_unused).map(|setting| setting.clone().hide(true)))
    })
}
