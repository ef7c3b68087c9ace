//! Settings in the file that `--config` names.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs, io};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Arg, Command};
use toml::{Table, Value};

use super::setting::{Kind, Setting, Source, value_name};

/// The flag that names the file.
pub const CONFIG: &str = "config";

const PIPED_VARIABLE: &str = "_PITH_PIPED_CONFIG";
static PIPED: OnceLock<String> = OnceLock::new();

/// A pipe can be read only once. This variable and text give its settings to a program that this
/// one becomes by `exec`.
pub fn piped_config() -> Option<(&'static str, &'static str)> {
    PIPED.get().map(|text| (PIPED_VARIABLE, text.as_str()))
}

pub fn read(command: &Command, path: &Path) -> anyhow::Result<BTreeMap<String, Setting>> {
    let (text, directory) = read_text(path)?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let long = key.to_lowercase().replace('_', "-");
        let is_named = |arg: &&Arg| arg.get_long() == Some(&long) && long != CONFIG;
        let Some(arg) = command.get_arguments().find(is_named) else {
            bail!("{key:?} is not a setting; the keys are the flags that --help lists");
        };
        let text = text_of(&key, Kind::of(arg), value)?;
        let mut setting = Setting::new(arg, Source::File(path.into()), text.as_ref());
        for value in setting.values.iter_mut().filter(|value| is_path(arg, value)) {
            *value = directory.join(&value).into();
        }
        // A bad value is refused even while a flag or a variable hides it.
        setting.checked_flags(arg)?;
        ensure!(settings.insert(long, setting).is_none(), "{key:?} is set twice");
    }
    Ok(settings)
}

/// The text, and the directory that its paths are relative to.
fn read_text(path: &Path) -> io::Result<(String, &Path)> {
    let is_stdin = path == "-" || path == "/dev/stdin";
    if !is_stdin && path.is_file() {
        return Ok((fs::read_to_string(path)?, path.parent().unwrap_or(path)));
    }
    let text = match PIPED.get().cloned().or_else(|| env::var(PIPED_VARIABLE).ok()) {
        Some(text) => text,
        None if is_stdin => io::read_to_string(io::stdin())?,
        None => fs::read_to_string(path)?,
    };
    Ok((PIPED.get_or_init(|| text).clone(), Path::new("")))
}

fn text_of(key: &str, kind: Kind, value: Value) -> anyhow::Result<String> {
    let items = match value {
        Value::Array(items) => items,
        value => vec![value],
    };
    let takes_several = matches!(kind, Kind::List | Kind::Tuple);
    ensure!(takes_several || items.len() == 1, "{key:?} takes one value, not a list");
    let texts = items.into_iter().map(|item| match item {
        Value::String(text) => Some(text),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(format!("{number:?}")),
        // `snapshot = false` would name a file.
        Value::Boolean(switch) if kind == Kind::Switch => Some(switch.to_string()),
        _ => None,
    });
    let wanted = if kind == Kind::Switch { "true or false" } else { "text or a number" };
    let texts: Option<Vec<_>> = texts.collect();
    Ok(texts.with_context(|| format!("{key:?} must be {wanted}"))?.join(","))
}

fn is_path(arg: &Arg, value: &OsStr) -> bool {
    let text = value.to_string_lossy();
    match value_name(arg) {
        "FILE" => !matches!(&*text, "" | "-"),
        name if name.contains("PATH") || name == "PROGRAM" => {
            text.contains('/') && !text.contains(":/")
        }
        _ => false,
    }
}
