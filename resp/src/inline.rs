//! Splits a typed line into words, with Redis's quotes and escapes.

use std::io::Write;

/// Stands in for a word's length until that is known. No line has a longer word.
const HEADER: &[u8] = b"$00000\r\n";

/// Returns the number of words, or `None` if a quote is not closed at the end of its word.
pub fn to_bulk_strings(mut line: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    out.clear();
    let mut count = 0;
    while let rest @ [_, ..] = line.trim_ascii_start() {
        let header = out.len();
        out.extend_from_slice(HEADER);
        line = word(rest, out)?;
        let len = out.len() - header - HEADER.len();
        write!(&mut out[header..], "${len:05}").expect("it takes the place of the zeros");
        out.extend_from_slice(b"\r\n");
        count += 1;
    }
    Some(count)
}

/// Copies the word that `line` starts with, and returns what follows it.
fn word<'a>(line: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let is_plain = |byte: &&u8| !byte.is_ascii_whitespace() && !b"\"'".contains(byte);
    let (plain, rest) = line.split_at(line.iter().take_while(is_plain).count());
    out.extend_from_slice(plain);
    let [quote @ (b'"' | b'\''), ref rest @ ..] = *rest else { return Some(rest) };
    let mut rest = rest;
    loop {
        let byte;
        (byte, rest) = match (quote, rest) {
            (_, []) => return None,
            (_, [first, rest @ ..]) if *first == quote => {
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(rest);
            }
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if let Some(byte) = hex(*high, *low) => {
                (byte, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => (escaped(*letter), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        out.push(byte);
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

fn escaped(letter: u8) -> u8 {
    match letter {
        b'a' => 7,
        b'b' => 8,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other => other,
    }
}
