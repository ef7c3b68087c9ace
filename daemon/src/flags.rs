//! Starts a daemon with its settings.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitCode};
use std::sync::OnceLock;

use clap::Parser;
use pith_settings::flags::{self, Given};

/// The command line and the settings that the daemon started with.
pub(crate) static START: OnceLock<(Vec<OsString>, Given)> = OnceLock::new();

/// Runs a daemon with its settings, and reports any failure on one line.
pub fn run<T: Parser>(
    args: impl IntoIterator<Item = OsString>,
    main: impl FnOnce(T) -> anyhow::Result<()>,
) -> ExitCode {
    let args: Vec<_> = args.into_iter().collect();
    let outcome = flags::parse(&args).map(|parsed| {
        START.get_or_init(|| (args, parsed.given));
        main(parsed.options)
    });
    let (error, code) = match outcome {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (error, 1),
        Err(error) => (error, 2),
    };
    let _ = writeln!(io::stderr(), "{}: {}", T::command().get_name(), flags::one_line(&error));
    ExitCode::from(code)
}

/// The `--config` file that the daemon started with.
pub fn config_file() -> Option<&'static Path> {
    START.get()?.1.config_file()
}

/// This program with the same settings, to `exec`.
pub fn restart() -> io::Result<process::Command> {
    let (mut args, mut program) = (env::args_os(), process::Command::new(env::current_exe()?));
    program.arg0(args.next().unwrap_or_default()).args(args).envs(flags::piped_config());
    Ok(program)
}
