//! Tells the tier about near hits, by looking them up there behind the askers' backs.
//!
//! What the tier says also keeps the near cache in step with it: an entry that the tier has replaced
//! or lost is replaced or dropped here, and one that is due is refreshed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pith_client::{Found, Next};
use pith_protocol::GetOptions;

use super::flight::Flight;
use super::question::Question;
use super::state::Worker;

/// How long hits are gathered, so that a report costs few system calls.
const INTERVAL: Duration = Duration::from_millis(50);

/// Sends one thread's reports.
pub async fn send_all(worker: Arc<Worker>) {
    loop {
        worker.has_report.notified().await;
        tokio::time::sleep(INTERVAL).await;
        let questions = std::mem::take(&mut worker.popularity.lock().report);
        let keys: Vec<_> = questions.iter().map(Question::key).collect();
        let want_lease = worker.shared.live.load().upstreams.is_any_answering();
        let options = GetOptions { allow_stale: false, want_lease };
        let lookups = worker.client.lookup_many(&keys, options).await;
        for (question, lookup) in questions.into_iter().zip(lookups) {
            if let Ok(found) = lookup {
                follow_tier(&worker, question, found);
            }
        }
    }
}

fn follow_tier(worker: &Arc<Worker>, question: Question, found: Found) {
    let (near_cache, key) = (&worker.shared.near_cache, question.key());
    let Some(answer) = &found.answer else { return near_cache.forget(&key) };
    if !near_cache.is_as_old_as(&key, answer) {
        near_cache.store(&question, answer, &worker.client);
    }
    if matches!(found.next, Next::Resolve(_)) {
        let (worker, live) = (Arc::clone(worker), worker.shared.live.load_full());
        let id = question.id(live.policy.upstream_sees_askers);
        let flight = Flight { worker, live, question, id, began: Instant::now() };
        tokio::spawn(async move { flight.refresh(found).await });
    }
}
