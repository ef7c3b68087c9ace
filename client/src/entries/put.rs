//! Stores and deletes that wait for the first home's reply.

use std::time::Duration;

use futures_util::future::join;
use pith_protocol::{Generation, Key, Refusal, Reply, Request};
use tokio::time::Instant;

use super::batch::in_window;
use crate::client::Client;
use crate::connection::Call;
use crate::error::Error;
use crate::policy::{Asked, Fetched, SecondHome, Subject, check_size};
use crate::tier::Session;

/// Until the nodes have a delete, another thread may still read the entry. So nothing that is read
/// within this time after a delete is copied between its homes.
const DELETE_DELAY: Duration = Duration::from_secs(1);

impl Client {
    /// Stores a response under the key that it was fetched for.
    ///
    /// After a miss, prefer [`lookup`](Self::lookup) and [`fill`](Self::fill), which a purge can stop.
    pub async fn put(&self, key: &Key<'_>, response: &[u8]) -> Result<(), Error> {
        self.fill(key, response, Generation::ANY).await
    }

    /// A put that is refused if, since the lookup that gave `generation`, a purge has covered the
    /// response or the name has gone to another node.
    pub async fn fill(
        &self,
        key: &Key<'_>,
        response: &[u8],
        generation: Generation,
    ) -> Result<(), Error> {
        let mut asked = self.ask_put(key, response, generation, Instant::now())?;
        self.stored(key, response, generation, &mut asked).await
    }

    /// [`put`](Self::put) for each key and response, in order.
    pub async fn put_many(&self, responses: &[(Key<'_>, &[u8])]) -> Vec<Result<(), Error>> {
        in_window(
            responses,
            |(key, response)| {
                (self.ask_put(key, response, Generation::ANY, Instant::now()), response.len())
            },
            |(key, response), asked| async move {
                self.stored(key, response, Generation::ANY, &mut asked?).await
            },
        )
        .await
    }

    /// Removes whatever could serve the key from both homes, and returns whether there was anything.
    pub async fn delete(&self, key: &Key<'_>) -> Result<bool, Error> {
        self.delete_at_both(Subject::Answer(key)).await
    }

    pub(super) async fn delete_at_both(&self, subject: Subject<'_>) -> Result<bool, Error> {
        let (route, request) = (subject.route(), subject.delete());
        self.tier().writes.note(route, Instant::now() + DELETE_DELAY);
        let [first, second] = self
            .router
            .routes()
            .homes(route, None)
            .map(|home| Some(home?.open_connection(route).submit(&request, None)));
        let existed = async |call: Option<Result<Call<'static>, Error>>| {
            let Some(mut call) = call.transpose()? else { return Ok(false) };
            match call.reply().await?.reply(&call.calls.node)? {
                Reply::Deleted { existed } => Ok(existed),
                _ => Err(Error::unexpected_reply(&call.calls.node)),
            }
        };
        let first = first.ok_or_else(|| self.tier().failure())?;
        let (first, second) = join(existed(Some(first)), existed(second)).await;
        Ok(first? | second?)
    }

    #[inline]
    fn ask_put<'k>(
        &self,
        key: &Key<'_>,
        response: &[u8],
        generation: Generation,
        now: Instant,
    ) -> Result<Asked<'k>, Error> {
        check_size(response)?;
        let (subject, purges) = (Subject::Answer(key), &self.tier().purges);
        if purges.cover_after(purges.finished(), response) {
            return Err(Refusal::Purged.into());
        }
        self.router.ask(subject.route(), |node| store(key, response, generation, node, now), None)
    }

    #[inline]
    async fn stored(
        &self,
        key: &Key<'_>,
        response: &[u8],
        generation: Generation,
        asked: &mut Asked<'_>,
    ) -> Result<(), Error> {
        let subject = Subject::Answer(key);
        let asked_at = asked.call.asked_at;
        let request = |node: &Session| store(key, response, generation, node, asked_at);
        let received = self.router.reply(asked, subject, request, None).await?;
        let result = received.done(&asked.call.calls.node);
        let fetched =
            Fetched { subject, bytes: response, seconds_left: None, finished: asked.applied };
        match result {
            Ok(()) => self.router.store_beside(fetched, asked.node, SecondHome::Clear),
            Err(Error::Refused(Refusal::Purged)) => {}
            // Some refused responses withdraw the entry before them, and must do so at both homes.
            Err(Error::Refused(_)) => {
                self.tier().writes.note(subject.route(), Instant::now());
                if let Some(second) = self.router.routes().other_home(subject.route(), asked.node) {
                    self.router.store_at(fetched, second);
                }
            }
            Err(_) => {}
        }
        result
    }
}

#[inline]
fn store<'a>(
    key: &Key<'a>,
    message: &'a [u8],
    generation: Generation,
    node: &Session,
    as_of: Instant,
) -> Request<'a> {
    Request::Store { key: *key, generation, as_of: node.clock.seconds_at(as_of), message }
}
