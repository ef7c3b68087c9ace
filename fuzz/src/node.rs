//! A whole node, for the targets that fuzz its sessions.

use std::time::Duration;

use pith_server::offline::{OfflineNode, Setup};
use tokio::runtime::{Builder, Runtime};

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().build().unwrap();
}

pub fn run(task: impl Future<Output = ()>) {
    RUNTIME.with(|runtime| runtime.block_on(task));
}

/// Call it inside [`run`]. Every such node behaves the same.
pub fn start() -> OfflineNode {
    let now = Duration::from_secs(crate::NOW.into());
    OfflineNode::new(Setup { name: None, shards: 2, config: crate::config(), now }).unwrap()
}
