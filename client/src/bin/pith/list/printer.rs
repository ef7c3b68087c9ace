//! Prints a list a piece at a time, as text or as one JSON object.

use std::io::{self, Write};

use indicatif::ProgressBar;
use serde_json::json;

use crate::output::Output;
use crate::report::{Facts, Report};

pub struct Printer {
    output: Output,
    limit: Option<u64>,
    pub listed: u64,
    /// Whether an entry was left out for the limit.
    pub is_cut_short: bool,
    /// What has yet to be printed.
    pending: String,
}

impl Printer {
    pub fn new(output: Output, limit: Option<u64>) -> Self {
        let pending = if output.json { "{\n  \"entries\": [" } else { "" };
        Self { output, limit, listed: 0, is_cut_short: false, pending: pending.into() }
    }

    /// Returns false if the entry is beyond the limit.
    pub fn add(&mut self, (text, object): Facts) -> bool {
        self.is_cut_short |= self.limit == Some(self.listed);
        if self.is_cut_short {
            return false;
        }
        self.pending += &match (self.output.json, self.listed) {
            (true, 0) => format!("\n    {object}"),
            (true, _) => format!(",\n    {object}"),
            (false, _) => text + "\n",
        };
        self.listed += 1;
        true
    }

    /// Prints only whole lines, so that the bar has one to itself.
    pub fn flush(&mut self, bar: &ProgressBar) -> io::Result<()> {
        let Some(last) = self.pending.rfind('\n') else { return Ok(()) };
        let lines = self.pending.drain(..=last);
        bar.suspend(|| io::stdout().write_all(lines.as_str().as_bytes()))
    }

    pub fn finish(self, report: &Report) -> io::Result<()> {
        let Self { pending, is_cut_short, .. } = self;
        if !self.output.json {
            let note = if is_cut_short { "\nthere are more entries than --limit" } else { "" };
            return writeln!(io::stdout(), "{pending}{}{note}", report.text.trim_end());
        }
        let mut object = report.object.clone();
        object["truncated"] = json!(is_cut_short);
        let other_fields = format!("{object:#}");
        writeln!(io::stdout(), "{pending}\n  ],{}", other_fields.trim_start_matches('{'))
    }
}
