//! A file in any of the capture formats. It must give a clear error, or lookups that can be
//! replayed and that its census has counted.

#![no_main]

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;

use libfuzzer_sys::fuzz_target;
use pith_fuzz::seeds;
use pith_loadgen::capture::Capture;
use pith_protocol::dns::Parser;
use pith_protocol::message_file;
use rustix::fs::{MemfdFlags, memfd_create};

/// Enough of a real capture for its header and some packets.
const SEED_BYTES: usize = 2048;
/// One line of a list may have a count of billions.
const MAX_LOOKUPS: u64 = 1000;

fuzz_target!(init: seeds::write(files), |input: &[u8]| {
    let mut file = File::from(memfd_create("capture", MemfdFlags::empty()).unwrap());
    file.write_all(input).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let Ok(mut capture) = Capture::open(path.as_ref(), &[53]) else { return };
    let (mut parser, mut lookups) = (Parser::new(), 0);
    while lookups < MAX_LOOKUPS {
        match capture.next_exchange() {
            Ok(Some(exchange)) => {
                let entry = exchange.entry(0);
                assert_eq!(parser.parse(entry.response).unwrap().question(), entry.key.question);
                lookups += 1;
            }
            Ok(None) => return assert_eq!(capture.census().lookups, lookups),
            Err(error) => return assert!(error.to_string().contains(&path), "{error:#}"),
        }
    }
});

fn files() -> Vec<Vec<u8>> {
    let mut files = vec![b"\xEF\xBB\xBF; a list\r\nexample.com A\r\nwww.test. TYPE65\n".to_vec()];
    files.push(b"rank,domain,type\n1,\"b\xC3\xBC.test\",28\n      2 a\\.b.test MX\n".to_vec());
    for response in seeds::responses().iter().take(4) {
        let (query, mut messages) = (seeds::query_for(response), Vec::new());
        message_file::write(&query, &mut messages);
        message_file::write(response, &mut messages);
        files.extend([messages, pcap(response), dnstap(&query)]);
    }
    let folders = ["formats", "tunnels"].into_iter().flat_map(seeds::corpus);
    for entry in folders.flat_map(|path| fs::read_dir(path).unwrap()) {
        let mut file = fs::read(entry.unwrap().path()).unwrap();
        file.truncate(SEED_BYTES);
        files.push(file);
    }
    files
}

/// One UDP packet, with raw IPv4 as the link type.
fn pcap(response: &[u8]) -> Vec<u8> {
    let udp_len = 8 + response.len() as u32;
    let len = 20 + udp_len;
    let file = [0xA1B2_C3D4, 0x0002_0004, 0, 0, 65_535, 101];
    let ip = [0x4500_0000 | len, 0, 0x4011_0000, 0xC000_0201, 0xC000_0202];
    let words = [&file[..], &[1, 0, len, len], &ip, &[53 << 16 | 4000, udp_len << 16]].concat();
    words.into_iter().flat_map(u32::to_be_bytes).chain(response.iter().copied()).collect()
}

/// A start frame, and one client query of under 120 bytes.
fn dnstap(query: &[u8]) -> Vec<u8> {
    let len = query.len() as u8;
    let start = [0, 4, 2, u32::from(len) + 6].map(u32::to_be_bytes);
    [start.as_flattened(), &[0x72, len + 4, 0x08, 5, 0x52, len], query].concat()
}
