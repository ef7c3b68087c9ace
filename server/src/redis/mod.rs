//! The Redis listener.

use std::sync::Arc;

use crate::access::Secrets;
use crate::node::Node;

#[derive(clap::Args, Debug)]
pub(crate) struct RedisOptions {}

pub(crate) enum Listener {}

impl Listener {
    pub async fn bind(
        _options: &RedisOptions,
        _trusted_network: bool,
    ) -> anyhow::Result<Option<Self>> {
        Ok(None)
    }

    pub fn address(&self) -> std::io::Result<String> {
        match *self {}
    }

    pub fn passwords(&self) -> Arc<Secrets> {
        match *self {}
    }

    pub async fn serve(self, _node: Arc<Node>) {}
}
