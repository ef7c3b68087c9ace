//! A node with no sockets, threads or running clock, for tests, fuzzers and simulations.
//!
//! It runs the same sessions as `pithd`. The caller carries the bytes and moves the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pith_cache::{Config, ConfigError, RedisKey, Shard, StoredEntry, Verdict};
use pith_protocol::dns::Parser;
use pith_protocol::{Key, PurgeLog};
use tokio::runtime::Handle;

use crate::access::Access;
use crate::control::snapshot::SavedState;
use crate::control::{Node, Parts, Settings, Threads};
use crate::protocols::native::{Greeting, NativeSession};
use crate::protocols::redis::RedisSession;
use crate::protocols::{Next, Session};
pub use crate::shards::ConnectionId;
use crate::shards::{Clock, Shards};

/// What a node is started with.
#[derive(Clone)]
pub struct Setup {
    pub name: Option<String>,
    pub shards: usize,
    /// Each shard's. Give every start of a node another `generation`, as `pithd` does.
    pub config: Config,
    /// The time since the Unix epoch.
    pub now: Duration,
}

/// It needs a tokio runtime, which only has to run for a Stats request or a Redis flush.
pub struct OfflineNode {
    pub(crate) node: Arc<Node>,
    connections: BTreeMap<u64, Connection>,
    connections_opened: u64,
}

struct Connection {
    /// `None` until a native connection's hello has been accepted.
    session: Option<Box<dyn Session>>,
    next: Next,
    input: Vec<u8>,
    output: Vec<u8>,
}

const READ: Next = Next::Read { expected_len: 0 };

impl OfflineNode {
    pub fn new(setup: Setup) -> Result<Self, ConfigError> {
        let purge_log = PurgeLog::new(setup.config.generation);
        Self::assemble(setup, purge_log, None)
    }

    /// A new node with this one's entries and purge log, as after a save and a load.
    pub fn restarted(&self, setup: Setup) -> Result<Self, ConfigError> {
        let mut purge_log = PurgeLog::new(setup.config.generation);
        self.node
            .purges
            .records()
            .iter()
            .for_each(|record| _ = purge_log.insert(record.as_record()));
        let new = Self::assemble(setup, purge_log, None)?;
        for mut shard in self.node.shards.each() {
            let (mut cursor, now) = (Some(0), self.node.shards.clock.seconds());
            while let Some(from) = cursor {
                cursor = shard.scan(from, now, |entry| {
                    restore(&new.node.shards, entry);
                    Verdict::Keep
                });
            }
        }
        Ok(new)
    }

    pub(crate) fn assemble(
        Setup { name, shards, config, now }: Setup,
        purge_log: PurgeLog,
        saved: Option<SavedState>,
    ) -> Result<Self, ConfigError> {
        let config = Config { generation: purge_log.generation(), ..config };
        let memory = shards * config.memory;
        let node = Node::new(Parts {
            settings: Settings { name, memory, max_ttl: config.max_ttl, max_connections: 10_000 },
            access: Access::default(),
            threads: Threads::new(Handle::current(), vec![Handle::current(); shards]),
            shards: Shards::new(
                (0..shards).map(|_| Shard::new(config)).collect::<Result<_, _>>()?,
                Clock::stopped_at(now),
            ),
            purge_log,
            saved,
        });
        Ok(Self { node, connections: BTreeMap::new(), connections_opened: 0 })
    }

    /// Opens a native connection, whose first frame must be a hello.
    pub fn connect(&mut self) -> ConnectionId {
        self.open(|_| None)
    }

    pub fn connect_redis(&mut self) -> ConnectionId {
        let (node, now) = (Arc::clone(&self.node), self.node.shards.clock.now());
        self.open(|id| Some(Box::new(RedisSession::new(node, id, now))))
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        self.connections.remove(&id.0);
        self.run();
    }

    /// Gives a connection bytes, and serves all that needs no waiting. A closed one ignores them.
    pub fn send(&mut self, id: ConnectionId, bytes: &[u8]) {
        if let Some(connection) = self.connections.get_mut(&id.0) {
            connection.input.extend_from_slice(bytes);
        }
        self.run();
    }

