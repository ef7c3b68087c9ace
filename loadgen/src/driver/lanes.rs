//! Queues requests for the server and shard that own them.

use std::collections::VecDeque;
use std::ops::Range;

use pith_protocol::dns::Name;
use pith_protocol::route::{NodeId, Route};

use super::Op;

/// The requests for one shard, and those of its connections that could take a batch.
#[derive(Default)]
pub(super) struct Lane {
    pub waiting: VecDeque<Op>,
    pub free: VecDeque<usize>,
}

#[derive(Default)]
pub(super) struct Lanes {
    pub all: Vec<Lane>,
    servers: Vec<ServerLanes>,
    turn: usize,
}

struct ServerLanes {
    node: Option<NodeId>,
    shards: usize,
    /// Fewer than its shards, if it has fewer connections.
    lanes: Range<usize>,
}

impl Lanes {
    /// Makes the lanes of one more server, and returns their numbers.
    pub fn add(&mut self, node: Option<NodeId>, shards: usize, connections: usize) -> Range<usize> {
        let lanes = self.all.len()..self.all.len() + shards.min(connections);
        self.all.resize_with(lanes.end, Lane::default);
        self.servers.push(ServerLanes { node, shards, lanes: lanes.clone() });
        lanes
    }

    /// The lane of a name's first home, as `pith-client` finds it.
    #[inline]
    pub fn of(&mut self, name: Name<'_>) -> usize {
        let route = Route::of(name);
        let server = match &self.servers[..] {
            [only] => only,
            servers => {
                self.turn += 1;
                let nodes = servers.iter().filter_map(|server| Some((server.node?, server)));
                let home = route.homes(nodes)[0];
                home.unwrap_or_else(|| &servers[self.turn % servers.len()])
            }
        };
        server.lanes.start + route.shard(server.shards) % server.lanes.len()
    }
}
