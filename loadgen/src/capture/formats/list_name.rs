//! The names, types and classes in a list.

use std::fmt::Write;

use domain::base::iana::{Class, Rtype};
use pith_protocol::dns::NameBuf;

/// A name as a person or a ranking writes it, in any script. A URL stands for its host.
pub fn typed_name(text: &str) -> Option<NameBuf> {
    let host = match text.split_once("://") {
        Some((_, rest)) => rest.split(['/', ':', '?']).next()?,
        None => text,
    };
    pith_settings::parse::name(host).ok()
}

/// A name as dnsperf reads it: any bytes, with the escapes of a zone file. Only an international
/// name differs. dnsperf sends its UTF-8, and here it gets the form that DNS knows it by.
pub fn dnsperf_name(bytes: &[u8]) -> Option<NameBuf> {
    let usual = str::from_utf8(bytes).ok().and_then(|text| match text.is_ascii() {
        true => text.parse().ok(),
        false => pith_settings::parse::name(text).ok(),
    });
    usual.or_else(|| with_decimal_escapes(bytes)?.parse().ok())
}

/// The parser of names takes odd bytes only as `\DDD`.
fn with_decimal_escapes(bytes: &[u8]) -> Option<String> {
    let (mut text, mut bytes) = (String::new(), bytes.iter().copied());
    while let Some(first) = bytes.next() {
        match (first, if first == b'\\' { bytes.next()? } else { first }) {
            (b'\\', digit @ b'0'..=b'9') => text.extend(['\\', digit.into()]),
            (b'.' | b'0'..=b'9', plain) => text.push(plain.into()),
            (_, byte) => write!(text, "\\{byte:03}").ok()?,
        }
    }
    Some(text)
}

/// Such as `AAAA` or `TYPE28`.
pub fn named_type(text: &[u8]) -> Option<u16> {
    // The library spells this one without its hyphen.
    let text = if text.eq_ignore_ascii_case(b"NSAP-PTR") { b"NSAPPTR" } else { text };
    Rtype::from_bytes(text).map(Rtype::to_int)
}

/// A [`named_type`], or a number.
pub fn any_type(text: &str) -> Option<u16> {
    text.parse().ok().or_else(|| named_type(text.as_bytes()))
}

/// ANY is left out, since it is also a type.
pub fn class(text: &[u8]) -> Option<u16> {
    Class::from_mnemonic(text)
        .filter(|class| [Class::IN, Class::CH].contains(class))
        .map(Class::to_int)
}