    /// Takes the bytes that the node has sent on a connection.
    pub fn receive(&mut self, id: ConnectionId) -> Vec<u8> {
        self.connections
            .get_mut(&id.0)
            .map(|open| std::mem::take(&mut open.output))
            .unwrap_or_default()
    }

    pub fn is_closed(&self, id: ConnectionId) -> bool {
        self.connections.get(&id.0).is_none_or(|open| matches!(open.next, Next::Close))
    }

    /// Moves the clock, finishes the shards' sweeps and upkeep, and serves what waited for either.
    pub fn advance_to(&mut self, now: Duration) {
        self.node.shards.clock.advance_to(now);
        for index in 0..self.node.shards.count() {
            while self.node.upkeep(index) {}
        }
        self.run();
    }

    /// Sends bytes, and returns the replies once the connection waits for no slow work.
    pub async fn exchange(&mut self, id: ConnectionId, bytes: &[u8]) -> Vec<u8> {
        self.send(id, bytes);
        while self.connections.get(&id.0).is_some_and(|open| matches!(open.next, Next::Await(_))) {
            tokio::task::yield_now().await;
            self.advance_to(Duration::ZERO);
        }
        self.receive(id)
    }

    fn open(
        &mut self,
        start: impl FnOnce(ConnectionId) -> Option<Box<dyn Session>>,
    ) -> ConnectionId {
        self.connections_opened += 1;
        let id = ConnectionId::new(0, self.connections_opened);
        let (input, output) = Default::default();
        self.connections.insert(id.0, Connection { session: start(id), next: READ, input, output });
        id
    }

    fn run(&mut self) {
        let now = self.node.shards.clock.now();
        for (&id, connection) in &mut self.connections {
            connection.greet(&self.node, ConnectionId(id));
            connection.serve(now);
        }
        for (id, notice) in self.node.shards.mailboxes.take(0) {
            if let Some(Connection { session: Some(session), output, .. }) =
                self.connections.get_mut(&id.0)
            {
                session.handle_notice(notice, output, now);
            }
        }
    }
}

impl Connection {
    fn greet(&mut self, node: &Arc<Node>, id: ConnectionId) {
        if let (None, Next::Read { .. }) = (&self.session, &self.next)
            && let Some(greeting) = Greeting::read(&self.input, node)
        {
            self.input.drain(..greeting.len);
            self.output.extend(greeting.reply);
            match greeting.core {
                Some(_) => {
                    self.session = Some(Box::new(NativeSession::new(Arc::clone(node), id, None)))
                }
                None => self.next = Next::Close,
            }
        }
    }

    fn serve(&mut self, now: Duration) {
        let Some(session) = &mut self.session else { return };
        if session.timeout().is_some_and(|timeout| timeout <= now)
            && session.handle_timeout(&mut self.output, now).is_break()
        {
            self.next = Next::Close;
        }
        loop {
            match &mut self.next {
                Next::Close => return self.session = None,
                Next::Await(reply) => {
                    match reply.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                        Poll::Ready(reply) => self.output.extend(reply),
                        Poll::Pending => return,
                    }
                }
                Next::Read { .. } | Next::Continue => {}
            }
            let mut replies = Vec::new();
            let served = session.serve(&self.input, &mut replies, now);
            self.input.drain(..served.consumed);
            self.output.extend(replies);
            self.next = served.next;
            if matches!(self.next, Next::Read { .. }) {
                return;
            }
        }
    }
}

fn restore(shards: &Shards, entry: StoredEntry<'_>) {
    let now = shards.clock.seconds();
    match entry {
        StoredEntry::Answer { namespace, message, as_of, hits } => {
            let key = Key::of_unchecked(message, namespace, &mut Parser::new());
            let key = key.expect("a shard holds only well-formed answers");
            let mut shard = shards.lock(shards.of_name(key.question.name));
            let prepared = shard.prepare(&key);
            shard.restore_answer(prepared, message, as_of, hits, now);
        }
        StoredEntry::Redis { database, key, value, expires_at, hits } => {
            let (mut shard, key) =
                (shards.lock(shards.of_redis_key(key)), RedisKey::new(database, key));
            let prepared = shard.prepare_redis(&key);
            shard.restore_redis(prepared, value, expires_at, hits, now);
        }
    }
}
