//! `pith ping` and `pith snapshot`

use std::time::Duration;

use pith_client::Client;
use serde_json::json;

use crate::output::{Output, with_spinner};
use crate::report::{no_summary, report};

pub async fn ping(client: &Client, output: Output) -> anyhow::Result<()> {
    let describe = |time: &Duration| {
        (format!("answered in {time:.0?}"), json!({ "round_trip_micros": time.as_micros() as u64 }))
    };
    report(client, &client.ping().await, no_summary(), describe, output, "the ping failed at")
}

pub async fn snapshot(client: &Client, output: Output) -> anyhow::Result<()> {
    let results = with_spinner("saving", client.snapshot()).await;
    let describe = |(): &()| ("saved".into(), json!({}));
    report(client, &results, no_summary(), describe, output, "no snapshot from")
}
