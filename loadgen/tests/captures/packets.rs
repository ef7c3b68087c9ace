//! Fragments and TCP streams.

use crate::craft::*;
use crate::reading::*;

#[test]
fn fragments_are_joined_in_any_order_and_a_lost_one_is_counted() {
    for is_v6 in [false, true] {
        let mut packets = udp_packets(is_v6, 24);
        assert_whole(&pcap(RAW, &packets, false), "fragments");
        packets.pop();
        let census = read(&pcap(RAW, &packets, false)).unwrap().census;
        assert_eq!((census.responses, census.synthesized), (39, 1));
        assert_eq!(skipped(&census), [("fragmented packet that was never completed", 1)]);
    }
}

#[test]
fn tcp_survives_any_segment_size_reordering_and_retransmission() {
    for size in [3, 7, 100, 1400] {
        let queries = stream(responses().iter().map(|response| query_for(response)));
        let asked = ASKED.tcp(&queries, size);
        let mut answered = ANSWERED.tcp(&stream(responses()), size);
        answered[1..].chunks_mut(3).for_each(<[_]>::reverse);
        answered.push(answered[1].clone());
        let bytes = pcap(RAW, &[asked, answered].concat(), false);
        assert_eq!(skipped(&assert_whole(&bytes, "TCP")), [("TCP retransmission", 1)]);
    }
}

#[test]
fn a_lost_tcp_segment_costs_only_its_own_message() {
    let queries = stream(vec![query_for(&responses()[0]); 100]);
    let mut packets = Direction { is_v6: true, is_reply: false }.tcp(&queries, queries.len() / 100);
    packets.remove(90);
    packets.remove(10);
    let census = read(&pcap(RAW, &packets, false)).unwrap().census;
    assert_eq!((census.queries, skipped(&census)), (98, vec![("gap in a TCP stream", 2)]));
}
