//! Reads a program's settings. Each comes from its flag, else its `PITH_*` variable, else its key in
//! the TOML file that `--config` names, else its default.
//!
//! Variables and keys are turned into flags before clap sees them, so all three are checked alike.
//! A flag's declaration says how its value is treated:
//!
//! | Declared with | Means |
//! |---|---|
//! | A `Vec` and `value_delimiter = ','` | A list, which may be empty unless it is required or has a default |
//! | A value name with a comma, or `LIST` | One value, which a file may give as an array |
//! | The value name `FILE` | A path. In a config file it is relative to that file |
//! | `PATH` or `PROGRAM` in the value name | The same, if the value has a `/` |

mod file;
mod help;
mod message;
mod setting;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser, value_parser};

use file::CONFIG;
pub use file::piped_config;
use message::explain;
pub use message::one_line;
pub use setting::Source;
use setting::{Kind, Setting};

use crate::parse;

/// A program's options, and how they were given.
pub struct Parsed<T> {
    pub options: T,
    pub given: Given,
}

/// The settings that were not left to their defaults, by the names of their flags.
#[derive(Clone, Debug, Default)]
pub struct Given(BTreeMap<String, Setting>);

/// Exits after `--help` and `--version`.
pub fn parse<T: Parser>(args: &[OsString]) -> anyhow::Result<Parsed<T>> {
    parse_with(command(T::command()), args)
}

/// Adds `--config` to a program's flags, and to their help what the declarations imply.
pub fn command(program: Command) -> Command {
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .global(true)
        .help("A TOML file whose keys are the names of these flags; - for standard input");
    let checked = program.mut_args(|arg| match Kind::of(&arg) {
        Kind::File => arg.value_parser(PathBufValueParser::new().try_map(parse::lasting_file)),
        Kind::Switch => arg,
        _ => arg.ignore_case(true),
    });
    help::annotate(checked.next_help_heading("Settings").arg(config))
}

/// As [`parse`], for a program that has adjusted its [`command`].
pub fn parse_with<T: Parser>(command: Command, args: &[OsString]) -> anyhow::Result<Parsed<T>> {
    let (mut given, rest) = take_lists(&command, args);
    let typed = command.clone().ignore_errors(true).try_get_matches_from(&rest).map_err(explain)?;
    given.add_typed(&command, &typed);
    given.fall_back_on(variables::read(&command)?);
    if let Some(path) = given.config_file().map(Path::to_owned) {
        let keys = file::read(&command, &path);
        given.fall_back_on(keys.with_context(|| format!("in {path:?}"))?);
    }

    let (program, rest) = rest.split_at(rest.len().min(1));
    let mut all = program.to_vec();
    for (arg, setting) in command.get_arguments().filter_map(|arg| given.of(arg)) {
        if setting.source != Source::Flag || Kind::of(arg) == Kind::List {
            all.extend(setting.to_flags(arg)?);
        }
    }
    all.extend_from_slice(rest);
    let matches = command.try_get_matches_from(all).map_err(explain)?;
    Ok(Parsed { options: T::from_arg_matches(&matches).map_err(explain)?, given })
}

/// Takes the lists out of the command line, so that an empty one counts as given.
fn take_lists(command: &Command, args: &[OsString]) -> (Given, Vec<OsString>) {
    let (mut lists, mut rest, mut args) = (Given::default(), Vec::new(), args.iter().peekable());
    while let Some(word) = args.next() {
        let flag = word.to_str().and_then(|word| word.strip_prefix("--")).unwrap_or_default();
        let (long, attached) = flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b)));
        let is_list = |arg: &Arg| arg.get_long() == Some(long) && Kind::of(arg) == Kind::List;
        let is_value = |next: &&OsString| next.to_str().is_some_and(|next| !next.starts_with("--"));
        if command.get_arguments().any(is_list)
            && let Some(text) = attached.or_else(|| args.next_if(is_value)?.to_str())
        {
            let empty = Setting { source: Source::Flag, values: Vec::new() };
            let list = lists.0.entry(long.into()).or_insert(empty);
            list.values.extend(parse::list(text).map(OsString::from));
        } else {
            rest.push(word.clone());
        }
    }
    (lists, rest)
}

impl Given {
    /// The file that `--config` names.
    pub fn config_file(&self) -> Option<&Path> {
        self.0.get(CONFIG)?.values.first().map(Path::new)
    }

    /// Where the setting with this flag came from.
    pub fn source(&self, long: &str) -> Option<&Source> {
        self.0.get(long).map(|setting| &setting.source)
    }

    /// The flags whose values are not the same in `newer`.
    pub fn changes(&self, newer: &Self) -> Vec<String> {
        let differs = |long: &&String| {
            let [old, new] = [self, newer].map(|given| given.0.get(*long).map(|it| &it.values));
            old != new
        };
        let added = newer.0.keys().filter(|long| !self.0.contains_key(*long));
        self.0.keys().chain(added).filter(differs).cloned().collect()
    }

    /// Takes over one setting from `newer`.
    pub fn adopt(&mut self, newer: &Self, long: &str) {
        match newer.0.get(long) {
            Some(setting) => self.0.insert(long.into(), setting.clone()),
            None => self.0.remove(long),
        };
    }

    fn of<'a>(&self, arg: &'a Arg) -> Option<(&'a Arg, &Setting)> {
        Some((arg, self.0.get(arg.get_long()?)?))
    }

    fn add_typed(&mut self, command: &Command, typed: &ArgMatches) {
        for arg in command.get_arguments() {
            let id = arg.get_id().as_str();
            if let Some(long) = arg.get_long()
                && typed.value_source(id) == Some(ValueSource::CommandLine)
            {
                let values = typed.get_raw(id).into_iter().flatten().map(OsString::from).collect();
                self.0.entry(long.into()).or_insert(Setting { source: Source::Flag, values });
            }
        }
    }

    fn fall_back_on(&mut self, weaker: BTreeMap<String, Setting>) {
        for (long, setting) in weaker {
            self.0.entry(long).or_insert(setting);
        }
    }
}

#[cfg(test)]
mod tests;
