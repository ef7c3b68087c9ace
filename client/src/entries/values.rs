//! Redis entries, spread over the tier as answers are.

use bytes::Bytes;
use pith_protocol::frame::MAX_REQUEST;
use pith_protocol::{RedisKey, Refusal, Request, Value};

use crate::client::Client;
use crate::error::Error;
use crate::follower::PurgeMark;
use crate::policy::{Answered, Fetched, Held, SecondHome, Subject};

impl Client {
    /// The most bytes that a Redis entry's key and value may have together.
    pub const MAX_ENTRY: usize = MAX_REQUEST - 32;

    /// A Redis entry. The request is queued by this call, so it keeps its order among others.
    pub fn get_value<'a>(
        &'a self,
        key: RedisKey<'a>,
    ) -> impl Future<Output = Result<Option<Value<Bytes>>, Error>> + 'a {
        let (subject, request) = (Subject::Value(key), Request::GetValue { key, is_copy: false });
        let asked = check_entry(key, &[])
            .and_then(|()| self.router.ask(subject.route(), |_| request, None));
        async move {
            let Answered { asked, received, is_late } =
                self.router.reply(asked?, subject, |_| request, None).await?;
            let mut held = Held::read(received, &asked.call.calls.node)?;
            held.take_if(|held| self.tier().purges.cover_after(asked.applied, &held.bytes));
            if let (Some(held), Some(mirror)) = (&held, &self.mirror) {
                mirror.repeat(&self.router, subject, held, &asked);
            }
            if held.is_none()
                && !is_late
                && let Some(Some((copy, reading))) =
                    self.router.ask_other_home(subject, asked.node).await
            {
                self.router.copy(subject, &copy, reading, asked.node);
                held = Some(copy);
            }
            Ok(held.map(|Held { bytes, seconds_left, .. }| Value { bytes, seconds_left }))
        }
    }

    /// Queues a Redis entry for the tier. It is dropped if no node is answering, or if a purge
    /// since `fetched` covers it. Returns whether it was queued.
    pub fn set_value(
        &self,
        key: RedisKey<'_>,
        Value { bytes, seconds_left }: Value<&[u8]>,
        fetched: PurgeMark,
    ) -> Result<bool, Error> {
        check_entry(key, bytes)?;
        let fetched =
            Fetched { subject: Subject::Value(key), bytes, seconds_left, finished: fetched.0 };
        Ok(self.router.store(fetched, SecondHome::Clear))
    }

    /// Removes a Redis entry from both homes, and returns whether there was one.
    pub async fn delete_value(&self, key: RedisKey<'_>) -> Result<bool, Error> {
        check_entry(key, &[])?;
        self.delete_at_both(Subject::Value(key)).await
    }
}

fn check_entry(key: RedisKey<'_>, value: &[u8]) -> Result<(), Error> {
    let fits =
        key.bytes.len() <= u16::MAX.into() && key.bytes.len() + value.len() <= Client::MAX_ENTRY;
    if fits { Ok(()) } else { Err(Refusal::TooLarge.into()) }
}
