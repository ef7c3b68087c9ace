//! A stream of frames, read as requests and as replies. What is read must be written back the same,
//! and a shard must take any request that is read.

#![no_main]

use std::cell::LazyCell;
use std::num::NonZeroU32;

use libfuzzer_sys::fuzz_target;
use pith_cache::Shard;
use pith_fuzz::frames::{request_streams, write_requests};
use pith_fuzz::{NOW, seeds};
use pith_protocol::dns::Parser;
use pith_protocol::frame::{Frame, MAX_REPLY, MAX_REQUEST};
use pith_protocol::{
    Advice, ErrorCode, Generation, Key, LeaseId, Lookup, NodeInfo, Purge, PurgeId, PurgePage,
    PurgeRecordBuf, Purged, Refusal, Reply, Request, Stats, Value,
};

fuzz_target!(init: seeds::write(streams), |input: &[u8]| {
    let (mut stream, mut shard) = (input, LazyCell::<Shard>::new(pith_fuzz::shard));
    while let Ok(Some(frame)) = Frame::peek(stream, MAX_REQUEST) {
        let wire = stream.split_off(..frame.wire_len()).unwrap();
        assert_eq!(Frame::peek(&wire[..wire.len() - 1], MAX_REQUEST), Ok(None));
        if let Ok(request) = Request::read(&frame) {
            assert_eq!(write_requests(frame.id, &[request]), wire);
            apply(request, &mut shard);
        }
        // A reply has more than one spelling, so its bytes may differ.
        if let Ok(reply) = Reply::read(&frame) {
            let written = write_reply(frame.id, &reply);
            let again = Frame::peek(&written, MAX_REPLY).unwrap().unwrap();
            assert_eq!((again.id, again.wire_len()), (frame.id, written.len()));
            assert_eq!(Reply::read(&again), Ok(reply));
        }
    }
});

fn apply(request: Request<'_>, shard: &mut LazyCell<Shard>) {
    match request {
        Request::Put { key, message, .. } => {
            let is_stored = shard.put(&key, message, NOW).is_ok();
            assert!(look_up(&key, shard) || !is_stored, "what was just stored is gone");
        }
        Request::Get { key, .. } => _ = look_up(&key, shard),
        Request::Delete { key } => {
            shard.delete(&key, NOW);
            assert!(!look_up(&key, shard));
        }
        Request::Purge(purge) => {
            shard.purge(purge, NOW);
            assert_eq!(shard.purge(purge, NOW).removed, 0);
        }
        _ => {}
    }
}

/// Whether there is a hit, which must be for this key.
fn look_up(key: &Key<'_>, shard: &mut Shard) -> bool {
    let Some(hit) = shard.get(key, NOW) else { return false };
    let mut parser = Parser::new();
    let found = Key::of(&parser.parse(hit).unwrap(), key.namespace);
    assert_eq!(found, Ok(Key { subnet: key.source(), ..*key }));
    true
}

fn write_reply(id: u32, reply: &Reply<'_>) -> Vec<u8> {
    let mut wire = Vec::new();
    reply.write(id, &mut wire);
    wire
}

fn streams() -> Vec<Vec<u8>> {
    let (lease, generation) = (LeaseId(NonZeroU32::MIN), Generation(7));
    let counters = || [("hits".to_owned(), 1)].into();
    let stats = Stats { process: counters(), shards: vec![counters()], ..Stats::default() };
    let record = PurgeRecordBuf::new(PurgeId { unix_millis: 1, random: 2 }, "me", Purge::All);
    let records = vec![record.as_record()];
    let replies = [
        Reply::Node(NodeInfo {
            name: Some("n1"),
            incarnation: 1,
            unix_millis: 2,
            max_ttl: 3,
            connections: 4,
            max_connections: 5,
        }),
        Reply::Purges(PurgePage {
            through: generation,
            latest: generation,
            unix_millis: 1,
            records,
        }),
        Reply::Value(Some(Value { bytes: b"value", seconds_left: Some(1) })),
        Reply::Welcome { shards: 2, shard: 1 },
        Reply::Done,
        Reply::Wake,
        Reply::Lookup(Lookup::hit(b"answer")),
        Reply::Lookup(Lookup { advice: Advice::Resolve(lease), ..Lookup::miss(generation) }),
        Reply::Refused(Refusal::Malformed),
        Reply::Deleted { existed: true },
        Reply::Stats(Box::new(stats)),
        Reply::Purged(Purged::default()),
        Reply::Entries { cursor: 1, messages: b"\0\x01a" },
        Reply::error(ErrorCode::Failed, "why"),
    ];
    replies.iter().map(|reply| write_reply(1, reply)).chain(request_streams()).collect()
}
