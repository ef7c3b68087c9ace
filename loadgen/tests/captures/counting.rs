//! What counts as one lookup, and what `inspect` says of them.

use pith_protocol::dns::{Parser, rtype};
use serde_json::json;

use crate::craft::*;
use crate::reading::*;

const COPY: &str = "copy of a packet, as from a second interface";
const SECOND: u64 = 1_000_000;

/// A query and its response.
fn exchange() -> [Vec<u8>; 2] {
    udp_packets(false, 8000).first_chunk().unwrap().clone()
}

fn cooked(interface: u8, packet: &[u8]) -> Vec<u8> {
    [&hex("0800 0000 000000")[..], &[interface], &[0; 12], packet].concat()
}

#[test]
fn a_packet_seen_on_several_interfaces_is_one_lookup() {
    let tcp = |direction: Direction, messages| direction.tcp(&stream(messages), 100);
    let queries = Vec::from_iter(responses().iter().map(|response| query_for(response)));
    let streams = [tcp(ASKED, queries), tcp(ANSWERED, responses())].concat();
    for packets in [udp_packets(false, 8000), udp_packets(false, 24), streams] {
        // The copies follow at once, or come in batches as dumpcap writes them.
        for (interfaces, batch) in [([1, 2, 3], 1), ([1, 2, 3], 25), ([1, 1, 1], 1)] {
            let timed = Vec::from_iter((0..).step_by(2000).zip(&packets));
            let mut copies = Vec::new();
            for batch in timed.chunks(batch) {
                for (delay, interface) in (0..).step_by(20).zip(interfaces) {
                    copies.extend(
                        batch.iter().map(|(time, ip)| (time + delay, cooked(interface, ip))),
                    );
                }
            }
            let got = read(&timed_pcap(276, copies, false)).unwrap();
            assert!(got.responses == responses(), "{interfaces:?}, {batch}: {:?}", got.census);
        }
    }
}

#[test]
fn a_packet_is_still_a_copy_after_nat() {
    let (query, response) = (query_for(&responses()[0]), &responses()[0]);
    let [query, response] = [ASKED.udp(&query, 8000, 7), ANSWERED.udp(response, 8000, 9)];
    let translated = |packet: &[u8], at: usize| [&packet[..at], &[9], &packet[at + 1..]].concat();
    let packets = [
        cooked(1, &query[0]),
        cooked(2, &translated(&query[0], 19)),
        cooked(2, &translated(&response[0], 15)),
        cooked(1, &response[0]),
    ];
    let Read { census, .. } = read(&pcap(276, &packets, false)).unwrap();
    assert_eq!((census.lookups, census.synthesized, skipped(&census)), (1, 0, vec![(COPY, 2)]));
}

#[test]
fn each_query_that_was_sent_is_one_lookup_whenever_its_response_comes() {
    let [query, response] = &exchange();
    let cases: [(&[(u64, _)], _); _] = [
        (&[(0, query), (20, response), (40, query), (60, response)], 2),
        (&[(0, query), (SECOND, query), (2 * SECOND, response)], 2),
        (&[(0, query), (SECOND, query), (2 * SECOND, response), (3 * SECOND, response)], 2),
        (&[(0, query), (6 * SECOND, query), (7 * SECOND, response), (8 * SECOND, response)], 2),
        (&[(0, response), (SECOND, response)], 2),
    ];
    for (case, (packets, lookups)) in cases.into_iter().enumerate() {
        let packets = packets.iter().map(|&(time, packet)| (time, cooked(1, packet)));
        let census = read(&timed_pcap(276, packets, false)).unwrap().census;
        assert_eq!((census.lookups, skipped(&census)), (lookups, vec![]), "case {case}");
    }
}

