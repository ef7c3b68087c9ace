//! The bytes that native clients send.

use std::num::NonZeroU32;

use pith_protocol::dns::Parser;
use pith_protocol::{
    GetOptions, Hello, Key, LeaseId, Purge, PurgeId, PurgeRecordBuf, RedisKey, Release, Request,
};

use crate::{GENERATION, NOW, seeds};

pub fn write_requests(id: u32, requests: &[Request<'_>]) -> Vec<u8> {
    let mut wire = Vec::new();
    requests.iter().for_each(|request| request.write(id, &mut wire));
    wire
}

/// Together they have every kind of request.
pub fn request_streams() -> Vec<Vec<u8>> {
    let unkeyed = [
        Request::Hello(Hello { shard: 1, token: b"token" }),
        Request::Ping,
        Request::Describe,
        Request::Stats,
        Request::Export { namespace: 1, cursor: 2 },
        Request::Snapshot,
        Request::Purge(Purge::All),
    ];
    let responses = seeds::responses();
    let keyed = responses.iter().take(24).flat_map(|message| streams_about(message));
    keyed.chain([write_requests(1, &unkeyed)]).collect()
}

fn streams_about(message: &[u8]) -> [Vec<u8>; 2] {
    let (mut parser, generation) = (Parser::new(), GENERATION);
    let key = Key::of(&parser.parse(message).unwrap(), 1).unwrap();
    let (purge, options) =
        (Purge::Zone(key.question.name), GetOptions { allow_stale: true, want_lease: true });
    let record = PurgeRecordBuf::new(PurgeId { unix_millis: 1, random: 2 }, "me", purge);
    let answers = [
        Request::Get { key, options },
        Request::Get { key, options },
        Request::Release { key, lease: LeaseId(NonZeroU32::MIN), reason: Release::Failed },
        Request::Put { key, generation, message },
        Request::GetCopy { key },
        Request::Delete { key },
        Request::Store { key, generation, as_of: NOW - 2, message },
        Request::Purge(purge),
    ];
    let key = RedisKey { database: 1, bytes: b"key" };
    let redis_entries = [
        Request::FollowPurges { after: generation },
        Request::SetValue { key, generation, expires_at: NonZeroU32::new(NOW + 9), value: message },
        Request::GetValue { key, is_copy: false },
        Request::ApplyPurge { record: record.as_record(), wait: false },
        Request::DeleteValue { key },
    ];
    [write_requests(1, &answers), write_requests(1, &redis_entries)]
}
