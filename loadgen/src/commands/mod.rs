//! The command line.

mod ab;
mod charts;
mod compare;
mod destination;
mod flags;
mod generate;
mod inspect;
mod load;
mod replay;
mod run;
mod size;
mod workload;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::report::{Findings, Output};
use crate::target::floor;
use crate::{process, progress};

/// Puts DNS traffic on pith and its peers, checks every answer, and reports what it cost.
#[derive(Parser)]
#[command(name = "pith-loadgen", version)]
enum Command {
    /// Fill a server, then look entries up
    Run(With<run::Arguments>),
    /// Make a capture's lookups, at its own pace, faster, or flat out
    Replay(With<replay::Arguments>),
    /// Say what a capture holds
    Inspect(With<inspect::Arguments>),
    /// Find the hit ratio at each memory size, for a mix or a capture
    Size(With<size::Arguments>),
    /// Run one workload on pith and on each installed peer
    Compare(With<compare::Arguments>),
    /// Run one workload under each allocator
    Ab(With<ab::Arguments>),
    /// Write a mix as a message file
    Generate(generate::Arguments),
    /// Be pithd. The other commands start their server this way.
    #[command(hide = true, disable_help_flag = true)]
    Pithd {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// Be pith-proxy
    #[command(hide = true, disable_help_flag = true)]
    Proxy {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// One turn of `ab --layout`, in a process of its own
    #[command(hide = true)]
    LayoutTrial { job: String },
    #[command(hide = true)]
    Floor { reply_len: u16 },
}

#[derive(clap::Args)]
struct With<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    output: Output,
}

impl<A: clap::Args> With<A> {
    fn execute<F: Findings>(self, command: fn(A) -> Result<F>) -> Result<()> {
        self.output.check()?;
        process::raise_file_limit()?;
        process::clean_up_on_signals()?;
        self.output.write(&command(self.arguments)?)
    }
}

/// All of `pith-loadgen`. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let result = match Command::parse_from(arguments) {
        Command::Run(with) => with.execute(run::run),
        Command::Replay(with) => with.execute(replay::run),
        Command::Inspect(with) => with.execute(inspect::run),
        Command::Size(with) => with.execute(size::run),
        Command::Compare(with) => with.execute(compare::run),
        Command::Ab(with) => with.execute(ab::run),
        Command::Generate(arguments) => generate::run(arguments),
        Command::Pithd { flags } => {
            return pith_server::main(["pithd".into()].into_iter().chain(flags));
        }
        Command::Proxy { flags } => {
            return pith_proxy::main(["pith-proxy".into()].into_iter().chain(flags));
        }
        Command::LayoutTrial { job } => ab::serve_layout_trial(&job),
        Command::Floor { reply_len } => floor::serve(reply_len.into()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    progress::clear();
    eprintln!("pith-loadgen: {error:#}");
    ExitCode::FAILURE
}
