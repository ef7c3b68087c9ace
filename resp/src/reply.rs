//! Writes replies.

use std::io::Write;

use crate::error::Error;

/// Clients that open with `HELLO 3` get RESP3, which here differs only in nulls and maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Debug)]
pub enum Reply<'a> {
    Ok,
    Status(&'static str),
    Error(Error<'a>),
    Integer(i64),
    Bulk(&'a [u8]),
    Null,
    /// This many elements follow.
    Array(usize),
    /// This many keys follow, each with its value.
    Map(usize),
}

impl Reply<'_> {
    // Inlined, a reply of a known kind is never built or matched on.
    #[inline(always)]
    pub fn write(self, version: Version, out: &mut Vec<u8>) {
        match (self, version) {
            (Self::Ok, _) => out.extend_from_slice(b"+OK\r\n"),
            (Self::Status(text), _) => line(b'+', text, out),
            (Self::Error(error), _) => write_error(&error, out),
            (Self::Integer(number), _) => line(b':', itoa::Buffer::new().format(number), out),
            (Self::Bulk(bytes), _) => {
                header(b'$', bytes.len(), out);
                out.extend_from_slice(bytes);
                out.extend_from_slice(b"\r\n");
            }
            (Self::Null, Version::Resp2) => out.extend_from_slice(b"$-1\r\n"),
            (Self::Null, Version::Resp3) => out.extend_from_slice(b"_\r\n"),
            (Self::Array(len), _) => header(b'*', len, out),
            (Self::Map(len), Version::Resp2) => header(b'*', 2 * len, out),
            (Self::Map(len), Version::Resp3) => header(b'%', len, out),
        }
    }

    /// The bytes of some replies that are the same in both versions.
    pub fn encode(replies: impl IntoIterator<Item = Self>) -> Vec<u8> {
        let mut bytes = Vec::new();
        replies.into_iter().for_each(|reply| reply.write(Version::Resp2, &mut bytes));
        bytes
    }
}

#[inline]
fn header(kind: u8, len: usize, out: &mut Vec<u8>) {
    let digit = |place: usize| b'0' + (len / place % 10) as u8;
    // Most answers have one of these lengths, and a copy of a fixed size needs no call.
    match len {
        10..100 => out.extend([kind, digit(10), digit(1), b'\r', b'\n']),
        100..1000 => out.extend([kind, digit(100), digit(10), digit(1), b'\r', b'\n']),
        _ => line(kind, itoa::Buffer::new().format(len), out),
    }
}

#[inline]
fn line(kind: u8, text: &str, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(text.as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[cold]
fn write_error(error: &Error<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    write!(out, "-{error}").expect("a Vec takes any write");
    // An error may quote the client, whose line break would forge a second reply.
    out[start..].iter_mut().filter(|byte| byte.is_ascii_control()).for_each(|byte| *byte = b' ');
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_written_in_decimal_whatever_its_digits() {
        for len in [0, 9, 10, 99, 100, 507, 999, 1000, 122_880] {
            assert_eq!(Reply::encode([Reply::Array(len)]), format!("*{len}\r\n").as_bytes());
        }
    }
}
