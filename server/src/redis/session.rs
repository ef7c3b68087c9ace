//! Answers a connection's requests in order, and those that concern one key in batches.

use std::cell::Cell;
use std::sync::Once;
use std::time::Duration;

use pith_cache::PairKey;
use tracing::warn;

use super::batch::{BATCH, BATCH_BYTES, Batch, Runner, Step};
use super::command::{self, ControlVerb, Error, KeyedVerb, Verb};
use super::control::Client;
use super::keyed::{Action, Now};
use super::reply::{Reply, Version};
use super::request::{Args, MAX_REQUEST, Progress, Request, parse_request};
use crate::access::Secrets;
use crate::connection::{Next, Protocol, Served};
use crate::core::Core;

/// Room for a `HELLO` with the longest password.
const MAX_UNTRUSTED_REQUEST: usize = 2 << 10;

/// A command with more keys than this lets other connections in between.
const KEYS_PER_TURN: usize = 4 * BATCH;

pub struct Session<'a> {
    client: Client<'a>,
    /// Of the request that the input starts with.
    progress: Progress,
    runner: Runner,
    /// The keys that an unfinished command has been through, and how many of them it found.
    unfinished: Option<(Progress, i64)>,
}

/// What becomes of a request that is not part of a batch.
enum Outcome {
    Answered(Option<Next>),
    /// It must be offered again after a flush.
    Unfinished,
}

impl Protocol for Session<'_> {
    fn serve(&mut self, input: &[u8], output: &mut Vec<u8>, now: Duration) -> Served {
        let (now, mut scratch) = (Now::new(now), Vec::new());
        let mut served = Served { consumed: 0, requests: 0, next: Next::Continue };
        while output.len() < BATCH_BYTES {
            let mut batch = Batch::new();
            let (len, progress) = self.gather(&input[served.consumed..], &mut batch);
            if !batch.is_empty() && !self.answer_batch(&batch, now, output) {
                break;
            }
            served.consumed += len;
            served.requests += batch.len();
            self.progress = progress;
            let rest = &input[served.consumed..];
            if !rest.is_empty() && (batch.is_full() || output.len() >= BATCH_BYTES) {
                continue;
            }

            let limit = if self.client.is_trusted() { MAX_REQUEST } else { MAX_UNTRUSTED_REQUEST };
            let outcome = match parse_request(rest, &mut self.progress, limit) {
                Ok(None) => return Served { next: Next::Read, ..served },
                Ok(Some(request)) => request
                    .args(&mut scratch)
                    .map(|words| (request.len, self.answer(words, now, output))),
                Err(error) => Err(error),
            };
            match outcome {
                Ok((_, Outcome::Unfinished)) => break,
                Ok((len, Outcome::Answered(next))) => {
                    served.consumed += len;
                    served.requests += 1;
                    self.progress = Progress::default();
                    let Some(next) = next else { continue };
                    return Served { next, ..served };
                }
                Err(error) => {
                    self.client.send(Reply::Error(Error::Protocol(error)), output);
                    return Served { next: Next::Close, ..served };
                }
            }
        }
        served
    }
}

impl<'a> Session<'a> {
    pub fn new(core: &'a Core, id: u64, passwords: &'a Secrets, trust: &'a Cell<bool>) -> Self {
        let node = &core.node;
        let client = Client { node, id, passwords, trust, database: 0, version: Version::Resp2 };
        Self { client, progress: Progress::default(), runner: Runner::default(), unfinished: None }
    }

