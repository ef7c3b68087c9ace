//! Lays a tally out as text or JSON. Its names are escaped already, and so are plain ASCII.

use std::time::Duration;

use humantime::format_duration;
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::tally::{Measure, Row, Tally};
use crate::output::counted;

/// The lines of the text that are not rows: a headline, two notes, and two above each table.
pub const OTHER_LINES: usize = 3 + 2 * TABLES;
pub const TABLES: usize = 3;

const USUAL_ROWS: usize = 10;
/// Half of 1%, so that sampling does not hide a domain which has that.
const NOTABLE_SHARE: f64 = 0.005;
/// A row's count and share, with the gaps around them.
const FIGURES_WIDTH: usize = 19;

#[derive(Clone, Copy)]
pub struct Layout {
    /// Of each table. `None` gives ten, and every further domain with a notable share.
    pub rows: Option<usize>,
    /// Longer lines lose the starts of their names.
    pub width: usize,
}

pub fn text(tally: &Tally, time: Duration, layout: Layout) -> String {
    let Tally { lookups, misses, negative, has_gap } = tally;
    let mut text = format!(
        "{} in {}: {} missed, {}\n",
        counted(HumanCount(lookups.total), "lookup"),
        format_duration(Duration::from_millis(time.as_millis() as u64)),
        HumanCount(misses.total),
        counted(HumanCount(negative.total), "negative answer"),
    );
    if *has_gap {
        text += "Some samples were not fetched in time, so the counts are too low.\n";
    } else if tally.is_sampled() {
        text += "The counts are estimated from samples.\n";
    }
    if misses.unnamed() > 0 {
        let unnamed = HumanCount(misses.unnamed());
        text += &format!("Redis misses that no stored answer has named: {unnamed}.\n");
    }
    for (heading, measure) in measures(tally).into_iter().filter(|(_, measure)| measure.total > 0) {
        text += "\n";
        text += &table(heading, measure, layout);
    }
    text
}

pub fn json(tally: &Tally, time: Duration, layout: Layout) -> Value {
    let mut object = json!({
        "seconds": time.as_secs_f64(),
        "sampled": tally.is_sampled(),
        "samples_lost": tally.has_gap,
    });
    for (heading, measure) in measures(tally) {
        let [domains, names] = busiest(measure, layout).map(|rows| {
            let row = |Row { name, count, share }| json!({ "name": name, "count": count, "share": share });
            Vec::from_iter(rows.into_iter().map(row))
        });
        let (total, unnamed) = (measure.total, measure.unnamed());
        object[heading] =
            json!({ "total": total, "unnamed": unnamed, "domains": domains, "names": names });
    }
    object
}

fn measures(tally: &Tally) -> [(&'static str, &Measure); TABLES] {
    [("lookups", &tally.lookups), ("misses", &tally.misses), ("negative", &tally.negative)]
}

/// The domains and the names to show.
fn busiest(measure: &Measure, layout: Layout) -> [Vec<Row>; 2] {
    let (mut domains, mut names) = (measure.domains(), measure.names());
    let notable = domains.partition_point(|row| row.share >= NOTABLE_SHARE && row.count > 1);
    domains.truncate(layout.rows.unwrap_or(notable.max(USUAL_ROWS)));
    names.truncate(layout.rows.unwrap_or(USUAL_ROWS));
    [domains, names]
}

/// Domains on the left, and names on the right.
fn table(heading: &str, measure: &Measure, layout: Layout) -> String {
    let [domains, names] = busiest(measure, layout);
    let room = layout.width.saturating_sub(2 * FIGURES_WIDTH + 1);
    let longest = domains.iter().map(|row| row.name.len()).fold("domain".len(), usize::max);
    let domain_width = longest.min(room / 2);
    let [left, right] = [(domains, "domain", domain_width), (names, "name", room - domain_width)]
        .map(|(rows, title, width)| {
            let cells = rows.iter().map(|Row { name, count, share }| {
                let (count, percent) = (HumanCount(*count).to_string(), 100.0 * share);
                format!("{count:>10} {percent:>5.1}%  {}", shortened(name, width))
            });
            Vec::from_iter([format!("{heading:>10}  share  {title}")].into_iter().chain(cells))
        });
    let line = |index| {
        let [left, right] =
            [&left, &right].map(|cells| cells.get(index).map_or("", String::as_str));
        let line = format!("{left:0$} {right}", FIGURES_WIDTH + domain_width);
        format!("{}\n", line.trim_end())
    };
    (0..left.len().max(right.len())).map(line).collect()
}

/// Keeps the end, which says most about a name.
fn shortened(name: &str, width: usize) -> String {
    match name.len() > width {
        true => format!("…{}", &name[name.len() - width.saturating_sub(1)..]),
        false => name.into(),
    }
}
