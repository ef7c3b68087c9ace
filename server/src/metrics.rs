//! The metrics listener.

use std::sync::Arc;

use crate::node::Node;

#[derive(clap::Args, Debug)]
pub struct MetricsOptions {}

pub enum Listener {}

impl Listener {
    pub async fn bind(_options: &MetricsOptions) -> anyhow::Result<Option<Self>> {
        Ok(None)
    }

    pub fn address(&self) -> std::io::Result<String> {
        match *self {}
    }

    pub async fn serve(self, _node: Arc<Node>) {}
}
