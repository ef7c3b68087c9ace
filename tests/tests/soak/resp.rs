//! As much of the Redis protocol as the soak speaks.

use std::io::{BufRead, Write};

pub fn write(words: &[&[u8]], out: &mut Vec<u8>) {
    write!(out, "*{}\r\n", words.len()).unwrap();
    for word in words {
        write!(out, "${}\r\n", word.len()).unwrap();
        out.extend_from_slice(word);
        out.extend_from_slice(b"\r\n");
    }
}

pub fn ok(replies: &mut impl BufRead) {
    assert_eq!(line(replies, '+'), "OK");
}

pub fn integer(replies: &mut impl BufRead) -> i64 {
    line(replies, ':').parse().unwrap()
}

pub fn bulk(replies: &mut impl BufRead) -> Option<Vec<u8>> {
    let len = usize::try_from(line(replies, '$').parse::<i64>().unwrap()).ok()?;
    let mut value = vec![0; len + 2];
    replies.read_exact(&mut value).unwrap();
    assert_eq!(value.split_off(len), b"\r\n");
    Some(value)
}

fn line(replies: &mut impl BufRead, kind: char) -> String {
    let mut line = String::new();
    replies.read_line(&mut line).unwrap();
    let text = line.strip_prefix(kind).and_then(|rest| rest.strip_suffix("\r\n"));
    text.unwrap_or_else(|| panic!("{line:?} is not a reply of kind {kind}")).to_owned()
}
