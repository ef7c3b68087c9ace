//! A connection of its own to one node, for one request at a time.

use std::time::Duration;

use pith_protocol::{Hello, Reply, Request};

use crate::connection::{Endpoint, Received, Wire};
use crate::error::Error;
use crate::tier::Member;

pub struct AdminConnection {
    wire: Wire,
    pub endpoint: Endpoint,
}

impl AdminConnection {
    pub async fn open(member: &Member) -> Result<Self, Error> {
        let (wire, _) = member.endpoint.open(Hello::OPERATOR_SHARD).await?;
        Ok(Self { wire, endpoint: member.endpoint.clone() })
    }

    /// For reading entries: it opens once the node has every purge that the client knows of.
    pub async fn open_purged(member: &Member) -> Result<Self, Error> {
        member.session_now().await?.caught_up().await?;
        Self::open(member).await
    }

    pub async fn ask(&mut self, request: Request<'_>) -> Result<Received, Error> {
        self.ask_within(self.endpoint.patience(), request).await
    }

    /// For a request that may take as long as a purge or a snapshot.
    pub async fn ask_for_job(&mut self, request: Request<'_>) -> Result<Received, Error> {
        self.ask_within(self.endpoint.config.job_deadline, request).await
    }

    /// What `read` makes of a reply. It gives `None` for a reply of the wrong kind.
    pub fn read<'a, T>(
        &self,
        received: &'a Received,
        read: impl FnOnce(Reply<'a>) -> Option<T>,
    ) -> Result<T, Error> {
        let node = &self.endpoint.address;
        read(received.reply(node)?).ok_or_else(|| Error::unexpected_reply(node))
    }

    async fn ask_within(
        &mut self,
        limit: Duration,
        request: Request<'_>,
    ) -> Result<Received, Error> {
        self.endpoint.within(limit, self.wire.ask(request)).await
    }
}
