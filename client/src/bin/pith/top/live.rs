//! Redraws the terminal every second, with the traffic of the last few.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::time::Duration;

use console::{Term, truncate_str};
use pith_client::{Client, Error, NodeResult};
use tokio::time::{Instant, timeout_at};

use super::tables::{self, Layout, OTHER_LINES, TABLES};
use super::tally::Tally;

const FRAME: Duration = Duration::from_secs(1);
const FRAMES_SHOWN: usize = 5;

/// Runs until the process is interrupted. It sets no mode of the terminal, so none needs undoing.
pub async fn run(client: &Client, limit: Option<usize>) -> anyhow::Result<()> {
    let (mut nodes, mut watch) = (client.fingerprint(), client.watch(None));
    let (mut frames, mut failures) = (VecDeque::new(), BTreeMap::new());
    loop {
        let (mut tally, ends_at) = (Tally::default(), Instant::now() + FRAME);
        while Instant::now() < ends_at
            && let Ok(Some(NodeResult { node, result })) = timeout_at(ends_at, watch.next()).await
        {
            match result {
                Ok(samples) => {
                    tally.add_all(&samples);
                    failures.remove(&node)
                }
                Err(error) => failures.insert(node, error),
            };
        }
        tokio::time::sleep_until(ends_at).await;
        frames.truncate(FRAMES_SHOWN - 1);
        frames.push_front(tally);
        draw(&frames, failures.values(), limit)?;
        if client.fingerprint() != nodes {
            (nodes, watch) = (client.fingerprint(), client.watch(None));
            failures.clear();
        }
    }
}

fn draw<'a>(
    frames: &VecDeque<Tally>,
    failures: impl Iterator<Item = &'a Error>,
    limit: Option<usize>,
) -> std::io::Result<()> {
    let mut terminal = Term::buffered_stdout();
    let (height, width) = terminal.size();
    let (height, width) = (usize::from(height), usize::from(width));
    let mut tally = Tally::default();
    frames.iter().for_each(|frame| tally.merge(frame));

    let mut text: String = failures.map(|error| format!("Not counted: {error}\n")).collect();
    let room = height.saturating_sub(text.lines().count() + OTHER_LINES) / TABLES;
    let rows = Some(limit.map_or(room, |limit| limit.min(room)).max(1));
    text += &tables::text(&tally, FRAME * frames.len() as u32, Layout { rows, width });
    let lines = Vec::from_iter(text.lines().take(height).map(|line| truncate_str(line, width, "")));
    terminal.clear_screen()?;
    terminal.write_all(lines.join("\n").as_bytes())?;
    terminal.flush()
}
