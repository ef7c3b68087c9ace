//! Snapshots.

use std::sync::Arc;

use crate::node::Node;

#[derive(clap::Args, Debug)]
pub(crate) struct SnapshotOptions {}

pub(crate) struct Snapshots;

impl Snapshots {
    pub fn open(_options: &SnapshotOptions) -> anyhow::Result<Self> {
        Ok(Self)
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}

pub(crate) fn start(_node: &Arc<Node>) {}

pub(crate) async fn save(_node: Arc<Node>) -> anyhow::Result<()> {
    anyhow::bail!("the server was started without --snapshot")
}

pub(crate) async fn finish(_node: &Arc<Node>) -> anyhow::Result<()> {
    Ok(())
}
