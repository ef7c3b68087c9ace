//! `pith purges`

use std::time::{Duration, SystemTime};

use pith_client::{Client, LoggedPurge, PurgeLogs};
use pith_protocol::Purge;
use serde_json::{Value, json};

use crate::output::{Output, counted};
use crate::report::{NodeNames, report};

/// The last time that RFC 3339 can write. A record's time is whatever its maker's clock said.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

pub async fn run(client: &Client, output: Output) -> anyhow::Result<()> {
    let PurgeLogs { purges, nodes } = client.purge_logs().await;
    let names = NodeNames::of(client);
    if !output.json {
        let lines: String = purges.iter().map(|purge| line_of(purge, &names)).collect();
        output.print(&lines, Value::Null)?;
    }
    let summary = json!({ "purges": purges.iter().map(fields_of).collect::<Vec<_>>() });
    let describe =
        |&count: &usize| (format!("has {}", counted(count, "purge")), json!({ "purges": count }));
    report(client, &nodes, (String::new(), summary), describe, output, "no log from")
}

fn time_of(purge: &LoggedPurge) -> String {
    let since_epoch = Duration::from_millis(purge.record.as_record().id().unix_millis).min(LATEST);
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch).to_string()
}

fn line_of(purge: &LoggedPurge, names: &NodeNames) -> String {
    let (record, time) = (purge.record.as_record(), time_of(purge));
    let what = match record.is_horizon() {
        true => "the log no longer has the purges up to here".into(),
        false => format!("{}  {record}", record.author().escape_debug()),
    };
    let lacking: Vec<_> = purge.lacking.iter().map(|node| names.label(node)).collect();
    match lacking.is_empty() {
        true => format!("{time}  {what}\n"),
        false => format!("{time}  {what}  (not on {})\n", lacking.join(", ")),
    }
}

fn fields_of(purge: &LoggedPurge) -> Value {
    let record = purge.record.as_record();
    let target = |target| match target {
        Purge::All => json!({ "kind": "all" }),
        Purge::Name(name) => json!({ "kind": "name", "name": name.to_string() }),
        Purge::Zone(zone) => json!({ "kind": "zone", "name": zone.to_string() }),
    };
    json!({
        "id": record.id().to_string(),
        "time": time_of(purge),
        "author": record.author(),
        "targets": record.targets().map(target).collect::<Vec<_>>(),
        "horizon": record.is_horizon(),
        "lacking": purge.lacking,
    })
}
