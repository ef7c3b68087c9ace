//! A request to apply a purge record.

use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::Duration;

use pith_protocol::{ErrorCode, PurgeRecord, Reply};

use super::slow::Job;
use crate::control::Node;

/// A log counts as having every id up to its horizon's, so an id far in the future could make it
/// ignore the purges that follow.
const MAX_TIME_AHEAD: Duration = Duration::from_secs(366 * 86_400);

/// Applies the record. `Break` has the reply, and `Continue` the job that will make it.
pub fn start(
    node: &Node,
    record: PurgeRecord<'_>,
    wait: bool,
    from: impl Display,
    now: Duration,
) -> ControlFlow<Reply<'static>, Job> {
    let id = record.id();
    if Duration::from_millis(id.unix_millis) > now + MAX_TIME_AHEAD {
        let text = format!("purge {id} is dated over a year ahead of the node's clock");
        return ControlFlow::Break(Reply::error(ErrorCode::BadRequest, text));
    }
    let is_new = node.purges.apply(record, from);
    match wait {
        true if is_new || node.purges.is_in_log(id) => ControlFlow::Continue(Job::FinishPurge(id)),
        true => {
            let text = format!(
                "purge {id} is older than the node's log reaches, so it was ignored; purge again"
            );
            ControlFlow::Break(Reply::error(ErrorCode::Failed, text))
        }
        false if node.purges.is_journal_behind() => ControlFlow::Continue(Job::RecordPurge(id)),
        false => ControlFlow::Break(Reply::Done),
    }
}
