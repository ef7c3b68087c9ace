//! `pith top`

mod domains;
mod live;
mod tables;
mod tally;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::HumanCount;
use pith_client::{Client, NodeResult};
use pith_settings::parse;
use serde_json::json;

use self::tables::Layout;
use self::tally::Tally;
use crate::output::{Output, counted, with_spinner};
use crate::report::Report;

const DURATION: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Flags {
    /// Watch for this long, and print one report [default: live on a terminal, or else 10s]
    #[arg(long, value_name = "TIME", value_parser = parse::timeout)]
    duration: Option<Duration>,

    /// Rows in each table [default: what fits, or in a report 10 and every domain with 0.5%]
    #[arg(long, value_name = "N", value_parser = parse::count_in(1..=1000_u16))]
    limit: Option<u16>,
}

pub async fn run(client: &Client, flags: &Flags, output: Output) -> anyhow::Result<()> {
    let limit = flags.limit.map(usize::from);
    if flags.duration.is_none() && !output.json && io::stdout().is_terminal() {
        return live::run(client, limit).await;
    }
    let (duration, started) = (flags.duration.unwrap_or(DURATION), Instant::now());
    let (tally, nodes) = with_spinner("watching", watch(client, duration)).await;
    let duration = duration.min(started.elapsed());

    let layout = Layout { rows: limit, width: usize::MAX };
    let describe =
        |&lookups: &u64| (counted(HumanCount(lookups), "lookup"), json!({ "lookups": lookups }));
    let summary = (String::new(), tables::json(&tally, duration, layout));
    let report = Report::of(client, &nodes, summary, describe);
    let text = format!("{}\n{}", tables::text(&tally, duration, layout), report.text);
    output.print(&text, report.object.clone())?;
    report.check("the report lacks lookups of")
}

/// With each node's number of lookups, or its first error. It ends early once every node has failed.
async fn watch(client: &Client, duration: Duration) -> (Tally, Vec<NodeResult<u64>>) {
    let (mut watch, mut tally) = (client.watch(Some(duration)), Tally::default());
    let addresses = client.node_states().into_iter().map(|node| node.address.to_string());
    let mut nodes = BTreeMap::from_iter(addresses.map(|address| (address, Ok(0))));
    while let Some(NodeResult { node, result }) = watch.next().await {
        let before = tally.lookups.total;
        let added = result.map(|samples| tally.add_all(&samples));
        let so_far = nodes.remove(&node).unwrap_or(Ok(0));
        let lookups = so_far.and_then(|sum| added.map(|()| sum + tally.lookups.total - before));
        nodes.insert(node, lookups);
        if nodes.values().all(Result::is_err) {
            break;
        }
    }
    (tally, nodes.into_iter().map(|(node, result)| NodeResult { node, result }).collect())
}
