//! Every way of wrapping the same DNS traffic reads the same.

use std::io::Write;
use std::path::{Path, PathBuf};

use etherparse::{IpFragOffset, IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6Header, TcpHeader};
use flate2::write::GzEncoder;
use pith_loadgen::capture::{Capture, Census};
use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::dns::{Builder, Flags, Parser};
use pith_protocol::{Key, message_file};

const RAW: u32 = 101;

struct Read {
    census: Census,
    responses: Vec<Vec<u8>>,
}

fn read_file(path: &Path) -> anyhow::Result<Read> {
    let (mut capture, mut responses) = (Capture::open(path, &[53])?, Vec::new());
    while let Some(exchange) = capture.next_exchange()? {
        let entry = exchange.entry(0);
        assert_eq!(Parser::new().parse(entry.response)?.question(), entry.key.question);
        responses.push(entry.response.to_vec());
    }
    Ok(Read { census: capture.census().clone(), responses })
}

fn read(bytes: &[u8]) -> anyhow::Result<Read> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    read_file(file.path())
}

fn responses() -> Vec<Vec<u8>> {
    let answers = Answers::generate(Model::new(Mix::Resolver, 1), 40).unwrap();
    answers.iter().map(|entry| entry.response.to_vec()).collect()
}

fn query_for(response: &[u8]) -> Vec<u8> {
    let (mut parser, mut query) = (Parser::new(), Vec::new());
    let key = Key::of(&parser.parse(response).unwrap(), 0).unwrap();
    Builder::new(&mut query, 0, Flags::RD, key.question).finish().unwrap();
    query
}

#[derive(Clone, Copy, Debug)]
struct Direction {
    is_v6: bool,
    is_reply: bool,
}

impl Direction {
    fn ends<T>(self, client: T, server: T) -> (T, T) {
        if self.is_reply { (server, client) } else { (client, server) }
    }

    /// `fragment` is an id, an offset in bytes, and whether more follow.
    fn ip(self, protocol: IpNumber, payload: &[u8], fragment: (u16, usize, bool)) -> Vec<u8> {
        let (id, offset, more) = fragment;
        let (offset, (from, to)) =
            (IpFragOffset::try_new(offset as u16 / 8).unwrap(), self.ends(1, 2));
        if !self.is_v6 {
            let plain =
                Ipv4Header::new(payload.len() as u16, 64, protocol, [from; 4], [to; 4]).unwrap();
            let header = Ipv4Header {
                identification: id,
                fragment_offset: offset,
                more_fragments: more,
                ..plain
            };
            return [&header.to_bytes(), payload].concat();
        }
        let extension = Ipv6FragmentHeader::new(protocol, offset, more, id.into());
        let (next_header, extension) = match extension.is_fragmenting_payload() {
            true => (IpNumber::IPV6_FRAGMENTATION_HEADER, &extension.to_bytes()[..]),
            false => (protocol, &[][..]),
        };
        let payload_length = (extension.len() + payload.len()) as u16;
        let header = Ipv6Header {
            payload_length,
            next_header,
            source: [from; 16],
            destination: [to; 16],
            ..Ipv6Header::default()
        };
        [&header.to_bytes(), extension, payload].concat()
    }

    /// In fragments of at most `size` bytes, the last first.
    fn udp(self, message: &[u8], size: usize, id: u16) -> Vec<Vec<u8>> {
        let (from, to) = self.ends(40_000, 53);
        let header = [from, to, 8 + message.len() as u16, 0].map(u16::to_be_bytes);
        let datagram = [header.as_flattened(), message].concat();
        let fragment = |(at, part)| {
            self.ip(IpNumber::UDP, part, (id, at * size, (at + 1) * size < datagram.len()))
        };
        datagram.chunks(size).enumerate().rev().map(fragment).collect()
    }

    /// A SYN, then segments of `size` bytes whose sequence numbers wrap.
    fn tcp(self, stream: &[u8], size: usize) -> Vec<Vec<u8>> {
        let ((from, to), start) = (self.ends(40_000, 53), u32::MAX - 100);
        let segment = |sequence, syn, data: &[u8]| {
            let header = TcpHeader { syn, ..TcpHeader::new(from, to, sequence, 1000) };
            self.ip(IpNumber::TCP, &[&header.to_bytes(), data].concat(), (0, 0, false))
        };
        let data = stream
            .chunks(size)
            .enumerate()
            .map(|(at, data)| segment(start.wrapping_add((at * size) as u32), false, data));
        [segment(start - 1, true, &[])].into_iter().chain(data).collect()
    }
}

fn udp_packets(is_v6: bool, size: usize) -> Vec<Vec<u8>> {
    let exchange = |(response, id): (Vec<u8>, u16)| {
        let query = Direction { is_v6, is_reply: false }.udp(&query_for(&response), size, id);
        [query, Direction { is_v6, is_reply: true }.udp(&response, size, id)].concat()
    };
    responses().into_iter().zip(0..).flat_map(exchange).collect()
}

