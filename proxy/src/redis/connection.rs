//! Serves one Redis client: its requests in order, and a run of `GET`s together.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use pith_cache::MAX_REDIS_KEY;
use pith_client::Stream;
use pith_daemon::{HANDSHAKE_DEADLINE, Secrets};
use pith_protocol::RedisKey;
use pith_resp::{
    Action, Args, Command, Error, OneKey, Passwords, Progress, REDIS_VERSION, Reply, ServerCommand,
    parse_request,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::counts::{Counts, Event};
use super::keyed::{Keyed, Outcome};
use crate::front::stop::Stop;

/// So many keys are read at once. With [`FLUSH_AT`], it bounds what a client that never reads holds.
const KEYS_AT_ONCE: usize = 32;
const FLUSH_AT: usize = 32 << 10;
const READ_SIZE: usize = 4 << 10;

pub struct Connection {
    stream: Box<dyn Stream>,
    client: pith_resp::Client,
    login: Login,
    keyed: Keyed,
    output: Vec<u8>,
}

struct Login {
    passwords: Arc<ArcSwap<Secrets>>,
    counts: Arc<Counts>,
}

impl Passwords for Login {
    fn are_required(&self) -> bool {
        self.passwords.load().are_required()
    }

    fn accept(&self, password: Option<&[u8]>) -> bool {
        let is_right = password.is_some_and(|password| self.passwords.load().accept(password));
        if !is_right {
            self.counts.note(Event::LoginFailed);
        }
        is_right
    }
}

impl Connection {
    pub fn new(
        id: u64,
        stream: Box<dyn Stream>,
        passwords: Arc<ArcSwap<Secrets>>,
        counts: Arc<Counts>,
        keyed: Keyed,
    ) -> Self {
        let login = Login { passwords, counts };
        Self {
            stream,
            client: pith_resp::Client::new(id, &login),
            login,
            keyed,
            output: Vec::new(),
        }
    }

    /// It never closes an idle connection, since Unbound would lose its next command. Only a stop does.
    pub async fn serve(mut self, mut stop: Stop) -> io::Result<()> {
        let log_in_by = Instant::now() + HANDSHAKE_DEADLINE;
        let (mut input, mut progress) = (Vec::new(), Progress::default());
        loop {
            let is_logged_in = self.client.is_logged_in();
            let turn = self.take_turn(&mut input, &mut progress, &mut stop);
            let goes_on =
                if is_logged_in { turn.await? } else { timeout_at(log_in_by, turn).await?? };
            if !goes_on {
                return Ok(());
            }
        }
    }

    /// Reads once, and answers every whole request. Returns whether the connection goes on.
    async fn take_turn(
        &mut self,
        input: &mut Vec<u8>,
        progress: &mut Progress,
        stop: &mut Stop,
    ) -> io::Result<bool> {
        input.reserve(READ_SIZE);
        if stop.unless_requested(self.stream.read_buf(input)).await.unwrap_or(Ok(0))? == 0 {
            return Ok(false);
        }
        let (mut rest, mut goes_on) = (&input[..], true);
        while goes_on {
            let Some(len) = self.answer_next(rest, progress, &mut goes_on).await? else { break };
            (rest, *progress) = (&rest[len..], Progress::default());
            self.flush_past(FLUSH_AT).await?;
        }
        input.drain(..input.len() - rest.len());
        if input.is_empty() {
            input.shrink_to(READ_SIZE);
        }
        self.flush_past(0).await?;
        Ok(goes_on)
    }

    /// Returns how many bytes of `input` it has answered, or `None` if it needs more.
    async fn answer_next(
        &mut self,
        input: &[u8],
        progress: &mut Progress,
        goes_on: &mut bool,
    ) -> io::Result<Option<usize>> {
        let mut scratch = Vec::new();
        let parsed =
            parse_request(input, progress, self.client.request_limit()).and_then(|request| {
                request.map(|request| Ok((request.len, request.args(&mut scratch)?))).transpose()
            });
        let (mut len, words) = match parsed {
            Ok(Some(request)) => request,
            Ok(None) => return Ok(None),
            Err(error) => {
                self.send(Reply::Error(Error::Protocol(error)));
                *goes_on = false;
                return Ok(None);
            }
        };
        match self.client.interpret(words, &self.login, &mut self.output) {
            Command::Answered => {}
            Command::Close | Command::Http => *goes_on = false,
            Command::OneKey { key, action: Action::Get } if key.len() <= MAX_REDIS_KEY => {
                let mut keys = vec![self.key(key)];
                while keys.len() < KEYS_AT_ONCE
                    && let Some(next) = OneKey::read(&input[len..], &mut Progress::default())
                    && next.action == Action::Get
                    && next.key.len() <= MAX_REDIS_KEY
                {
                    keys.push(self.key(next.key));
                    len += next.len;
                }
                self.send_values(&keys).await;
            }
            Command::OneKey { key, action } => {
                let outcome = self.keyed.run(self.key(key), action).await;
                self.send_outcome(&outcome);
            }
            Command::ManyKeys { keys, action: Action::Get } => self.get_many(keys).await?,
            Command::ManyKeys { keys, action } => self.count_found(keys, action).await,
            Command::Server(command) => self.describe(&command),
        }
        Ok(Some(len))
    }

    async fn get_many(&mut self, keys: Args<'_>) -> io::Result<()> {
        let keys: Vec<_> = keys.map(|key| self.key(key)).collect();
        self.send(Reply::Array(keys.len()));
        for some in keys.chunks(KEYS_AT_ONCE) {
            self.send_values(some).await;
            self.flush_past(FLUSH_AT).await?;
        }
        Ok(())
    }

    /// For `DEL` and `EXISTS`.
    async fn count_found(&mut self, keys: Args<'_>, action: Action<'_>) {
        let mut found = 0;
        for key in keys {
            match self.keyed.run(self.key(key), action).await {
                Outcome::Integer(count) => found += count,
                failure => return self.send_outcome(&failure),
            }
        }
        self.send(Reply::Integer(found));
    }

    fn describe(&mut self, command: &ServerCommand<'_>) {
        const ELSEWHERE: &str = "pith-proxy serves only commands that name their keys; use pith list, pith stats or pith purge";
        match command {
            ServerCommand::ConfigGet(_) => self.send(Reply::Map(0)),
            ServerCommand::Info(_) => {
                let info = format!(
                    "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\n"
                );
                self.send(Reply::Bulk(info.as_bytes()));
            }
            _ => self.send(Reply::Error(Error::Failed(ELSEWHERE))),
        }
    }

    async fn send_values(&mut self, keys: &[RedisKey<'_>]) {
        for value in self.keyed.read_all(keys).await {
            self.send_outcome(&Outcome::Value(value.map(|value| value.bytes)));
        }
    }

    fn send_outcome(&mut self, outcome: &Outcome) {
        self.send(outcome.as_reply());
    }

    fn send(&mut self, reply: Reply<'_>) {
        self.client.send(reply, &mut self.output);
    }

    fn key<'a>(&self, bytes: &'a [u8]) -> RedisKey<'a> {
        RedisKey { database: self.client.database(), bytes }
    }

    async fn flush_past(&mut self, len: usize) -> io::Result<()> {
        if self.output.len() > len {
            self.stream.write_all(&self.output).await?;
            self.output.clear();
            self.output.shrink_to(FLUSH_AT);
        }
        Ok(())
    }
}
