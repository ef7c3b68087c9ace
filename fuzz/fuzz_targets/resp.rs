//! A Redis client's stream. It must read the same however it is cut into pieces, and each request
//! must read the same once its words are written as an array.
//!
//! ```text
//! | piece length: 1 | limit: 1 | stream |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_fuzz::seeds;
use pith_server::redis::{MAX_REQUEST, Progress, ProtocolError, parse_request};

type Words = Vec<Vec<u8>>;

fuzz_target!(init: seeds::write(streams), |input: &[u8]| {
    let &[piece, limit, ref stream @ ..] = input else { return };
    let limit = if limit == 0 { MAX_REQUEST } else { limit.into() };
    let whole = read(stream, stream.len(), limit);
    assert_eq!(read(stream, usize::from(piece) + 1, limit), whole);

    let (requests, _) = whole;
    let arrays: Vec<u8> = requests.iter().flat_map(|words| array(words)).collect();
    assert_eq!(read(&arrays, arrays.len(), MAX_REQUEST), (requests, Ok(0)));
});

/// The requests, then the error or the number of bytes that wait for more.
fn read(
    mut stream: &[u8],
    piece: usize,
    limit: usize,
) -> (Vec<Words>, Result<usize, ProtocolError>) {
    let (mut requests, mut scratch) = (Vec::new(), Vec::new());
    let (mut arrived, mut progress) = (0, Progress::default());
    let mut follow = || loop {
        match parse_request(&stream[..arrived], &mut progress, limit)? {
            Some(request) => {
                assert!((1..=limit).contains(&request.len));
                requests.push(request.args(&mut scratch)?.map(<[u8]>::to_vec).collect());
                (stream, arrived) = (&stream[request.len..], arrived - request.len);
                progress = Progress::default();
            }
            None if arrived >= limit => panic!("{arrived} bytes are held, past the limit"),
            None if arrived == stream.len() => return Ok(arrived),
            None => arrived = stream.len().min(arrived + piece),
        }
    };
    let end = follow();
    (requests, end)
}

fn array(words: &[Vec<u8>]) -> Vec<u8> {
    let mut wire = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        wire.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    wire
}

fn streams() -> Vec<Vec<u8>> {
    let set = array(&[b"SET".into(), b"key".into(), seeds::responses().remove(0)]);
    let streams: [&[u8]; _] = [
        &set,
        b"*2\r\n$3\r\nGET\r\n$0\r\n\r\n*0\r\n*-1\r\n",
        b"PING\r\n set \"a\\x41\\n\" 'b\\'c'\n",
    ];
    streams
        .iter()
        .flat_map(|stream| [[0, 0], [3, 40]].map(|head| [&head, *stream].concat()))
        .collect()
}