fn words(values: &[u32], is_big: bool) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| if is_big { value.to_be_bytes() } else { value.to_le_bytes() })
        .collect()
}

/// Two 16-bit fields as one word.
fn pair(first: u32, second: u32, is_big: bool) -> u32 {
    if is_big { first << 16 | second } else { second << 16 | first }
}

/// One packet each millisecond.
fn pcap(link: u32, packets: &[Vec<u8>], is_big: bool) -> Vec<u8> {
    let header = words(&[0xA1B2_C3D4, pair(2, 4, is_big), 0, 0, 65_535, link], is_big);
    let record = |(packet, at): (&Vec<u8>, u32)| {
        let len = packet.len() as u32;
        [words(&[at / 1000, at % 1000 * 1000, len, len], is_big), packet.clone()].concat()
    };
    header.into_iter().chain(packets.iter().zip(0..).flat_map(record)).collect()
}

fn pcapng(link: u32, packets: &[Vec<u8>], is_big: bool) -> Vec<u8> {
    let block = |kind, fields: &[u32], data: &[u8]| {
        let padding = vec![0; data.len().next_multiple_of(4) - data.len()];
        let len = (12 + 4 * fields.len() + data.len() + padding.len()) as u32;
        [
            words(&[kind, len], is_big),
            words(fields, is_big),
            data.to_vec(),
            padding,
            words(&[len], is_big),
        ]
        .concat()
    };
    let section = block(0x0A0D_0D0A, &[0x1A2B_3C4D, pair(1, 0, is_big), !0, !0], &[]);
    let interface = block(1, &[pair(link, 0, is_big), 0], &[]);
    let record = |(packet, at): (&Vec<u8>, u32)| {
        block(6, &[0, 0, at * 1000, packet.len() as u32, packet.len() as u32], packet)
    };
    section.into_iter().chain(interface).chain(packets.iter().zip(0..).flat_map(record)).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_whole(bytes: &[u8], what: &str) -> Census {
    let Read { census, responses: got } = read(bytes).unwrap();
    assert_eq!((census.queries, census.responses, census.synthesized), (40, 40, 0), "{what}");
    assert!(got == responses() && census.warnings.is_empty(), "{what}: {census:?}");
    census
}

#[test]
fn every_link_type_reads_in_both_containers_and_byte_orders() {
    for is_v6 in [false, true] {
        let ether_type = if is_v6 { [0x86, 0xDD] } else { [8, 0] };
        let links = [
            (1, [&[0; 12][..], &ether_type].concat()),
            (1, [&[0; 12][..], &[0x88, 0xA8, 0, 1, 0x81, 0, 0, 2], &ether_type].concat()),
            (113, [&[0; 14][..], &ether_type].concat()),
            (276, [&ether_type[..], &[0; 18]].concat()),
            (RAW, vec![]),
            (0, vec![if is_v6 { 30 } else { 2 }, 0, 0, 0]),
            (108, vec![0, 0, 0, if is_v6 { 24 } else { 2 }]),
        ];
        for (link, header) in links {
            let packets: Vec<_> =
                udp_packets(is_v6, 8000).iter().map(|ip| [&header[..], ip].concat()).collect();
            for (container, is_big) in
                [pcap, pcapng].into_iter().flat_map(|c| [(c, false), (c, true)])
            {
                let (bytes, what) = (
                    container(link, &packets, is_big),
                    format!("link {link}, IPv6 {is_v6}, big-endian {is_big}"),
                );
                let census = serde_json::to_value(assert_whole(&bytes, &what)).unwrap();
                assert_eq!(census["seconds"], 0.079, "{what}");
                assert_whole(&gzip(&bytes), &what);
            }
        }
    }
}

#[test]
fn fragments_are_joined_in_any_order_and_a_lost_one_is_counted() {
    for is_v6 in [false, true] {
        let mut packets = udp_packets(is_v6, 24);
        assert_whole(&pcap(RAW, &packets, false), "fragments");
        packets.pop();
        let census = read(&pcap(RAW, &packets, false)).unwrap().census;
        assert_eq!((census.responses, census.synthesized), (39, 1));
        assert_eq!(census.skipped, [("fragmented packet that was never completed", 1)].into());
    }
}

fn stream(messages: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut stream = Vec::new();
    messages.into_iter().for_each(|message| message_file::write(&message, &mut stream));
    stream
}

#[test]
fn tcp_survives_any_segment_size_reordering_and_retransmission() {
    for size in [3, 7, 100, 1400] {
        let queries = stream(responses().iter().map(|response| query_for(response)));
        let asked = Direction { is_v6: false, is_reply: false }.tcp(&queries, size);
        let mut answered =
            Direction { is_v6: false, is_reply: true }.tcp(&stream(responses()), size);
        answered[1..].chunks_mut(3).for_each(<[_]>::reverse);
        answered.push(answered[1].clone());
        let bytes = pcap(RAW, &[asked, answered].concat(), false);
        assert_eq!(assert_whole(&bytes, "TCP").skipped, [("TCP retransmission", 1)].into());
    }
}

#[test]
fn a_lost_tcp_segment_costs_only_its_own_message() {
    let queries = stream(vec![query_for(&responses()[0]); 100]);
    let mut packets = Direction { is_v6: true, is_reply: false }.tcp(&queries, queries.len() / 100);
    packets.remove(90);
    packets.remove(10);
    let census = read(&pcap(RAW, &packets, false)).unwrap().census;
    assert_eq!((census.queries, census.skipped), (98, [("gap in a TCP stream", 2)].into()));
}

#[test]
fn a_file_cut_short_gives_what_it_has_with_a_warning() {
    let packets = udp_packets(false, 8000);
    for whole in [pcap(RAW, &packets, false), pcapng(RAW, &packets, false), stream(responses())] {
        let zipped = gzip(&whole);
        for (bytes, least) in
            [(&whole[..whole.len() - 3], 39), (&zipped[..zipped.len() * 3 / 4], 10)]
        {
            let census = read(bytes).unwrap().census;
            assert!((least..40).contains(&census.responses), "{census:?}");
            assert!(census.warnings[0].contains("cut short"), "{census:?}");
        }
    }
}

#[test]
fn damage_anywhere_is_survived() {
    let tcp = Direction { is_v6: true, is_reply: true }.tcp(&stream(responses()), 300);
    let packets = [&udp_packets(false, 64)[..6], &udp_packets(true, 64)[..6], &tcp[..3]].concat();
    for whole in [pcap(RAW, &packets, false), pcapng(RAW, &packets, true)] {
        let intact = read(&whole).unwrap().census.lookups;
        for at in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[at] ^= 0x81;
            assert!(read(&bytes).map_or(0, |read| read.census.lookups) <= intact + 2, "byte {at}");
        }
    }
}

