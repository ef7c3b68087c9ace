use std::sync::Arc;

use super::RedisSession;
use crate::offline::OfflineNode;
use crate::protocols::{Next, OUTPUT_LIMIT, Session};
use crate::shards::ConnectionId;
use crate::testing::{at, setup};

fn bulk(word: &str) -> String {
    format!("${}\r\n{word}\r\n", word.len())
}

fn array(command: &str) -> String {
    format!(
        "*{}\r\n{}",
        command.split(' ').count(),
        command.split(' ').map(bulk).collect::<String>()
    )
}

#[tokio::test]
async fn replies_keep_the_order_of_their_commands_however_the_bytes_are_cut() {
    let (mut commands, mut replies) = (String::new(), String::new());
    for number in 0..100 {
        commands +=
            &(array(&format!("SET k{number} {number}")) + &array(&format!("GET k{number}")));
        replies += &format!("+OK\r\n{}", bulk(&number.to_string()));
    }
    commands +=
        &["MGET k7 none", "DEL k1 k2 none", "NOPE", "FLUSHDB", "DBSIZE"].map(array).concat();
    replies += "*2\r\n$1\r\n7\r\n$-1\r\n:2\r\n-ERR unknown command 'NOPE'\r\n+OK\r\n:0\r\n";
    for piece in [usize::MAX, 1, 61] {
        let mut node = OfflineNode::new(setup()).unwrap();
        let (id, mut received) = (node.connect_redis(), Vec::new());
        for piece in commands.as_bytes().chunks(piece) {
            received.extend(node.exchange(id, piece).await);
        }
        assert_eq!(String::from_utf8(received).unwrap(), replies, "pieces of {piece}");
    }
}

#[tokio::test]
async fn an_entry_expires_by_the_time_that_the_session_is_given() {
    let mut node = OfflineNode::new(setup()).unwrap();
    let id = node.connect_redis();
    assert_eq!(node.exchange(id, b"SET k v EX 10\n").await, b"+OK\r\n");
    for (second, replies) in [(9, "$1\r\nv\r\n:1000\r\n"), (10, "$-1\r\n:-2\r\n")] {
        node.advance_to(at(second));
        assert_eq!(node.exchange(id, b"GET k\nPTTL k\n").await, replies.as_bytes());
    }
}

#[tokio::test]
async fn two_sessions_with_large_replies_take_turns_in_order_and_in_bounded_output() {
    const VALUE: usize = 20_000;
    let mut node = OfflineNode::new(setup()).unwrap();
    let (writer, mut gets, mut wanted) = (node.connect_redis(), String::new(), String::new());
    for number in 0..70 {
        let value = format!("{number:0VALUE$}");
        node.send(writer, array(&format!("SET k{number} {value}")).as_bytes());
        gets += &array(&format!("GET k{number}"));
        wanted += &bulk(&value);
    }
    let mut readers = [1, 2].map(|serial| {
        let session =
            RedisSession::new(Arc::clone(&node.node), ConnectionId::new(0, serial), at(0));
        (session, gets.as_bytes(), Vec::new())
    });
    while readers.iter().any(|(_, input, _)| !input.is_empty()) {
        for (session, input, received) in &mut readers {
            let mut output = Vec::new();
            *input = &input[session.serve(input, &mut output, at(0)).consumed..];
            assert!(output.len() < OUTPUT_LIMIT + VALUE + 20);
            received.extend(output);
        }
    }
    assert!(readers.iter().all(|(.., received)| received == wanted.as_bytes()));
}

#[tokio::test]
async fn an_unfinished_request_says_how_much_room_it_needs() {
    let node = OfflineNode::new(setup()).unwrap();
    let mut session = RedisSession::new(Arc::clone(&node.node), ConnectionId::new(0, 1), at(0));
    let request = array(&format!("SET k {}", "v".repeat(100_000)));
    let served = session.serve(&request.as_bytes()[..100], &mut Vec::new(), at(0));
    assert!(matches!(served.next, Next::Read { expected_len } if expected_len == request.len()));
}
