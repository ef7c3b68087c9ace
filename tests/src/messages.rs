//! Sample responses.

use pith_protocol::Key;
use pith_protocol::dns::{Builder, Edns, Flags, NameBuf, Parser, Section, rtype};

pub fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

/// A response to `key`, with the records that `add` adds.
pub fn response(key: &Key<'_>, flags: Flags, add: impl FnOnce(&mut Builder<'_>)) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut builder =
        Builder::new(&mut wire, 0, flags.with(Flags::CD, key.checking_disabled), key.question);
    add(&mut builder);
    if key.dnssec_ok {
        builder.edns(&Edns::new(true, &[]));
    }
    builder.finish().unwrap();
    wire
}

/// A response with one record of the key's type.
pub fn answer(key: &Key<'_>, ttl: u32, data: &[u8]) -> Vec<u8> {
    response(key, Flags::RESPONSE, |builder| {
        builder.record(Section::Answer, key.question.name, key.question.qtype, ttl, data);
    })
}

/// The name `n<number>.test`, and an A response for it whose address is that number.
pub fn numbered(number: u32, ttl: u32) -> (NameBuf, Vec<u8>) {
    let name = name(&format!("n{number}.test"));
    let wire = answer(&Key::new(name.as_name(), rtype::A), ttl, &number.to_be_bytes());
    (name, wire)
}

/// The TTL and data of a response's first record.
pub fn first_record(wire: &[u8]) -> (u32, Vec<u8>) {
    let mut parser = Parser::new();
    let message = parser.parse(wire).unwrap();
    let record = &message.records()[0];
    (record.ttl, message.data(record).to_vec())
}