/// A query and a response for each answer, as dnstap's types `kind` and `kind + 1`.
fn dnstap_frames(kind: u8) -> Vec<u8> {
    let field = |tag: u8, bytes: &[u8]| {
        [&[tag << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
    };
    let frame = |kind: u8, tag, message: &[u8]| {
        let event = [vec![8, kind], field(4, &[192, 0, 2, kind.div_ceil(2)]), field(tag, message)];
        let envelope = field(14, &event.concat());
        [words(&[envelope.len() as u32], true), envelope].concat()
    };
    let pair = |response: &Vec<u8>| {
        [frame(kind, 10, &query_for(response)), frame(kind + 1, 14, response)].concat()
    };
    responses().iter().flat_map(pair).collect()
}

#[test]
fn dnstap_gives_its_client_messages_when_it_has_any() {
    let [resolver, client, forwarder] = [3, 5, 7].map(dnstap_frames);
    let start = words(&[0, 4, 2], true);
    assert_whole(&[&start[..], &resolver].concat(), "no clients");
    let file = [start, resolver.repeat(50), client, forwarder].concat();
    let census = assert_whole(&file, "clients far into the file");
    assert_eq!(skipped(&census), [("dnstap message that is not a client's", 51 * 80)]);
    let piped = loadgen("inspect", &file);
    assert_eq!(piped["busiest_askers"], json!([{"name": "192.0.2.3", "lookups": 40}]));
}

#[test]
fn an_update_is_counted_as_one() {
    // It deletes the A records of the zone test, with a record that has no data.
    let update =
        hex("0001 2800 0001 0000 0001 0000 047465737400 0006 0001 C00C 0001 00FF 00000000 0000");
    let done = hex("0001 A800 0000 0000 0000 0000");
    let file =
        pcap(RAW, &[ASKED.udp(&update, 8000, 1), ANSWERED.udp(&done, 8000, 2)].concat(), false);
    let census = loadgen("inspect", &file);
    assert_eq!((&census["updates"], &census["lookups"]), (&json!(1), &json!(0)));
    assert_eq!(census["skipped"], json!({"dynamic update": 1, "response to a dynamic update": 1}));
    assert!(read(&file).err().unwrap().to_string().contains("holds DNS, but no lookups"));
}

#[test]
fn inspect_ranks_registered_domains_and_askers() {
    let list =
        b"  3 a.b.Example.co.uk\n  2 example.co.uk MX\n  4 x\\.y.test\n  2 com NS\n  1 . NS\n";
    let want = [("example.co.uk.", 5), (r"x\.y.test.", 4), ("com.", 2), (".", 1)];
    let want = want.map(|(name, lookups)| json!({"name": name, "lookups": lookups}));
    assert_eq!(loadgen("inspect", list)["busiest_zones"], json!(want));
    let [query, _] = exchange();
    let lone_response = Direction { is_v6: true, is_reply: true }.udp(&responses()[1], 8000, 0);
    let packets = [vec![query], udp_packets(false, 8000)[2..].to_vec(), lone_response].concat();
    let want = json!([
        {"name": "1.1.1.1", "lookups": 40},
        {"name": "101:101:101:101:101:101:101:101", "lookups": 1},
    ]);
    assert_eq!(loadgen("inspect", &pcap(RAW, &packets, false))["busiest_askers"], want);
}

#[test]
fn a_signed_answer_from_years_ago_is_still_cached() {
    const THEN: u32 = 1_500_000_000;
    let mut response = hex("0001 8180 0001 0002 0000 0001 047465737400 0001 0001");
    response.extend(hex("C00C 0001 0001 00000E10 0004 C0000201"));
    response.extend(hex(&format!(
        "C00C 002E 0001 00000E10 001A 0001 0D 01 00000E10 {:08X} {THEN:08X} 0001 047465737400 FFFF",
        THEN + 86_400
    )));
    response.extend(hex("00 0029 04D0 00008000 0000"));
    assert_eq!(Parser::new().parse(&response).unwrap().records()[1].rtype, rtype::RRSIG);
    let packet = |at| ((u64::from(THEN) + at) * SECOND, ANSWERED.udp(&response, 8000, 0).remove(0));
    let file = timed_pcap(RAW, (0..4).map(packet), false);
    for command in ["replay --flat-out", "size --memory 16MiB"] {
        let report = loadgen(command, &file).to_string();
        assert!(report.contains("\"hit_ratio\":0.75"), "{report}");
    }
}
