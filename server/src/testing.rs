//! What the unit tests of the sessions and of the snapshots share.

use std::time::Duration;

use pith_cache::Config;
use pith_protocol::dns::{Builder, Flags, NameBuf, Parser, Section, rtype};
use pith_protocol::frame::{Frame, MAX_REPLY};
use pith_protocol::{Generation, GetOptions, Hello, Key, Reply, Request};

use crate::offline::{ConnectionId, OfflineNode, Setup};

pub const START: u32 = 1_800_000_000;

pub fn at(seconds_after_start: u32) -> Duration {
    Duration::from_secs((START + seconds_after_start).into())
}

pub fn setup() -> Setup {
    Setup {
        name: Some("n1".into()),
        shards: 3,
        config: Config::new(Config::MIN_MEMORY),
        now: at(0),
    }
}

/// Opens a native connection, past its handshake.
pub fn connect(node: &mut OfflineNode) -> ConnectionId {
    let id = node.connect();
    node.send(id, &encode(&[Request::Hello(Hello { shard: 0, token: b"" })]));
    assert!(matches!(decode(&node.receive(id))[..], [(1, Reply::Welcome { .. })]));
    id
}

/// The requests get the ids 1, 2 and so on.
pub fn encode(requests: &[Request<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    requests.iter().zip(1..).for_each(|(request, id)| request.write(id, &mut bytes));
    bytes
}

pub fn decode(mut bytes: &[u8]) -> Vec<(u32, Reply<'_>)> {
    let mut replies = Vec::new();
    while let Some(frame) = Frame::peek(bytes, MAX_REPLY).unwrap() {
        replies.push((frame.id, Reply::read(&frame).unwrap()));
        bytes = &bytes[frame.wire_len()..];
    }
    assert!(bytes.is_empty());
    replies
}

/// A name, and a response with one address for it.
pub struct Sample {
    pub name: NameBuf,
    pub message: Vec<u8>,
}

impl Sample {
    pub fn new(name: &str, ttl: u32) -> Self {
        let (name, mut message): (NameBuf, _) = (name.parse().unwrap(), Vec::new());
        Builder::new(&mut message, 0, Flags::RESPONSE, Key::new(name.as_name(), rtype::A).question)
            .record(Section::Answer, name.as_name(), rtype::A, ttl, &[192, 0, 2, 1])
            .finish()
            .unwrap();
        Self { name, message }
    }

    pub fn key(&self) -> Key<'_> {
        Key::new(self.name.as_name(), rtype::A)
    }

    pub fn put(&self, generation: Generation) -> Request<'_> {
        Request::Put { key: self.key(), generation, message: &self.message }
    }

    pub fn get(&self, want_lease: bool) -> Request<'_> {
        Request::Get { key: self.key(), options: GetOptions { allow_stale: false, want_lease } }
    }

    /// The TTL of the fresh answer that the node has for the name.
    pub fn ttl_on(&self, node: &mut OfflineNode) -> Option<u32> {
        let id = connect(node);
        node.send(id, &encode(&[self.get(false)]));
        let bytes = node.receive(id);
        let [(_, Reply::Lookup(lookup))] = decode(&bytes)[..] else { panic!("no lookup") };
        Some(Parser::new().parse(lookup.answer?).unwrap().records()[0].ttl)
    }
}
