//! Results on standard output, and progress on standard error if that is a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one of the two.
    pub fn print(self, text: &str, json: Value) -> io::Result<()> {
        match self.json {
            true => writeln!(io::stdout(), "{json:#}"),
            false if text.is_empty() => Ok(()),
            false => writeln!(io::stdout(), "{}", text.trim_end()),
        }
    }
}

/// A count with its noun: "1 entry", "2 entries".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    match noun.strip_suffix('y') {
        _ if count == "1" => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}

/// Shows `template` until it is dropped.
pub fn progress(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    let bar = length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

pub async fn with_spinner<T>(doing: &str, job: impl Future<Output = T>) -> T {
    let _spinner = progress(None, &format!("{{spinner}} {doing}, {{elapsed}}"));
    job.await
}
