//! Makes purges, and reads the nodes' logs of them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::join_all;
use pith_protocol::{
    ErrorCode, Generation, Purge, PurgeRecord, PurgeRecordBuf, Purged, Reply, Request,
};
use tokio::time::Instant;

use super::connection::AdminConnection;
use super::every_node::NodeResult;
use crate::client::Client;
use crate::error::Error;
use crate::tier::{Member, NodePurges};

/// A long list is purged so many records at a time. They share a sweep, and fill a quarter of a log
/// at most, so no node that is answering falls behind its horizon.
const RECORDS_AT_ONCE: usize = 4;

/// What the nodes' logs hold.
#[derive(Clone, Debug)]
pub struct PurgeLogs {
    /// Oldest first. A horizon stands for the purges that a full log has dropped.
    pub purges: Vec<LoggedPurge>,
    /// How many records each node's log has.
    pub nodes: Vec<NodeResult<usize>>,
}

#[derive(Clone, Debug)]
pub struct LoggedPurge {
    pub record: PurgeRecordBuf,
    /// The addresses of the nodes whose logs were read and lack it.
    pub lacking: Vec<String>,
}

impl Client {
    /// Removes matching entries in every namespace. A node that failed is handed the purge by the
    /// first client that reaches both it and a node that has it.
    pub async fn purge(&self, purge: Purge<'_>) -> Vec<NodeResult<Purged>> {
        self.purge_many(&[purge]).await
    }

    /// [`purge`](Self::purge) for many names and zones, which share one sweep of each node.
    pub async fn purge_many(&self, mut targets: &[Purge<'_>]) -> Vec<NodeResult<Purged>> {
        self.tier().refresh().await;
        let members = self.tier().members();
        let mut results = vec![Ok(Purged::default()); members.len()];
        while !targets.is_empty() {
            let mut records = Vec::new();
            while !targets.is_empty() && records.len() < RECORDS_AT_ONCE {
                records.push(self.log_purge(&mut targets));
            }
            let applying =
                members.iter().zip(results).map(|(member, so_far)| apply(member, &records, so_far));
            results = join_all(applying).await;
        }
        self.label(&members, results)
    }

    /// Reads every node's purge log.
    pub async fn purge_logs(&self) -> PurgeLogs {
        let logs = self.on_every_node(|member| async move { read_log(&member).await }).await;
        let mut purges = BTreeMap::new();
        for record in logs.iter().flat_map(|log| log.result.iter().flatten()) {
            let logged = || LoggedPurge { record: record.clone(), lacking: Vec::new() };
            purges.entry(record.as_record().id()).or_insert_with(logged);
        }
        for (node, records) in
            logs.iter().filter_map(|log| Some((&log.node, log.result.as_ref().ok()?)))
        {
            let mut node_purges = NodePurges::default();
            records.iter().for_each(|record| node_purges.note(record.as_record()));
            let lacked = purges.values_mut().filter(|purge| !node_purges.has(&purge.record));
            lacked.for_each(|purge| purge.lacking.push(node.clone()));
        }
        let count = |NodeResult { node, result }: NodeResult<Vec<_>>| NodeResult {
            node,
            result: result.map(|records| records.len()),
        };
        PurgeLogs {
            purges: purges.into_values().collect(),
            nodes: logs.into_iter().map(count).collect(),
        }
    }

    /// Makes a record of some of `targets`. From now on this client's sessions hand it on.
    fn log_purge(&self, targets: &mut &[Purge<'_>]) -> PurgeRecordBuf {
        // A node refuses an id that is far ahead of its clock, so the nodes' time comes first.
        let (purges, sessions) = (&self.tier().purges, self.tier().sessions());
        let of_nodes = sessions.iter().map(|session| session.clock.millis_at(Instant::now())).min();
        let own = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let id = purges.read_log(|log| log.next_id(of_nodes.unwrap_or(own), fastrand::u64(..)));
        let record = PurgeRecordBuf::take(id, &self.tier().config.author, targets);
        purges.hear(record.as_record());
        record
    }
}

async fn apply(
    member: &Member,
    records: &[PurgeRecordBuf],
    so_far: Result<Purged, Error>,
) -> Result<Purged, Error> {
    let mut total = so_far?;
    // The node takes the earlier purges first, and starts on all of these together.
    let mut connection = match AdminConnection::open_purged(member).await {
        Err(Error::Server { code: ErrorCode::Overloaded, .. }) => {
            AdminConnection::open(member).await?
        }
        opened => opened?,
    };
    for record in records.iter().map(PurgeRecordBuf::as_record) {
        let received = connection.ask_for_job(Request::ApplyPurge { record, wait: true }).await?;
        total += connection.read(&received, |reply| {
            if let Reply::Purged(purged) = reply { Some(purged) } else { None }
        })?;
    }
    Ok(total)
}

async fn read_log(member: &Member) -> Result<Vec<PurgeRecordBuf>, Error> {
    let (mut connection, mut after, mut records) =
        (AdminConnection::open(member).await?, Generation(0), Vec::new());
    loop {
        let received = connection.ask(Request::FollowPurges { after }).await?;
        let page = connection.read(&received, |reply| {
            if let Reply::Purges(page) = reply { Some(page) } else { None }
        })?;
        records.extend(page.records.into_iter().map(PurgeRecord::to_buf));
        after = page.through;
        if after >= page.latest {
            return Ok(records);
        }
    }
}
