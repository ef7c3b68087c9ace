//! The bytes that Redis clients send.

use crate::seeds;

pub fn array(words: &[Vec<u8>]) -> Vec<u8> {
    let mut wire = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        wire.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    wire
}

/// Arrays and inline requests, with their odd spellings.
pub fn streams() -> [Vec<u8>; 3] {
    [
        array(&[b"SET".into(), b"key".into(), seeds::responses().remove(0)]),
        b"*2\r\n$3\r\nGET\r\n$0\r\n\r\n*0\r\n*-1\r\n".into(),
        b"PING\r\n set \"a\\x41\\n\" 'b\\'c'\n".into(),
    ]
}
