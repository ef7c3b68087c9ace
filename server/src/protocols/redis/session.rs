//! Answers a connection's requests in order, and those that concern one key in batches.

use std::ops::ControlFlow;
use std::sync::{Arc, Once};
use std::time::Duration;

use pith_cache::RedisKey;
use pith_daemon::HANDSHAKE_DEADLINE;
use pith_resp::{
    Action, Args, Client, Command, Error, OneKey, Passwords, Progress, ProtocolError, Reply,
    ServerCommand, parse_request,
};
use tracing::{debug, warn};

use super::in_order::InOrder;
use super::keyed::{KeyedCommand, Now};
use super::{info, scan};
use crate::control::Node;
use crate::protocols::{FLUSH_AT, Next, Served, Session, SlowReply};
use crate::shards::{BATCH, Batch, ConnectionId};

/// A command with more keys than this lets other connections in between.
const KEYS_PER_TURN: usize = 4 * BATCH;

pub struct RedisSession {
    node: Arc<Node>,
    client: Client,
    log_in_by: Duration,
    /// Of the request that the input starts with.
    progress: Progress,
    in_order: InOrder,
    /// The keys that an unfinished command has been through, and how many of them it found.
    unfinished: Option<(Progress, i64)>,
}

/// What becomes of a request that is not part of a batch.
enum Outcome {
    Answered,
    /// The request is taken, but the connection must do this before it goes on.
    Then(Next),
    /// It must be offered again after a flush.
    Unfinished,
}

impl Session for RedisSession {
    fn serve(&mut self, input: &[u8], output: &mut Vec<u8>, now: Duration) -> Served {
        let now = Now::new(now);
        let mut served = Served { consumed: 0, requests: 0, next: Next::Continue };
        while served.consumed < input.len() {
            if output.len() >= FLUSH_AT {
                return served;
            }
            let (rest, mut batch) = (&input[served.consumed..], Batch::new());
            let (len, progress) = self.gather(rest, &mut batch);
            if len > 0 && !self.answer_batch(&batch, now, output) {
                return served;
            }
            self.progress = progress;
            let (len, outcome) = match len {
                0 => self.answer_one(rest, now, output),
                len => (len, Outcome::Answered),
            };
            served.consumed += len;
            served.requests += batch.len().max(usize::from(len > 0));
            match outcome {
                Outcome::Answered => {}
                Outcome::Then(next) => return Served { next, ..served },
                Outcome::Unfinished => return served,
            }
        }
        Served { next: Next::Read { expected_len: 0 }, ..served }
    }

    #[inline]
    fn timeout(&self) -> Option<Duration> {
        (!self.client.is_logged_in()).then_some(self.log_in_by)
    }

    fn handle_timeout(&mut self, _: &mut Vec<u8>, _: Duration) -> ControlFlow<()> {
        debug!("a Redis client gave no password in time");
        ControlFlow::Break(())
    }
}

impl RedisSession {
    pub fn new(node: Arc<Node>, id: ConnectionId, now: Duration) -> Self {
        Self {
            client: Client::new(id.0, &*node),
            node,
            log_in_by: now + HANDSHAKE_DEADLINE,
            progress: Progress::default(),
            in_order: InOrder::default(),
            unfinished: None,
        }
    }

