//! A Redis client's stream. It must read the same however it is cut into pieces, and each request
//! must read the same once its words are written as an array.
//!
//! ```text
//! | piece length: 1 | limit: 1 | stream |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_fuzz::{redis, seeds};
use pith_resp::{MAX_REQUEST, Progress, ProtocolError, parse_request};

type Words = Vec<Vec<u8>>;

fuzz_target!(init: seeds::write(inputs), |input: &[u8]| {
    let &[piece, limit, ref stream @ ..] = input else { return };
    let limit = if limit == 0 { MAX_REQUEST } else { limit.into() };
    let whole = read(stream, stream.len(), limit);
    assert_eq!(read(stream, usize::from(piece) + 1, limit), whole);

    let (requests, _) = whole;
    let arrays: Vec<u8> = requests.iter().flat_map(|words| redis::array(words)).collect();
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

fn inputs() -> Vec<Vec<u8>> {
    let inputs_of = |stream: Vec<u8>| [[0, 0], [3, 40]].map(|head| [&head, &stream[..]].concat());
    redis::streams().into_iter().flat_map(inputs_of).collect()
}
