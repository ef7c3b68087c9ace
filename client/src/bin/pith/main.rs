//! The `pith` command.

mod dig;
mod fleet;
mod get;
mod options;
mod output;
mod stats;
mod transfer;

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
    let connect = async || Client::connect(options.client_config()?).await;
    match &options.command {
        Command::Get(question) => {
            return get::run(&connect().await?, namespace, question, output).await;
        }
        Command::Import { file } => {
            transfer::import(&connect().await?, namespace, file, output).await?
        }
        Command::Export { file } => {
            transfer::export(&connect().await?, namespace, file, output).await?
        }
        Command::Purge(target) => fleet::purge(&connect().await?, target, output).await?,
        Command::Stats => stats::run(&connect().await?, output).await?,
        Command::Ping => fleet::ping(&connect().await?, output).await?,
        Command::Snapshot => fleet::snapshot(&connect().await?, output).await?,
        Command::Completions { shell } => print_completions(*shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: Shell) -> io::Result<()> {
    // Not straight to standard output, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut options::command_line(), "pith", &mut script);
    io::stdout().write_all(&script)
}
