//! Settings in `PITH_*` variables.

use std::collections::BTreeMap;
use std::env;

use anyhow::bail;
use clap::Command;

use super::setting::{Setting, Source};

const PREFIX: &str = "PITH_";

pub fn name_of(long: &str) -> String {
    format!("{PREFIX}{}", long.to_uppercase().replace('-', "_"))
}

pub fn read(command: &Command) -> anyhow::Result<BTreeMap<String, Setting>> {
    let (mut settings, mut known) = (BTreeMap::new(), Vec::new());
    for arg in command.get_arguments() {
        let Some(long) = arg.get_long() else { continue };
        let name = name_of(long);
        if let Some(text) = env::var_os(&name) {
            settings.insert(long.into(), Setting::new(arg, Source::Variable(name.clone()), &text));
        }
        known.push(name);
    }
    // Other names may be meant for another pith program, so only a slip of one letter is refused.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let upper = name.to_uppercase();
        if upper.starts_with(PREFIX)
            && !known.contains(&name)
            && let Some(meant) = known.iter().find(|it| strsim::osa_distance(it, &upper) <= 1)
        {
            bail!("the variable {name:?} is not a setting; did you mean {meant}?");
        }
    }
    Ok(settings)
}
