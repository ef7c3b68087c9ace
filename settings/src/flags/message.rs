//! Turns errors into one line each.

use anyhow::anyhow;
use clap::error::ErrorKind;

/// Keeps what clap says before its usage text. Exits if it has help to show.
pub fn explain(error: clap::Error) -> anyhow::Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let paragraphs = text
        .split("\n\n")
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
    anyhow!("{}", paragraphs.collect::<Vec<_>>().join("; ").trim_start_matches("error: "))
}

/// An error and its causes on one line, with no control characters.
pub fn one_line(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
