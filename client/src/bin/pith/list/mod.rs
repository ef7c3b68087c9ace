//! `pith list`

mod entry;
mod printer;

use std::collections::BTreeMap;

use clap::Args;
use pith_client::{Client, ListPart, NodeResult};
use pith_protocol::Purge;
use pith_protocol::dns::NameBuf;
use pith_settings::parse;
use serde_json::json;

use self::printer::Printer;
use crate::output::{Output, counted, progress};
use crate::report::{NodeNames, Report};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// Stop after this many entries
    #[arg(long, value_name = "N", value_parser = parse::count_in(1..=u64::MAX))]
    limit: Option<u64>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// Entries whose question, record owner or alias target is this name
    #[arg(long, value_parser = parse::zone)]
    name: Option<NameBuf>,

    /// The same, for this name and every name under it
    #[arg(long, value_parser = parse::zone)]
    zone: Option<NameBuf>,
}

/// How far the list has come on one node.
#[derive(Clone, Copy, Default)]
struct NodeProgress {
    listed: u64,
    visited: u64,
    held: u64,
}

/// Prints the entries as they come, and then how many each node gave.
pub async fn run(client: &Client, flags: &Flags, output: Output) -> anyhow::Result<()> {
    let mut listing = client.list(flags.target.as_purge());
    let bar = progress(Some(0), "{bar:30} {human_pos} of {human_len} entries searched, {eta} left");
    let (names, mut nodes) = (NodeNames::of(client), BTreeMap::new());
    let mut printer = Printer::new(output, flags.limit);
    while !printer.is_cut_short
        && let Some(parts) = listing.next_parts().await
    {
        for NodeResult { node, result } in parts {
            let so_far = nodes.remove(&node).and_then(Result::ok).unwrap_or_default();
            let NodeProgress { mut listed, .. } = so_far;
            for entry in result.iter().flat_map(ListPart::entries) {
                listed += u64::from(printer.add(entry::describe(entry, &node, &names)?));
            }
            let progress = |ListPart { visited, held, .. }| NodeProgress { listed, visited, held };
            nodes.insert(node, result.map(progress));
        }
        bar.set_length(nodes.values().flatten().map(|node| node.held.max(node.visited)).sum());
        bar.set_position(nodes.values().flatten().map(|node| node.visited).sum());
        printer.flush(&bar)?;
    }
    drop(bar);

    let results =
        Vec::from_iter(nodes.into_iter().map(|(node, result)| NodeResult { node, result }));
    let describe = |listed: u64| (counted(listed, "entry"), json!({ "listed": listed }));
    let of_node = |node: &NodeProgress| describe(node.listed);
    let report = Report::of(client, &results, describe(printer.listed), of_node);
    printer.finish(&report)?;
    report.check("the list lacks entries of")
}

impl Target {
    fn as_purge(&self) -> Purge<'_> {
        let zone = self.zone.as_ref().map(|zone| Purge::Zone(zone.as_name()));
        let name = self.name.as_ref().map(|name| Purge::Name(name.as_name()));
        zone.or(name).expect("one of the two flags is required")
    }
}
