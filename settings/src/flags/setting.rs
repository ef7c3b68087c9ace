//! One setting, wherever it came from.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Arg, ArgAction, Command};

use super::message::explain;
use crate::parse;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Flag,
    Variable(String),
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub source: Source,
    /// The items of a list, or else one value.
    pub values: Vec<OsString>,
}

/// How a flag's value is treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Switch,
    List,
    /// One value that has commas in it.
    Tuple,
    File,
    Plain,
}

impl Kind {
    pub fn of(arg: &Arg) -> Self {
        let name = value_name(arg);
        match arg.get_action() {
            ArgAction::SetTrue => Self::Switch,
            ArgAction::Append => Self::List,
            _ if name == "FILE" => Self::File,
            _ if name.contains(',') || name == "LIST" => Self::Tuple,
            _ => Self::Plain,
        }
    }
}

pub fn value_name(arg: &Arg) -> &str {
    arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str())
}

impl Setting {
    pub fn new(arg: &Arg, source: Source, text: &OsStr) -> Self {
        let values = match text.to_str() {
            Some(text) if Kind::of(arg) == Kind::List => {
                parse::list(text).map(Into::into).collect()
            }
            _ => vec![text.into()],
        };
        Self { source, values }
    }

    /// The words of a command line that say the same. A bad value is an error that names its source.
    pub fn to_flags(&self, arg: &Arg) -> anyhow::Result<Vec<OsString>> {
        let flags = self.checked_flags(arg);
        if self.source == Source::Flag {
            return flags;
        }
        flags.with_context(|| format!("in {}", self.source))
    }

    pub fn checked_flags(&self, arg: &Arg) -> anyhow::Result<Vec<OsString>> {
        let long = arg.get_long().unwrap_or_default();
        let trial = Command::new("trial").no_binary_name(true).disable_help_flag(true);
        if let (Kind::Switch, [value]) = (Kind::of(arg), &self.values[..]) {
            let is_on = BoolishValueParser::new()
                .parse_ref(&trial, None, value)
                .map_err(|_| anyhow!("{long} must be true or false, not {value:?}"))?;
            return Ok(is_on.then(|| format!("--{long}").into()).into_iter().collect());
        }
        let needs_one = arg.is_required_set() || !arg.get_default_values().is_empty();
        ensure!(!(self.values.is_empty() && needs_one), "--{long} needs at least one item");

        let flag_of =
            |value| [format!("--{long}=").as_ref(), value].into_iter().collect::<OsString>();
        let flags: Vec<_> = self.values.iter().map(OsString::as_os_str).map(flag_of).collect();
        // Alone, so that the flags that it needs or excludes do not matter yet.
        let alone = Arg::new("value")
            .long(long.to_owned())
            .value_names(arg.get_value_names().unwrap_or_default().to_vec())
            .num_args(1)
            .action(ArgAction::Append)
            .value_parser(arg.get_value_parser().clone())
            .ignore_case(true);
        trial.arg(alone).try_get_matches_from(&flags).map_err(explain)?;
        Ok(flags)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("the command line"),
            Self::Variable(name) => f.write_str(name),
            Self::File(path) => write!(f, "{path:?}"),
        }
    }
}
