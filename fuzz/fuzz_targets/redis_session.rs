//! A Redis client's bytes, served by a whole node. The replies must be the same when the bytes arrive
//! in pieces as when the commands run in batches over several shards.
//!
//! ```text
//! | piece length: 1 | stream |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_fuzz::{node, redis, seeds};

/// The process's own figures, which differ from one moment to the next, are in this reply.
const INFO_SECTIONS: [&[u8]; 2] = [b"# Server", b"# Memory"];

fuzz_target!(init: seeds::write(inputs), |input: &[u8]| {
    let &[piece, ref stream @ ..] = input else { return };
    node::run(async {
        let whole = serve(stream, stream.len().max(1)).await;
        let in_pieces = serve(stream, usize::from(piece) + 1).await;
        let has = |text: &[u8]| whole.windows(text.len()).any(|window| window == text);
        assert!(whole == in_pieces || INFO_SECTIONS.into_iter().any(has));
    });
});

async fn serve(stream: &[u8], piece: usize) -> Vec<u8> {
    let (mut node, mut received) = (node::start(), Vec::new());
    let id = node.connect_redis();
    for piece in stream.chunks(piece) {
        received.extend(node.exchange(id, piece).await);
    }
    received
}

fn inputs() -> Vec<Vec<u8>> {
    let scripts = [
        "SET a 1,SET b 2 EX 9,SET c 3 NX,GET a,GET b,DEL a,GET a,TTL b,PTTL b,TYPE c,STRLEN c",
        "SETEX a 0 v,PSETEX b 1500 v,EXPIRE b 7,MGET a b c,EXISTS a b,UNLINK a b,DBSIZE",
        "HELLO 3,SELECT 2,SET a 1,SCAN 0 MATCH [a-c]* COUNT 5,FLUSHDB,GET a,FLUSHALL ASYNC",
        "AUTH x,CLIENT ID,CONFIG GET max*,INFO keyspace,ECHO x,PING,QUIT",
    ];
    let words = |command: &str| command.split(' ').map(Vec::from).collect::<Vec<_>>();
    let arrays = |script: &str| {
        script.split(',').flat_map(|command| redis::array(&words(command))).collect()
    };
    let streams = scripts.into_iter().map(arrays).chain(redis::streams());
    streams.map(|stream: Vec<u8>| [&[6], &stream[..]].concat()).collect()
}
