//! The `pith` command.

mod dig;
mod fleet;
mod get;
mod list;
mod options;
mod output;
mod purge;
mod purge_log;
mod report;
mod stats;
mod top;
mod transfer;
mod zone_list;

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;
use pith_client::Client;
use pith_settings::flags;

use crate::options::{Command, Options};
use crate::output::Output;

/// 1 is a miss.
const FAILURE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        // A reader such as `head` may stop early.
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            eprintln!("pith: {}", flags::one_line(&error));
        }
        FAILURE.into()
    })
}

async fn run() -> anyhow::Result<ExitCode> {
    let options = Options::read()?;
    let (namespace, output) = (options.namespace, Output { json: options.json });
    // What needs no node comes first.
    let targets = match &options.command {
        Command::Completions { shell } => return print_completions(*shell),
        Command::Purge(target) => target.read()?,
        _ => Vec::new(),
    };
    let client = &Client::connect(options.client_config()?).await?;
    // Of two nodes with one name only one gets entries, so these would use the wrong node.
    if matches!(options.command, Command::Get(_) | Command::Import { .. }) {
        client.check_names()?;
    }
    match &options.command {
        Command::Get(question) => return get::run(client, namespace, question, output).await,
        Command::Import { file } => transfer::import(client, namespace, file, output).await?,
        Command::Export { file } => transfer::export(client, namespace, file, output).await?,
        Command::List(flags) => list::run(client, flags, output).await?,
        Command::Top(flags) => top::run(client, flags, output).await?,
        Command::Purge(_) => purge::run(client, &targets, output).await?,
        Command::Purges => purge_log::run(client, output).await?,
        Command::Stats => stats::run(client, output).await?,
        Command::Ping => fleet::ping(client, output).await?,
        Command::Snapshot => fleet::snapshot(client, output).await?,
        Command::Completions { .. } => unreachable!("it has returned above"),
    }
    client.check_names()?;
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // Not straight to standard output, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut options::command_line(), "pith", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