    /// Reads the one-key commands that `input` starts with. Returns their length, and the progress
    /// of the request after them.
    #[inline(always)]
    fn gather<'i>(&self, input: &'i [u8], batch: &mut Batch<'i>) -> (usize, Progress) {
        let (mut len, mut progress) = (0, self.progress);
        while self.client.is_trusted()
            && !batch.is_full()
            && let Ok(Some(request)) = parse_request(&input[len..], &mut progress, MAX_REQUEST)
            && let Some((key, action)) = on_one_key(request)
        {
            batch.push(self.step(key, action));
            len += request.len;
            progress = Progress::default();
        }
        (len, progress)
    }

    #[inline(always)]
    fn step<'i>(&self, key: &'i [u8], action: Action<'i>) -> Step<'i> {
        Step::new(PairKey::new(self.client.database, key), action, self.client.node.shard_count())
    }

    fn answer_batch(&mut self, batch: &Batch<'_>, now: Now, output: &mut Vec<u8>) -> bool {
        let Client { node, version, .. } = self.client;
        self.runner.run(node, batch, now, output, |reply, out| reply.write(version, out))
    }

    #[inline(never)]
    fn answer(&mut self, mut args: Args<'_>, now: Now, output: &mut Vec<u8>) -> Outcome {
        let Some(name) = args.next() else { return Outcome::Answered(None) };
        if is_http(name) {
            static WARNING: Once = Once::new();
            WARNING
                .call_once(|| warn!("closing each connection that sends HTTP to the Redis port"));
            return Outcome::Answered(Some(Next::Close));
        }
        let outcome = command::identify(name, args).and_then(|verb| {
            use ControlVerb::{Auth, Hello, Quit};
            match verb {
                _ if !self.client.is_trusted()
                    && !matches!(verb, Verb::Control(Auth | Hello | Quit)) =>
                {
                    Err(Error::NoAuth)
                }
                Verb::Keyed(verb) => self.answer_keyed(verb, args, now, output),
                Verb::Control(verb) => {
                    self.client.answer(verb, args, output).map(Outcome::Answered)
                }
            }
        });
        outcome.unwrap_or_else(|error| {
            self.client.send(Reply::Error(error), output);
            Outcome::Answered(None)
        })
    }

    fn answer_keyed<'i>(
        &mut self,
        verb: KeyedVerb,
        args: Args<'i>,
        now: Now,
        output: &mut Vec<u8>,
    ) -> Result<Outcome, Error<'i>> {
        let mut rest = args;
        let first = rest.next().expect("the arguments have been counted");
        let action = Action::parse(verb, rest)?;
        if takes_many_keys(verb) {
            return Ok(self.answer_many(action, args, now, output));
        }
        let is_done = self.answer_batch(&Batch::from_iter([self.step(first, action)]), now, output);
        Ok(if is_done { Outcome::Answered(None) } else { Outcome::Unfinished })
    }

    /// `MGET` gives each key's value, and the others give a count.
    fn answer_many(
        &mut self,
        action: Action<'_>,
        all: Args<'_>,
        now: Now,
        output: &mut Vec<u8>,
    ) -> Outcome {
        let is_list = matches!(action, Action::Get);
        if is_list && self.unfinished.is_none() {
            self.client.send(Reply::Array(all.len()), output);
        }
        let (done, mut found) = self.unfinished.take().unwrap_or_default();
        let (Client { node, version, .. }, mut keys) = (self.client, all.after(done));
        for _ in 0..KEYS_PER_TURN / BATCH {
            let mut rest = keys;
            let batch: Batch<'_> =
                rest.by_ref().take(BATCH).map(|key| self.step(key, action)).collect();
            let write = |reply: Reply<'_>, out: &mut Vec<u8>| match reply {
                Reply::Integer(count) => found += count,
                value => value.write(version, out),
            };
            if !self.runner.run(node, &batch, now, output, write) {
                break;
            }
            keys = rest;
            if keys.len() == 0 {
                if !is_list {
                    self.client.send(Reply::Integer(found), output);
                }
                return Outcome::Answered(None);
            }
            if output.len() >= BATCH_BYTES {
                break;
            }
        }
        self.unfinished = Some((keys.since(&all), found));
        Outcome::Unfinished
    }
}

/// What a request does, if it is a valid command whose reply is that of one key.
#[inline(always)]
fn on_one_key(request: Request<'_>) -> Option<(&[u8], Action<'_>)> {
    let mut args = request.array()?;
    let name = args.next()?;
    let Ok(Verb::Keyed(verb)) = command::identify(name, args) else { return None };
    let key = args.next()?;
    if verb == KeyedVerb::Mget || (takes_many_keys(verb) && args.len() > 0) {
        return None;
    }
    Some((key, Action::parse(verb, args).ok()?))
}

#[inline(always)]
fn takes_many_keys(verb: KeyedVerb) -> bool {
    matches!(verb, KeyedVerb::Mget | KeyedVerb::Del | KeyedVerb::Exists)
}

/// A web page can make a browser send commands in the body of a request, after one of these.
fn is_http(name: &[u8]) -> bool {
    let starts_with = |prefix: &[u8]| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    starts_with(b"POST") || starts_with(b"Host:")
}
