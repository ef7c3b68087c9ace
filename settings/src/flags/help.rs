//! Adds to each flag's help what its declaration implies.

use clap::{Arg, Command};

use super::setting::Kind;
use super::variables;

pub fn annotate(command: Command) -> Command {
    let with_variable = |arg: Arg| {
        let variable = variables::name_of(arg.get_long().unwrap_or_default());
        // The variables are read before clap runs, so it must not read them too.
        noted(arg.env(None), &format!("env: {variable}"))
    };
    command
        .mut_args(|arg| with_variable(with_shape(arg)))
        .mut_subcommands(|it| it.mut_args(with_shape))
}

fn with_shape(mut arg: Arg) -> Arg {
    if arg.is_required_set() && !arg.is_positional() {
        arg = noted(arg, "required");
    }
    if Kind::of(&arg) == Kind::List {
        let how =
            if arg.get_value_delimiter().is_some() { "use commas, or" } else { "use spaces, or" };
        arg = noted(arg, &format!("list: {how} repeat the flag"));
    }
    arg
}

fn noted(arg: Arg, note: &str) -> Arg {
    let help = format!("{} [{note}]", arg.get_help().cloned().unwrap_or_default());
    let long_help = arg.get_long_help().map(|help| format!("{help} [{note}]"));
    long_help.into_iter().fold(arg.help(help), Arg::long_help)
}
