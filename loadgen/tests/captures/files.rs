//! Containers, compression and damage.

use std::path::PathBuf;

use crate::craft::*;
use crate::reading::*;

#[test]
fn the_common_link_types_read_in_both_containers_and_byte_orders() {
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
fn a_file_without_dns_is_an_error_that_says_why() {
    let cases = [
        (vec![], "is empty"),
        (b"once upon a time\n".repeat(5000), "is not pcap, pcapng, dnstap or a message file"),
        (
            pcap(143, &udp_packets(false, 8000), false),
            "link type 143 (DOCSIS), which is not supported: 80",
        ),
        (b"\xFD7zXZ\0".to_vec(), "is cut short"),
        (b"BZh91AY&SY".to_vec(), "compressed with bzip2, which is not supported"),
        (b"snoop\0\0\0".to_vec(), "editcap"),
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
        ("../tunnels/gre-sample.pcap", 2, 0),
        ("../tunnels/vxlan-triple-v2.pcap", 1, 0),
        ("../tunnels/6in4tunnel.pcap", 2, 2),
        ("../tunnels/gtp.pcap", 0, 2),
        ("../tunnels/nflogPacket.pcap", 1, 0),
        ("../reencoded.bin", 0, 17_418),
    ];
    for (name, queries, responses) in cases {
        let census = read_file(&corpus.join("formats").join(name)).unwrap().census;
        assert_eq!((census.queries, census.responses), (queries, responses), "{census:?}");
        assert!(census.warnings.is_empty(), "{census:?}");
    }
}

#[test]
fn pcapng_times_have_their_interfaces_offset_in_either_kind_of_packet_block() {
    let packets = udp_packets(false, 8000);
    for (is_big, offset) in [(false, 1_700_000_000_i64), (true, 1_700_000_000), (true, -2)] {
        let value = if is_big { offset.to_be_bytes() } else { offset.to_le_bytes() };
        let (link, option) = (pair(RAW, 0, is_big), pair(14, 8, is_big));
        let packet = |kind, first, packet: &Vec<u8>| {
            let len = packet.len() as u32;
            block(kind, &[first, 0, 5_000_000, len, len], packet, is_big)
        };
        let file = [
            section(is_big),
            block(1, &[link, 0], &[], is_big),
            block(1, &[link, 0, option], &value, is_big),
            packet(6, 0, &packets[1]),
            packet(6, 1, &packets[3]),
            packet(2, pair(1, 7, is_big), &packets[5]),
            block(2, &[0, 0, 0, 99, 99], &[], is_big),
        ];
        let Read { census, times, .. } = read(&file.concat()).unwrap();
        let want = [5, 5 + offset, 5 + offset].map(|seconds| Some(seconds as u64 * 1_000_000_000));
        assert_eq!((times, skipped(&census)), (want.into(), vec![("malformed packet block", 1)]));
    }
}

#[test]
fn pcap_files_may_be_joined() {
    let packets = udp_packets(false, 8000);
    let (first, second) = packets.split_at(31);
    assert_whole(&[pcap(RAW, first, false), pcap(RAW, second, true)].concat(), "joined");
}

#[test]
#[ignore = "needs xz, zstd and lz4"]
fn compressed_files_read_whole_joined_cut_or_damaged() {
    let whole = pcap(RAW, &udp_packets(false, 8000), false);
    let long = stream(responses()).repeat(100);
    for (program, flags) in
        [("gzip", "-c"), ("xz", "-c"), ("zstd", "-c"), ("pzstd", "-cq"), ("lz4", "-c -B4 -BD")]
    {
        let compress = |bytes: &[u8]| pipe(program, flags, bytes);
        assert_whole(&compress(&whole), program);
        assert_whole(&[&whole[..999], &[], &whole[999..]].map(compress).concat(), program);
        let mut compressed = compress(&long);
        let census = read(&compressed[..compressed.len() - 9]).unwrap().census;
        assert!(census.responses > 2000 && census.warnings[0].contains("cut short"), "{census:?}");
        let last = compressed.len() - 1;
        compressed[last] ^= 1;
        let census = read(&compressed).unwrap().census;
        assert!(census.warnings[0].contains("cannot be decompressed"), "{program}: {census:?}");
    }
    assert_whole(&pipe("lz4", "-clq", &whole), "lz4's legacy format");
}