    /// Reads the one-key commands that `input` starts with. Returns their length, and the progress
    /// of the request after them.
    #[inline]
    fn gather<'i>(
        &self,
        input: &'i [u8],
        batch: &mut Batch<KeyedCommand<'i>>,
    ) -> (usize, Progress) {
        let (mut len, mut progress) = (0, self.progress);
        while self.client.is_logged_in()
            && !batch.is_full()
            && let Some(command) = OneKey::read(&input[len..], &mut progress)
        {
            self.queue(command.key, command.action, batch);
            len += command.len;
            progress = Progress::default();
        }
        (len, progress)
    }

    #[inline]
    fn queue<'i>(&self, key: &'i [u8], action: Action<'i>, batch: &mut Batch<KeyedCommand<'i>>) {
        let shard = self.node.shards.of_redis_key(key);
        batch.push(shard, KeyedCommand { key: RedisKey::new(self.client.database(), key), action });
    }

    fn answer_batch(
        &mut self,
        batch: &Batch<KeyedCommand<'_>>,
        now: Now,
        output: &mut Vec<u8>,
    ) -> bool {
        let client = self.client;
        self.in_order.run(&self.node, batch, now, output, |reply, out| client.send(reply, out))
    }

    /// Takes the request that `input` starts with, and returns how many bytes are done with.
    #[inline(never)]
    fn answer_one(&mut self, input: &[u8], now: Now, output: &mut Vec<u8>) -> (usize, Outcome) {
        self.try_answer_one(input, now, output).unwrap_or_else(|error| {
            self.client.send(Reply::Error(Error::Protocol(error)), output);
            (0, Outcome::Then(Next::Close))
        })
    }

    fn try_answer_one(
        &mut self,
        input: &[u8],
        now: Now,
        output: &mut Vec<u8>,
    ) -> Result<(usize, Outcome), ProtocolError> {
        let limit = self.client.request_limit();
        let Some(request) = parse_request(input, &mut self.progress, limit)? else {
            let expected_len = self.progress.expected_len();
            return Ok((0, Outcome::Then(Next::Read { expected_len })));
        };
        let mut scratch = Vec::new();
        let command = self.client.interpret(request.args(&mut scratch)?, &*self.node, output);
        match self.carry_out(command, now, output) {
            Outcome::Unfinished => Ok((0, Outcome::Unfinished)),
            outcome => {
                self.progress = Progress::default();
                Ok((request.len, outcome))
            }
        }
    }

    fn carry_out(&mut self, command: Command<'_>, now: Now, output: &mut Vec<u8>) -> Outcome {
        match command {
            Command::Answered => Outcome::Answered,
            Command::Close => Outcome::Then(Next::Close),
            Command::Http => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    warn!("closing each connection that sends HTTP to the Redis port")
                });
                Outcome::Then(Next::Close)
            }
            Command::OneKey { key, action } => {
                let mut batch = Batch::new();
                self.queue(key, action, &mut batch);
                let is_done = self.answer_batch(&batch, now, output);
                if is_done { Outcome::Answered } else { Outcome::Unfinished }
            }
            Command::ManyKeys { keys, action } => self.answer_many(keys, action, now, output),
            Command::Server(command) => {
                self.answer_server(command, output).unwrap_or_else(|error| {
                    self.client.send(Reply::Error(error), output);
                    Outcome::Answered
                })
            }
        }
    }

    /// `MGET` gives each key's value, and the others give a count.
    fn answer_many(
        &mut self,
        all: Args<'_>,
        action: Action<'_>,
        now: Now,
        output: &mut Vec<u8>,
    ) -> Outcome {
        let (client, is_list) = (self.client, matches!(action, Action::Get));
        if is_list && self.unfinished.is_none() {
            client.send(Reply::Array(all.len()), output);
        }
        let (done, mut found) = self.unfinished.take().unwrap_or_default();
        let mut keys = all.after(done);
        for _ in 0..KEYS_PER_TURN / BATCH {
            let (mut rest, mut batch) = (keys, Batch::new());
            rest.by_ref().take(BATCH).for_each(|key| self.queue(key, action, &mut batch));
            let write = |reply: Reply<'_>, out: &mut Vec<u8>| match reply {
                Reply::Integer(count) => found += count,
                value => client.send(value, out),
            };
            if !self.in_order.run(&self.node, &batch, now, output, write) {
                break;
            }
            keys = rest;
            if keys.len() == 0 {
                if !is_list {
                    client.send(Reply::Integer(found), output);
                }
                return Outcome::Answered;
            }
            if output.len() >= FLUSH_AT {
                break;
            }
        }
        self.unfinished = Some((keys.since(&all), found));
        Outcome::Unfinished
    }

    fn answer_server<'i>(
        &self,
        command: ServerCommand<'i>,
        output: &mut Vec<u8>,
    ) -> Result<Outcome, Error<'i>> {
        let (node, client) = (&self.node, &self.client);
        let later = |reply| Ok(Outcome::Then(Next::Await(reply)));
        match command {
            ServerCommand::Dbsize => {
                client.send(Reply::Integer(info::keys_in(node, client.database()) as i64), output);
            }
            ServerCommand::Info(sections) => {
                client.send(Reply::Bulk(info::text(node, sections).as_bytes()), output);
            }
            ServerCommand::ConfigGet(patterns) => info::config(node, client, patterns, output)?,
            ServerCommand::Scan(scan) => {
                return later(scan::start(Arc::clone(node), client.database(), scan)?);
            }
            ServerCommand::Flushdb => return later(flush(node, Some(client.database()))),
            ServerCommand::Flushall => return later(flush(node, None)),
        }
        Ok(Outcome::Answered)
    }
}

fn flush(node: &Arc<Node>, database: Option<u8>) -> SlowReply {
    let flushed = node.flush(database);
    Box::pin(async {
        match flushed.await {
            Ok(()) => Reply::encode([Reply::Ok]),
            Err(error) => Reply::encode([Reply::Error(Error::Failed(&format!("{error:#}")))]),
        }
    })
}

impl Passwords for Node {
    fn are_required(&self) -> bool {
        self.access.current().redis_passwords.are_required()
    }

    fn accept(&self, password: Option<&[u8]>) -> bool {
        let valid = &self.access.current().redis_passwords;
        let is_valid = password.is_some_and(|password| valid.accept(password));
        if !is_valid {
            self.admission.note_unauthorized();
        }
        is_valid
    }
}
