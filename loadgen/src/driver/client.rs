//! Makes a script's requests through `pith-client`, as a resolver that uses the library would.

use std::convert::Infallible;

use anyhow::{Result, ensure};
use pith_client::{Answer, Client, Config, Error, Source};
use pith_protocol::KeyBuf;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::session::{Session, wrong_answer};
use super::{Observer, Op, Pace, Plan, Script, Tally};
use crate::dialect::Hit;
use crate::dialect::meaning::Digester;

pub struct ClientDriver {
    client: Client,
    plan: Plan,
    runtime: Runtime,
}

enum Reply {
    Put(Result<(), Error>),
    /// `None` if the tier held the resolution back.
    Lookup(Option<Answer>),
}

impl ClientDriver {
    pub fn connect(config: Config, plan: Plan) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: runtime.block_on(Client::connect(config))?, plan, runtime })
    }

    /// As [`Driver::run`](super::Driver::run). A lookup that reaches no node is a miss.
    pub fn run<'a>(&self, script: &'a mut impl Script, observe: Observer<'a>) -> Result<Tally> {
        let mut session = Session::new(script, self.plan, observe);
        self.runtime.block_on(self.make_calls(&mut session))?;
        let tally = session.finish(None);
        self.runtime.block_on(self.client.flush());
        tally
    }

    async fn make_calls(&self, session: &mut Session<'_, impl Script>) -> Result<()> {
        let most = self.plan.shape.connections as usize * self.plan.shape.depth as usize;
        let (mut calls, mut digester) = (JoinSet::new(), Digester::default());
        loop {
            session.keep_time()?;
            let horizon = session.horizon();
            while calls.len() < most
                && let Some(mut op) = session.take_due(horizon)
            {
                if self.plan.pace == Pace::Closed {
                    op.due = session.now();
                }
                // Any lookup may end in a store, and only the client knows which ones do.
                session.script.storing(op.number);
                let entry = session.script.entry(op.number);
                calls.spawn(call(
                    self.client.clone(),
                    op,
                    entry.key.to_buf(),
                    entry.response.into(),
                ));
            }
            if session.next.is_none() && calls.is_empty() {
                return Ok(());
            }
            let may_send = calls.len() < most && session.next.is_some();
            let mut ended = tokio::select! {
                Some(ended) = calls.join_next() => Some(ended),
                () = pause(session), if may_send => None,
            };
            while let Some(call) = ended {
                let (op, reply) = call?;
                count(op, reply, &mut digester, session)?;
                ended = calls.try_join_next();
            }
        }
    }
}

/// Until the next op is due. A timer cannot wait for less than a millisecond.
async fn pause(session: &Session<'_, impl Script>) {
    match session.until_due().checked_sub(std::time::Duration::from_millis(2)) {
        Some(time) => tokio::time::sleep(time).await,
        None => tokio::task::yield_now().await,
    }
}

async fn call(client: Client, op: Op, key: KeyBuf, response: Vec<u8>) -> (Op, Reply) {
    if op.action.is_put() {
        return (op, Reply::Put(client.put(&key.as_key(), &response).await));
    }
    let resolver = |_| std::future::ready(Ok::<_, Infallible>(response));
    (op, Reply::Lookup(client.get_or_resolve(&key.as_key(), resolver).await.ok()))
}

fn count(
    op: Op,
    reply: Reply,
    digester: &mut Digester,
    session: &mut Session<'_, impl Script>,
) -> Result<()> {
    let now = session.now();
    let Session { script, tally, .. } = session;
    match reply {
        Reply::Put(Ok(())) => tally.stored += 1,
        Reply::Put(Err(Error::Refused(why))) => *tally.refused.entry(why.label()).or_default() += 1,
        Reply::Put(Err(_)) => *tally.refused.entry("unreachable").or_default() += 1,
        Reply::Lookup(None | Some(Answer { source: Source::Resolver, .. })) => tally.misses += 1,
        Reply::Lookup(Some(Answer { message, source, .. })) => {
            let hit = Hit { value: &message, stale: source == Source::Stale };
            let verdict = script.judge(op.number, hit);
            let entry = script.entry(op.number);
            let is_right = verdict.unwrap_or_else(|| digester.means_the_same(&entry, hit));
            ensure!(is_right, wrong_answer(&entry, &message));
            tally.hits += 1;
        }
    }
    tally.record(now.saturating_sub(op.due), 1);
    script.retire(op.number);
    Ok(())
}
