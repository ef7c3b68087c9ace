//! Writes a report as one page that loads nothing else.

use anyhow::Result;
use maud::{DOCTYPE, PreEscaped, html};

use super::{Chart, Report};

impl Report {
    pub fn to_html(&self) -> Result<String> {
        let shown = || self.charts.iter().filter(|chart| !chart.is_empty());
        let charts = shown().map(Chart::to_svg).collect::<Result<Vec<_>>>()?;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (self.title) }
                    p.finding { (self.finding.join(" ")) }
                    dl { @for (name, value) in &self.facts { dt { (name) } dd { (value) } } }
                    @for note in &self.notes { p.note { (note) } }
                    div.charts {
                        @for (chart, svg) in shown().zip(charts) {
                            figure { figcaption { (chart.caption()) } (PreEscaped(svg)) }
                        }
                    }
                    @for table in &self.tables {
                        h2 { (table.title) }
                        div.scroll { table {
                            tr { @for cell in &table.header { th { (cell) } } }
                            @for row in &table.rows { tr { @for cell in row { td { (cell) } } } }
                        } }
                    }
                }
            }
        };
        Ok(page.into_string())
    }
}
