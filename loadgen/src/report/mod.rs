//! One description of a result, written as text or as a self-contained web page.

mod axis;
mod chart;
mod html;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use comfy_table::CellAlignment;

use crate::files::is_standard_stream;

pub use axis::Axis;
pub use chart::{Bar, Chart, Curve, Plot};

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub title: String,
    /// The two or three sentences that a reader came for.
    pub finding: Vec<String>,
    /// What was run, as pairs of a name and a value.
    pub facts: Vec<(&'static str, String)>,
    pub tables: Vec<Table>,
    /// What a reader must know before trusting the figures.
    pub notes: Vec<String>,
    /// Shown on the page only.
    pub charts: Vec<Chart>,
}

/// The first column names the rows, and the others hold figures.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl Into<String>, header: impl IntoIterator<Item = impl ToString>) -> Self {
        let header = header.into_iter().map(|cell| cell.to_string()).collect();
        Self { title: title.into(), header, rows: Vec::new() }
    }

    pub fn row(&mut self, name: impl ToString, cells: impl IntoIterator<Item = String>) {
        self.rows.push(std::iter::once(name.to_string()).chain(cells).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_header(&self.header)
            .add_rows(self.rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        table
            .column_iter_mut()
            .skip(1)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        writeln!(f, "{}\n{}", self.title, table.trim_fmt())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.title)?;
        self.finding.iter().try_for_each(|sentence| writeln!(f, "{}", printable(sentence)))?;
        if !self.finding.is_empty() {
            writeln!(f)?;
        }
        let width = self.facts.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, value) in &self.facts {
            writeln!(f, " {name:width$}  {}", printable(value))?;
        }
        self.tables.iter().try_for_each(|table| write!(f, "\n{table}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "\nNote: {}", printable(note)))
    }
}

/// File names and servers' words must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print one JSON object instead of tables
    #[arg(long)]
    pub json: bool,
    /// Also write a self-contained page with charts. With -, it is printed instead of the tables
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

/// A command's result. Its serialized form is what `--json` prints.
pub trait Findings: serde::Serialize {
    fn report(&self) -> Report;
}

impl Output {
    /// Finds out before a long run whether the page can be written.
    pub fn check(&self) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        if is_standard_stream(path) {
            ensure!(!self.json, "--json and --html - would both be printed; give --html a file");
            return Ok(());
        }
        ensure!(!path.is_dir(), "cannot write {}: it is a directory", path.display());
        let directory = std::path::absolute(path)?.with_file_name("");
        let probe = tempfile::tempfile_in(directory);
        probe.map(drop).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(&self, findings: &impl Findings) -> Result<()> {
        use std::io::Write;

        crate::progress::clear();
        let report = findings.report();
        let text = match &self.html {
            Some(path) if is_standard_stream(path) => report.to_html()?,
            _ if self.json => serde_json::to_string(findings)? + "\n",
            _ => report.to_string(),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        let Some(path) = self.html.as_ref().filter(|path| !is_standard_stream(path)) else {
            return Ok(());
        };
        std::fs::write(path, report.to_html()?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
