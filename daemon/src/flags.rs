//! Reads a daemon's settings. Each comes from its flag, else its `PITH_*` variable, else its key in
//! the TOML file that `--config` names, else its default.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, anyhow, bail};
use clap::{Arg, ArgAction, Command, Parser, value_parser};
use toml::{Table, Value};

const CONFIG: &str = "config";

/// A pipe can be read only once, so its text goes to a [`restart`] in this variable.
const PIPED_VARIABLE: &str = "_PITH_PIPED_CONFIG";
static PIPED: OnceLock<String> = OnceLock::new();

/// Runs a daemon with its settings, and reports any failure on one line.
pub fn run<T: Parser>(
    args: impl IntoIterator<Item = OsString>,
    main: impl FnOnce(T) -> anyhow::Result<()>,
) -> ExitCode {
    let (error, code) = match parse(args).map(main) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (error, 1),
        Err(error) => (error, 2),
    };
    let text = format!("{error:#}");
    let words: Vec<_> = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    let _ = writeln!(io::stderr(), "{}: {}", T::command().get_name(), words.join(" "));
    ExitCode::from(code)
}

/// Exits after `--help` and `--version`.
pub fn parse<T: Parser>(args: impl IntoIterator<Item = OsString>) -> anyhow::Result<T> {
    let args: Vec<OsString> = args.into_iter().collect();
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file whose keys are the names of these flags");
    let mut command = T::command().arg(config).mut_args(|arg| {
        let variable =
            format!("PITH_{}", arg.get_long().unwrap_or_default().to_uppercase().replace('-', "_"));
        let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
        let arg = arg.env(variable).hide_env_values(true);
        if is_switch {
            arg.value_parser(clap::builder::BoolishValueParser::new())
        } else {
            arg.ignore_case(true)
        }
    });

    let optional = command.clone().mut_args(|arg| arg.required(false));
    let first_look = optional.try_get_matches_from(&args).map_err(explain)?;
    let Some(path) = first_look.get_one::<PathBuf>(CONFIG) else {
        return T::from_arg_matches(&command.try_get_matches_from(args).map_err(explain)?)
            .map_err(explain);
    };
    let with_file = apply_file(&mut command, path)
        .and_then(|()| command.try_get_matches_from(args).map_err(explain));
    T::from_arg_matches(&with_file.with_context(|| format!("in {path:?}"))?).map_err(explain)
}

/// This program with the same settings, to `exec`.
pub fn restart() -> io::Result<process::Command> {
    let (mut args, mut program) = (env::args_os(), process::Command::new(env::current_exe()?));
    program.arg0(args.next().unwrap_or_default()).args(args);
    program.envs(PIPED.get().map(|text| (PIPED_VARIABLE, text)));
    Ok(program)
}

/// Makes the file's values the flags' defaults.
fn apply_file(command: &mut Command, path: &Path) -> anyhow::Result<()> {
    let text = env::var(PIPED_VARIABLE).or_else(|_| fs::read_to_string(path))?;
    if !path.is_file() {
        PIPED.get_or_init(|| text.clone());
    }
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    let mut seen = Vec::new();
    for (key, value) in table {
        let long = key.to_lowercase().replace('_', "-");
        let Some(arg) =
            command.get_arguments().find(|arg| arg.get_long() == Some(&long) && long != CONFIG)
        else {
            bail!("{key:?} is not a setting; the keys are the flags that --help lists");
        };
        let id = arg.get_id().clone();
        if seen.contains(&id) {
            bail!("{key:?} is set twice");
        }
        let values = match value {
            Value::Array(items) => items,
            value => vec![value],
        };
        let texts: Option<Vec<_>> = values.into_iter().map(text_of).collect();
        let text = texts
            .with_context(|| {
                format!("{key:?} must be text, a number, true, false or a list of those")
            })?
            .join(",");
        // A bad default would be a panic in clap, so try the value as a flag first.
        let trial = Command::new("trial").no_binary_name(true).arg(
            Arg::new("value")
                .long(&long)
                .value_parser(arg.get_value_parser().clone())
                .value_delimiter(arg.get_value_delimiter())
                .ignore_case(true),
        );
        trial.try_get_matches_from([format!("--{long}={text}")]).map_err(explain)?;
        *command =
            std::mem::take(command).mut_arg(&id, |arg| arg.required(false).default_value(text));
        seen.push(id);
    }
    Ok(())
}

fn text_of(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(switch) => Some(switch.to_string()),
        _ => None,
    }
}

/// Keeps what clap says before its usage text.
fn explain(error: clap::Error) -> anyhow::Error {
    if !error.use_stderr() {
        error.exit();
    }
    let text = error.render().to_string();
    let paragraphs = text
        .split("\n\n")
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
    anyhow!("{}", paragraphs.collect::<Vec<_>>().join("; ").trim_start_matches("error: "))
}
