//! A query, and whatever an upstream said to it. The reply must be well formed, fit the
//! asker's limit, and hold the response's records or say that it does not.
//!
//! ```text
//! | transport and outcome: 1 | turn: 1 | length: 2 | query | response |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_fuzz::records::{contents, judged};
use pith_fuzz::seeds;
use pith_protocol::dns::{Flags, Header, Message, Parser, Section, rcode};
use pith_protocol::{Key, message_file};
use pith_proxy::{Outcome, Query, Request, Response, Transport, Verdict};

fuzz_target!(init: seeds::write(exchanges), |input: &[u8]| {
    let &[choice, turn, ref rest @ ..] = input else { return };
    let mut received = rest;
    let Some(asked) = message_file::split(&mut received) else { return };
    let transport = if choice & 1 == 0 { Transport::Udp } else { Transport::Tcp };
    let outcomes = [Outcome::Failed, Outcome::HeldOff, Outcome::Passed, Outcome::Stale, Outcome::Miss];
    let outcome = outcomes.get(usize::from(choice >> 1 & 7)).copied().unwrap_or(Outcome::Hit);

    let (mut parser, mut reply) = (Parser::new(), Vec::new());
    match Query::read(asked, transport, &mut parser) {
        Ok(query) => {
            let request = Request { key: query.key, recurse: true, has_edns: true };
            let id = Header::read(received).map_or(0, |header| header.id);
            let response = match request.judge(id, received.to_vec(), &mut parser) {
                Verdict::Reply(Response::Answer(wire) | Response::Failure(wire))
                | Verdict::Damaged(Response::Failure(wire)) => Some(wire),
                _ => None,
            };
            query.reply(outcome, response.as_deref(), turn.into(), &mut reply);
            assert!(reply.len() <= query.limit);
            // A response with a malformed record is relayed as it is.
            let response = response.unwrap_or_default();
            if response.is_empty() || Parser::new().parse(&response).is_ok() {
                check_reply(asked, &response, &reply);
            }
        }
        Err(rejection) => {
            rejection.write(&mut reply);
            assert!(reply.len() <= asked.len(), "a rejection amplifies");
        }
    }
    match Header::read(asked) {
        Ok(asked) if !asked.flags.has(Flags::QR) => {
            let reply = Header::read(&reply).unwrap();
            assert!(reply.id == asked.id && reply.flags.has(Flags::QR));
        }
        _ => assert!(reply.is_empty(), "what is not a query is answered"),
    }
});

fn check_reply(asked: &[u8], response: &[u8], wire: &[u8]) {
    let [mut first, mut second, mut third] = [(); 3].map(|()| Parser::new());
    let (asked, reply) = (first.parse(asked).unwrap(), second.parse(wire).unwrap());
    assert_eq!(Key::of(&reply, 0), Key::of(&asked, 0));
    assert_eq!(reply.question().name.as_bytes(), asked.question().name.as_bytes());
    assert_eq!(reply.edns().is_some(), asked.edns().is_some());

    let flags = reply.header().flags;
    if contents(&reply).is_empty() && (flags.has(Flags::TC) || flags.rcode() == rcode::SERVFAIL) {
        return;
    }
    let source = third.parse(response).unwrap();
    assert_eq!(source.question(), asked.question());
    assert_eq!(source.header().flags.rcode(), flags.rcode());
    assert_same_sets(&reply, &source);
    assert!(judged(response).is_none() || judged(wire).is_some(), "Hickory cannot read the reply");
}

/// Addresses may be rotated, and the additional section may be left out whole.
fn assert_same_sets(reply: &Message<'_>, source: &Message<'_>) {
    let (mut sent, mut known) = (contents(reply), contents(source));
    if !sent.iter().any(|record| record.is_in(Section::Additional)) {
        known.retain(|record| !record.is_in(Section::Additional));
    }
    sent.sort();
    known.sort();
    assert_eq!(sent, known);
}

fn exchanges() -> Vec<Vec<u8>> {
    let exchange = |(index, response): (usize, Vec<u8>)| {
        let mut input = vec![6 + index as u8 % 10, 1];
        message_file::write(&seeds::query_for(&response), &mut input);
        [input, response].concat()
    };
    seeds::responses().into_iter().enumerate().map(exchange).collect()
}
