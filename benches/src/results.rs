//! Figures by table, row and column: the one form that every benchmark reports in.

use std::collections::BTreeMap;

use pith_loadgen::figures::{count, three_digits};
use pith_loadgen::ratio::Spread;
use pith_loadgen::report::{self, Chart, Findings, Report};
use serde::{Serialize, Serializer};

#[derive(Default, Serialize)]
pub struct Results {
    pub title: &'static str,
    #[serde(serialize_with = "as_map")]
    pub facts: Vec<(&'static str, String)>,
    pub tables: Vec<Table>,
    pub notes: Vec<&'static str>,
    #[serde(skip)]
    pub charts: Vec<Chart>,
}

/// Rows and columns stand in the order in which they were first given.
#[derive(Serialize)]
pub struct Table {
    pub title: String,
    #[serde(skip)]
    columns: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    #[serde(serialize_with = "as_spreads")]
    figures: BTreeMap<String, Vec<f64>>,
}

impl Results {
    pub fn new(title: &'static str, facts: Vec<(&'static str, String)>) -> Self {
        Self { title, facts, ..Self::default() }
    }
}

impl Table {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), columns: Vec::new(), rows: Vec::new() }
    }

    /// Adds one round's figures to a row.
    pub fn add<C: AsRef<str>>(&mut self, row: &str, figures: impl IntoIterator<Item = (C, f64)>) {
        let at = self.rows.iter().position(|known| known.name == row).unwrap_or_else(|| {
            self.rows.push(Row { name: row.to_owned(), figures: BTreeMap::new() });
            self.rows.len() - 1
        });
        for (column, value) in figures {
            let column = column.as_ref().to_owned();
            if !self.columns.contains(&column) {
                self.columns.push(column.clone());
            }
            self.rows[at].figures.entry(column).or_default().push(value);
        }
    }

    /// A cell's value in each round.
    pub fn rounds(&self, row: &str, column: &str) -> &[f64] {
        let row = self.rows.iter().find(|known| known.name == row);
        row.and_then(|row| row.figures.get(column)).map_or(&[], Vec::as_slice)
    }

    pub fn spread(&self, row: &str, column: &str) -> Option<Spread> {
        Spread::of(self.rounds(row, column).iter().copied())
    }
}

impl Findings for Results {
    fn report(&self) -> Report {
        let tables = self.tables.iter().filter(|table| !table.rows.is_empty()).map(|table| {
            let header = std::iter::once("").chain(table.columns.iter().map(String::as_str));
            let mut shown = report::Table::new(&table.title, header);
            for Row { name, .. } in &table.rows {
                let cells = table.columns.iter().map(|column| table.spread(name, column));
                let cells = cells.map(|cell| cell.map(|cell| cell.show(show)).unwrap_or_default());
                shown.row(name, cells);
            }
            shown
        });
        Report {
            title: self.title.to_owned(),
            finding: Vec::new(),
            facts: self.facts.clone(),
            tables: tables.collect(),
            notes: self.notes.iter().map(|&note| note.to_owned()).collect(),
            charts: self.charts.clone(),
        }
    }
}

pub fn show(value: f64) -> String {
    if value >= 1000.0 { count(value.round() as u64) } else { three_digits(value) }
}

fn as_map<S: Serializer>(pairs: &[(&str, String)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

fn as_spreads<S: Serializer>(row: &BTreeMap<String, Vec<f64>>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(row.iter().map(|(column, rounds)| (column, Spread::of(rounds.iter().copied()))))
}