#[test]
fn a_query_list_reads_the_same_however_it_was_typed_or_saved() {
    let clean = "a.test A\nb.test AAAA\nc.test HTTPS\n";
    let utf16 = format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = [
        "\u{FEFF}a.test A\r\nb.test AAAA\r\nc.test HTTPS\r\n",
        "a.test A\rb.test AAAA\rc.test HTTPS\r",
        "; queries\n\n  a.test.\ta \n# more\nb.test  in aaaa ; why\n\nc.test TYPE65 # new",
        "\"a.test\",\"A\"\nb.test;AAAA\n,\nc.test, https,\n",
        "a.test\nb.test\u{A0}AAAA\nc.test HTTPS IN\n",
    ];
    let want = read(clean.as_bytes()).unwrap();
    assert_eq!((want.census.queries, want.census.synthesized), (3, 3));
    for bytes in typed.map(Vec::from).into_iter().chain([utf16, gzip(clean.as_bytes())]) {
        let Read { census, responses } = read(&bytes).unwrap();
        assert!(
            responses == want.responses && census.warnings.is_empty(),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn bad_lines_are_counted_and_the_first_of_each_kind_is_named() {
    let census =
        read(b"Queries\r\nname type\r\na.test A\r\na..test A\r\nb.test AAA\r\n").unwrap().census;
    let reasons = [
        ("line that is not a name and a type", 1),
        ("line with an unknown type", 2),
        ("line with a bad name", 1),
    ];
    assert_eq!((census.queries, census.skipped), (1, reasons.into()));
    assert_eq!(census.warnings[2], "line 4, \"a..test A\", is the first line with a bad name");
}

#[test]
fn a_file_without_dns_is_an_error_that_says_why() {
    let cases = [
        (vec![], "is empty"),
        (b"once upon a time\n".repeat(5000), "is not pcap, pcapng, dnstap or a message file"),
        (pcap(127, &udp_packets(false, 8000), false), "link type that is not supported: 80"),
        (b"\xFD7zXZ\0".to_vec(), "not with gzip"),
    ];
    for (bytes, want) in cases {
        let error = read(&bytes).err().expect(want).to_string();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn real_captures_have_the_counts_that_tshark_gives() {
    let corpus = PathBuf::from(std::env::var_os("PITH_CORPUS").expect("PITH_CORPUS is set"));
    let cases = [
        ("ethernet-udp.pcap", 41, 41),
        ("nanosecond.pcap", 41, 41),
        ("vlan.pcap", 41, 41),
        ("ipv4-fragments.pcap", 41, 41),
        ("tcp.pcap", 41, 41),
        ("ethernet.pcapng", 50, 50),
        ("sll.pcap", 10, 10),
        ("ipv6.pcap", 1, 1),
        ("raw-ipv4.pcap", 1, 1),
        ("sll2.pcap", 1, 1),
        ("tcp-many-per-segment.pcap", 3, 1),
        ("dnsperf.txt", 560, 0),
        ("dnsdist.fstrm", 1, 1),
        ("../reencoded.bin", 0, 17_418),
    ];
    for (name, queries, responses) in cases {
        let census = read_file(&corpus.join("formats").join(name)).unwrap().census;
        assert_eq!((census.queries, census.responses), (queries, responses), "{census:?}");
        assert!(census.warnings.is_empty(), "{census:?}");
    }
}
