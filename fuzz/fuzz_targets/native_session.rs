//! A native connection's bytes, served by a whole node. Each frame must get one reply under its id,
//! a second copy of the node must reply alike to the same bytes in other pieces, and nothing that a
//! purge covers may be exported after it.
//!
//! ```text
//! | piece length: 1 | stream |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_fuzz::{NOW, frames, node, seeds};
use pith_protocol::dns::Parser;
use pith_protocol::frame::{Frame, MAX_REPLY, MAX_REQUEST};
use pith_protocol::{Hello, Reply, Request, message_file};
use pith_server::offline::{ConnectionId, OfflineNode};

fuzz_target!(init: seeds::write(inputs), |input: &[u8]| {
    let &[piece, ref stream @ ..] = input else { return };
    node::run(async {
        let whole = serve(stream, stream.len().max(1)).await;
        assert_eq!(serve(stream, usize::from(piece) + 1).await, whole);
    });
});

/// The id and opcode of each reply, sorted, since those of a batch may come in any order.
/// `None` if broken framing closed the connection.
async fn serve(stream: &[u8], piece: usize) -> Option<Vec<(u32, u8)>> {
    let (mut node, mut received) = (node::start(), Vec::new());
    let id = connect(&mut node).await;
    for piece in stream.chunks(piece) {
        received.extend(node.exchange(id, piece).await);
    }
    if node.is_closed(id) {
        return None;
    }
    check_last_purge(&mut node, stream).await;
    // This ends the wait of a follow.
    node.advance_to(std::time::Duration::from_secs(u64::from(NOW) + 1));
    received.extend(node.receive(id));

    let is_answer = |frame: &Frame<'_>| Reply::read(frame).unwrap() != Reply::Wake;
    let replies = split(&received, MAX_REPLY).filter(is_answer);
    let mut replies: Vec<_> = replies.map(|frame| (frame.id, frame.opcode)).collect();
    let mut asked: Vec<_> = split(stream, MAX_REQUEST).map(|frame| frame.id).collect();
    replies.sort_unstable();
    asked.sort_unstable();
    assert!(replies.iter().map(|reply| reply.0).eq(asked));
    Some(replies)
}

async fn check_last_purge(node: &mut OfflineNode, stream: &[u8]) {
    let last = split(stream, MAX_REQUEST).last().map(|frame| Request::read(&frame));
    let Some(Ok(Request::Purge(purge))) = last else { return };
    let (id, mut next) = (connect(node).await, Some(0));
    while let Some(cursor) = next {
        let export = frames::write_requests(1, &[Request::Export { namespace: 1, cursor }]);
        let bytes = node.exchange(id, &export).await;
        let reply = Reply::read(&split(&bytes, MAX_REPLY).next().unwrap());
        let Ok(Reply::Entries { cursor, messages }) = reply else { panic!("{reply:?}") };
        for wire in message_file::messages(messages) {
            assert!(!purge.covers(&Parser::new().parse(wire).unwrap()));
        }
        next = Some(cursor).filter(|&cursor| cursor != 0);
    }
}

async fn connect(node: &mut OfflineNode) -> ConnectionId {
    let (id, hello) = (node.connect(), Request::Hello(Hello { shard: 0, token: b"" }));
    node.exchange(id, &frames::write_requests(1, &[hello])).await;
    id
}

fn split(mut stream: &[u8], limit: usize) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let frame = Frame::peek(stream, limit).ok()??;
        stream = &stream[frame.wire_len()..];
        Some(frame)
    })
}

fn inputs() -> Vec<Vec<u8>> {
    frames::request_streams().iter().map(|stream| [&[40], &stream[..]].concat()).collect()
}
