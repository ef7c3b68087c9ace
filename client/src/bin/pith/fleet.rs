//! The commands that go to every node, and fail if one is missed.

use std::fmt::Write;

use anyhow::ensure;
use clap::Args;
use pith_client::{Client, NodeResult};
use pith_protocol::dns::NameBuf;
use pith_protocol::{Purge, Purged};
use pith_settings::parse;
use serde_json::{Value, json};

use crate::output::{Output, counted, progress};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// Entries whose question, record owner or alias target is this name
    #[arg(long, value_parser = parse::zone)]
    name: Option<NameBuf>,

    /// The same, for this name and every name under it
    #[arg(long, value_parser = parse::zone)]
    zone: Option<NameBuf>,

    /// Every entry, Redis values of any kind too
    #[arg(long)]
    all: bool,
}

pub async fn purge(client: &Client, target: &Target, output: Output) -> anyhow::Result<()> {
    let purge = match target {
        Target { name: Some(name), .. } => Purge::Name(name.as_name()),
        Target { zone: Some(zone), .. } => Purge::Zone(zone.as_name()),
        Target { .. } => Purge::All,
    };
    let results = with_spinner("purging", client.purge(purge)).await;
    let mut total = Purged::default();
    results.iter().flat_map(|node| &node.result).for_each(|&purged| total += purged);
    let describe = |purged: &Purged| {
        let kept = match purged.opaque {
            0 => String::new(),
            1 => "; kept 1 Redis value that is not a DNS message".into(),
            count => format!("; kept {count} Redis values that are not DNS messages"),
        };
        (format!("removed {}{kept}", counted(purged.removed, "entry")), json!(purged))
    };
    report(&results, describe(&total), describe, output, "the purge missed")
}

pub async fn ping(client: &Client, output: Output) -> anyhow::Result<()> {
    let describe = |time: &std::time::Duration| {
        (format!("answered in {time:.0?}"), json!({ "round_trip_micros": time.as_micros() as u64 }))
    };
    report(&client.ping().await, (String::new(), json!({})), describe, output, "no answer from")
}

pub async fn snapshot(client: &Client, output: Output) -> anyhow::Result<()> {
    let results = with_spinner("saving", client.snapshot()).await;
    report(
        &results,
        (String::new(), json!({})),
        |()| ("saved".into(), json!({})),
        output,
        "no snapshot from",
    )
}

/// Prints what each node said, then the summary if several did. Fails with the nodes that did not.
pub fn report<T>(
    results: &[NodeResult<T>],
    (summary, mut object): (String, Value),
    describe: impl Fn(&T) -> (String, Value),
    output: Output,
    failure: &str,
) -> anyhow::Result<()> {
    let (mut text, mut nodes, mut missed) = (String::new(), Vec::new(), Vec::new());
    for NodeResult { node, result } in results {
        let mut fields = match result.as_ref().map(&describe) {
            Ok((line, fields)) => writeln!(text, "{node}: {line}").map(|()| fields)?,
            Err(error) => {
                missed.push(format!("{node} ({error})"));
                json!({ "error": error.to_string() })
            }
        };
        fields["node"] = json!(node);
        nodes.push(fields);
    }
    if results.len() - missed.len() > 1 && !summary.is_empty() {
        write!(text, "total: {summary}")?;
    }
    object["nodes"] = nodes.into();
    output.print(&text, object)?;
    ensure!(missed.is_empty(), "{failure} {}", missed.join(", "));
    Ok(())
}

async fn with_spinner<T>(doing: &str, job: impl Future<Output = T>) -> T {
    let _spinner = progress(None, &format!("{{spinner}} {doing}, {{elapsed}}"));
    job.await
}
