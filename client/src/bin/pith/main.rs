//! The `pith` command.

mod dig;
mod fleet;
mod get;
mod output;
mod stats;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::{Parser, Subcommand};
use pith_client::{Client, Config, Security};
use pith_settings::flags::{self, Parsed};
use pith_settings::parse;

use crate::output::Output;

/// Inspects and manages a pith DNS cache tier.
#[derive(Parser)]
#[command(name = "pith", version)]
struct Options {
    /// The nodes: addresses, or DNS names whose addresses are all nodes
    #[arg(long, global = true, value_name = "ADDR", value_delimiter = ',', default_value = pith_protocol::DEFAULT_ADDRESS)]
    server: Vec<String>,

    /// The namespace of get, import and export
    #[arg(long, global = true, value_name = "N", default_value_t = 0, value_parser = parse::count_in(0..=u32::MAX))]
    namespace: u32,

    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,

    /// How long a node may take over one request. Connecting may take as long again, or 2 s
    /// [default: 3s, or 10m for a purge or a snapshot]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse::timeout)]
    timeout: Option<Duration>,

    #[command(flatten)]
    security: Security,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the cached answer as dig would. Exits with 1 on a miss
    Get(Box<get::Question>),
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
    Purge(Box<fleet::Target>),
    /// Show each node's and each shard's figures
    Stats,
    /// Check that every node answers
    Ping,
    /// Have every node save its snapshot now
    Snapshot,
}

const TIMEOUT: Duration = Duration::from_secs(3);

/// 1 is a miss.
const FAILURE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        // A reader such as `head` may stop early.
        if error
            .downcast_ref::<std::io::Error>()
            .is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
        {
            eprintln!("pith: {}", flags::one_line(&error));
        }
        FAILURE.into()
    })
}

async fn run() -> anyhow::Result<ExitCode> {
    let args: Vec<_> = std::env::args_os().collect();
    let Parsed::<Options> { options, given } = flags::parse(&args)?;
    if let (Command::Purge(_), Some(source)) = (&options.command, given.source("namespace")) {
        bail!("a purge covers every namespace, but {source} sets one; leave out --namespace");
    }
    let mut config = Config::new(&options.server).secured(&options.security)?;
    config.deadline = options.timeout.unwrap_or(TIMEOUT);
    config.job_deadline = options.timeout.unwrap_or(config.job_deadline);
    let (client, output) = (Client::connect(config).await?, Output { json: options.json });
    match options.command {
        Command::Get(question) => {
            return get::run(&client, options.namespace, &question, output).await;
        }
        Command::Import { file } => {
            transfer::import(&client, options.namespace, &file, output).await?
        }
        Command::Export { file } => {
            transfer::export(&client, options.namespace, &file, output).await?
        }
        Command::Purge(target) => fleet::purge(&client, &target, output).await?,
        Command::Stats => stats::run(&client, output).await?,
        Command::Ping => fleet::ping(&client, output).await?,
        Command::Snapshot => fleet::snapshot(&client, output).await?,
    }
    Ok(ExitCode::SUCCESS)
}
