//! A node in memory that misbehaves in ways that a real one cannot be made to.
//!
//! It has an answer for every A question. It never replies to a TXT question or applies a purge.

use std::sync::Arc;
use std::time::Duration;

use pith_client::{Client, Config, Stream};
use pith_protocol::dns::rtype;
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Generation, Lookup, NodeInfo, PurgeLog, PurgePage, Reply, Request};
use pith_tests::messages::answer;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep_until};

/// A client of such a node, which says nothing for `pause` from one second after this call.
pub async fn client(pause: Duration) -> Client {
    let (mut config, start) = (Config::new(["127.0.0.1:1"]), Instant::now());
    config.dialer = Arc::new(move |_| {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(serve(theirs, start, pause));
        Box::pin(async { Ok(Box::new(ours) as Box<dyn Stream>) })
    });
    Client::connect(config).await.unwrap()
}

async fn serve(mut stream: DuplexStream, start: Instant, pause: Duration) {
    let (mut input, log) = (Vec::new(), PurgeLog::new(Generation(1)));
    let (paused_at, mut last_follow) = (start + Duration::from_secs(1), None);
    while stream.read_buf(&mut input).await.is_ok_and(|len| len > 0) {
        if Instant::now() >= paused_at {
            sleep_until(paused_at + pause).await;
        }
        let mut output = Vec::new();
        while let Some(frame) = Frame::peek(&input, MAX_REQUEST).unwrap() {
            let hit;
            let reply = match Request::read(&frame).unwrap() {
                Request::Hello(_) => Some(Reply::Welcome { shards: 1, shard: 0 }),
                Request::Describe => Some(Reply::Node(NodeInfo {
                    name: None,
                    incarnation: 1,
                    unix_millis: 0,
                    max_ttl: 60,
                    connections: 1,
                    max_connections: 100,
                })),
                Request::FollowPurges { after } => last_follow
                    .replace(after)
                    .is_none()
                    .then(|| Reply::Purges(PurgePage::of(&log, after, 0))),
                Request::Get { key, .. } if key.question.qtype == rtype::TXT => None,
                Request::Get { key, .. } => {
                    hit = answer(&key, 60, &[192, 0, 2, 1]);
                    Some(Reply::Lookup(Lookup::hit(&hit)))
                }
                Request::ApplyPurge { .. } => None,
                _ => Some(Reply::Done),
            };
            reply.inspect(|reply| reply.write(frame.id, &mut output));
            input.drain(..frame.wire_len());
        }
        stream.write_all(&output).await.unwrap();
    }
}
