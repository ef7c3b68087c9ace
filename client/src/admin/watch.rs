//! Collects samples of every node's lookups.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use pith_protocol::{Reply, Request, Sample, SamplePage};
use tokio::time::{Instant, sleep_until};

use super::connection::AdminConnection;
use super::every_node::NodeResult;
use crate::client::Client;
use crate::error::Error;
use crate::tier::Member;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long after the end a watcher that is behind may go on fetching.
const OVERTIME: Duration = Duration::from_secs(1);

/// A watch that is under way. The nodes stop sampling a few seconds after its last call.
pub struct Watch(SelectAll<BoxStream<'static, NodeResult<Samples>>>);

/// One node's samples since its last ones.
#[derive(Clone, Debug)]
pub struct Samples {
    /// Some were dropped, because they were not fetched in time.
    pub has_gap: bool,
    bytes: Bytes,
}

/// Asks one node again and again, at its own pace.
struct Poller {
    member: Arc<Member>,
    ends_at: Option<Instant>,
    /// `None` after the last request.
    next_at: Option<Instant>,
    /// With the cursor to go on from.
    connection: Option<(AdminConnection, u64)>,
}

impl Client {
    /// Has every node sample its lookups, for `duration` or without end.
    pub fn watch(&self, duration: Option<Duration>) -> Watch {
        let now = Instant::now();
        let ends_at = duration.and_then(|duration| now.checked_add(duration));
        let nodes = self.tier().members().into_iter().map(|member| {
            let poller = Poller { member, ends_at, next_at: Some(now), connection: None };
            stream::unfold(poller, Poller::next).boxed()
        });
        let unresolved = stream::iter(self.label(&[], Vec::new())).boxed();
        Watch(nodes.chain([unresolved]).collect())
    }
}

impl Watch {
    /// The next samples of any node, or `None` at the end. A node that fails is tried again, and
    /// delays no other. Cancelling the call loses nothing.
    pub async fn next(&mut self) -> Option<NodeResult<Samples>> {
        self.0.next().await
    }
}

impl Samples {
    pub fn iter(&self) -> impl Iterator<Item = Sample<'_>> {
        Sample::all_in(&self.bytes)
    }
}

impl Poller {
    async fn next(mut self) -> Option<(NodeResult<Samples>, Self)> {
        sleep_until(self.next_at?).await;
        let asked_at = Instant::now();
        let result = self.ask().await;
        let now = Instant::now();
        let is_past_end = |at, by| self.ends_at.is_some_and(|end| at >= end + by);
        let next_at = match result {
            Ok((_, true)) if !is_past_end(now, OVERTIME) => Some(now),
            Ok(_) => (!is_past_end(asked_at, Duration::ZERO)).then_some(asked_at + POLL_INTERVAL),
            Err(_) => Some(now + RETRY_INTERVAL).filter(|&at| !is_past_end(at, Duration::ZERO)),
        };
        self.next_at = next_at.map(|at| self.ends_at.map_or(at, |end| at.min(end)));
        let node = self.member.endpoint.address.to_string();
        Some((NodeResult { node, result: result.map(|(samples, _)| samples) }, self))
    }

    /// Also returns whether the node has more.
    async fn ask(&mut self) -> Result<(Samples, bool), Error> {
        let (mut connection, cursor) = match self.connection.take() {
            Some(open) => open,
            None => (AdminConnection::open(&self.member).await?, 0),
        };
        let received = connection.ask(Request::Watch { cursor }).await?;
        let SamplePage { cursor, has_gap, has_more, samples } =
            connection.read(&received, |reply| {
                if let Reply::Samples(page) = reply { Some(page) } else { None }
            })?;
        self.connection = Some((connection, cursor));
        let len = samples.len();
        Ok((Samples { has_gap, bytes: received.into_tail(len) }, has_more))
    }
}
