//! Each kind of call, as pith's client makes it and as a user of the `redis` crate would.

use std::convert::Infallible;

use anyhow::{Context, Result, bail, ensure};
use pith_client::{Client, Source};
use pith_loadgen::dialect::Form;
use pith_loadgen::traffic::{Answers, Entry};
use pith_protocol::dns::{Header, Question, rtype};
use pith_protocol::{Key, Subnet};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value};

use crate::workload::write_scoped_answer;

/// How many subnets a question has answers for.
const SUBNETS: usize = 4;

#[derive(Clone)]
pub enum Caller {
    Pith(Client),
    /// With a buffer for the key.
    Redis(MultiplexedConnection, Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Get,
    Put,
    SubnetGet,
    SubnetPut,
    /// A miss in this namespace, for which the caller takes a lease, resolves and stores.
    Resolve(u32),
}

impl Caller {
    pub async fn call(&mut self, call: Call, answers: &Answers, number: usize) -> Result<()> {
        match call {
            Call::Get => self.get(answers.get(number).key).await,
            Call::Put => self.put(answers.get(number)).await,
            Call::SubnetGet => self.get(self.scoped(answers, number)).await,
            Call::SubnetPut => {
                let (key, mut response) = (self.scoped(answers, number), Vec::new());
                write_scoped_answer(&key, &mut response);
                self.put(Entry { key, response: &response }).await
            }
            Call::Resolve(namespace) => {
                let entry = answers.get(number);
                self.resolve(Entry { key: Key { namespace, ..entry.key }, ..entry }).await
            }
        }
    }

    /// Redis cannot find the longest scope, so it is told which one to look under.
    fn scoped<'a>(&self, answers: &'a Answers, number: usize) -> Key<'a> {
        let network = (number % SUBNETS) as u8;
        Key {
            namespace: if let Self::Redis(..) = self { 1 + u32::from(network) } else { 0 },
            subnet: Some(Subnet::new([10, 0, network, 0].into(), 24)),
            ..Key::new(answers.get(number - number % SUBNETS).key.question.name, rtype::A)
        }
    }

    async fn get(&mut self, key: Key<'_>) -> Result<()> {
        match self {
            Self::Pith(client) => check(key, client.get(&key).await?),
            Self::Redis(redis, buffer) => {
                match redis.send_packed_command(&Cmd::get(spell(&key, buffer))).await? {
                    Value::BulkString(hit) => check(key, Some(hit)),
                    other => bail!("Redis replied {other:?}"),
                }
            }
        }
    }

    async fn put(&mut self, entry: Entry<'_>) -> Result<()> {
        match self {
            Self::Pith(client) => Ok(client.put(&entry.key, entry.response).await?),
            Self::Redis(redis, buffer) => {
                expect(redis, store(entry, spell(&entry.key, buffer)), Value::Okay).await
            }
        }
    }

    async fn resolve(&mut self, entry: Entry<'_>) -> Result<()> {
        match self {
            Self::Pith(client) => {
                let resolver = |_| std::future::ready(Ok::<_, Infallible>(entry.response.to_vec()));
                let answer = client.get_or_resolve(&entry.key, resolver).await?;
                ensure!(answer.source == Source::Resolver, "the entry was already stored");
                Ok(())
            }
            Self::Redis(redis, buffer) => {
                let key = spell(&entry.key, buffer);
                expect(redis, Cmd::get(key), Value::Nil).await?;
                // The answer takes the lock's place, which saves a command.
                let mut lock = Cmd::set(key, "");
                lock.arg(&["NX", "EX", "5"]);
                expect(redis, lock, Value::Okay).await?;
                expect(redis, store(entry, key), Value::Okay).await
            }
        }
    }
}

fn spell<'a>(key: &Key<'_>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    Form::Native.write_key(key, buffer);
    buffer
}

fn store(entry: Entry<'_>, key: &[u8]) -> Cmd {
    Cmd::set_ex(key, entry.response, Form::Native.lifetime(&entry).unwrap_or_default().into())
}

async fn expect(redis: &mut MultiplexedConnection, command: Cmd, wanted: Value) -> Result<()> {
    let reply = redis.send_packed_command(&command).await?;
    ensure!(reply == wanted, "Redis replied {reply:?}");
    Ok(())
}

/// Enough to show that each reply went to its own call.
fn check(key: Key<'_>, hit: Option<impl AsRef<[u8]>>) -> Result<()> {
    let hit = hit.context("an entry is missing; give entries with longer TTLs")?;
    let question = Question::read(hit.as_ref(), Header::LEN)?;
    ensure!(question == key.question, "wrong answer for {}", key.question.name);
    Ok(())
}
