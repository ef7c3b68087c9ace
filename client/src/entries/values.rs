//! Redis entries, spread over the tier as answers are.

use bytes::Bytes;
use pith_protocol::frame::MAX_REQUEST;
use pith_protocol::{RedisKey, Refusal, Request, Value};

use crate::client::Client;
use crate::error::Error;
use crate::follower::PurgeMark;
use crate::policy::{Fetched, Held, OtherHome, SecondHome, Subject};

impl Client {
    /// The most bytes that a Redis entry's key and value may have together.
    pub const MAX_ENTRY: usize = MAX_REQUEST - 32;

    /// A Redis entry. Its callers block while they wait, so both homes are asked at once.
    pub async fn get_value(&self, key: RedisKey<'_>) -> Result<Option<Value<Bytes>>, Error> {
        check_entry(key, &[])?;
        let (subject, request) = (Subject::Value(key), Request::GetValue { key, is_copy: false });
        let mut asked = self.router.ask(subject.route(), |_| request, None)?;
        let (first_node, second) = (asked.node, self.router.ask_other_home(subject, asked.node));
        let received = self.router.reply(&mut asked, subject, |_| request, None).await?;
        let mut held = Held::read(received, &asked.call.calls.node)?;
        held.take_if(|held| self.tier().purges.cover_after(asked.applied, &held.bytes));
        // After a failover, the reply was already the second home's.
        match (&held, second.filter(|_| asked.node == first_node), &self.mirror) {
            (Some(held), Some(second), Some(mirror)) => mirror.check(subject, held, &asked, second),
            (None, second, _) => {
                let read = self.router.read_other_home(second, subject, first_node).await;
                if let OtherHome::Holds(copy, reading) = read {
                    self.router.copy(subject, &copy, reading, first_node);
                    held = Some(copy);
                }
            }
            _ => {}
        }
        Ok(held.map(|Held { bytes, seconds_left, .. }| Value { bytes, seconds_left }))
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
