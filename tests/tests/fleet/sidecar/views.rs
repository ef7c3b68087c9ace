//! Askers keep their identity through a forwarder and to upstream, and their answers stay in their view.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use pith_protocol::Subnet;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Section, rcode, rtype};
use pith_tests::messages::{name, response};
use pith_tests::resolvers::{Dnsdist, Kind, Nsd, Resolver};
use pith_tests::{Daemon, wait_until};

use crate::front::{a, code, data, framed, outcomes, query, read_frame, receive, tcp, udp};
use crate::tier::{PATIENCE, Tier};
use crate::upstream::{PROXY_SIGNATURE, Upstream};

const BOTH_WAYS: [&str; 3] = ["--proxy-protocol-from", "127.0.0.1", "--upstream-proxy-protocol"];

fn header(asker: &str) -> Vec<u8> {
    let source = asker.parse::<Ipv4Addr>().unwrap().octets();
    [PROXY_SIGNATURE, &[0x21, 0x12, 0, 12], &source, &[10, 0, 0, 53, 4, 0, 0, 53]].concat()
}

/// The replies to a forwarder that speaks for `asker`, over UDP and then over TCP.
fn ask_for(proxy: &Daemon, asker: &str) -> [Vec<u8>; 2] {
    let (address, wire) = (proxy.listener("dns"), query(&a(&name("a.test")), &[]));
    let (socket, mut stream) = (udp(address), tcp(address));
    socket.send(&[header(asker), wire.clone()].concat()).unwrap();
    let over_udp = receive(&socket);
    [header(asker), framed(&wire)].concat().chunks(7).for_each(|it| stream.write_all(it).unwrap());
    [over_udp, read_frame(&mut stream)]
}

/// Blocks everything for 10.1.0.0/16, and tells those askers so only over TCP.
fn filtering() -> Upstream {
    Upstream::scripted(|asked| {
        match asked.asker.is_some_and(|ip| ip.to_string().starts_with("10.1.")) {
            true if asked.udp_port.is_some() => {
                vec![asked.addressed(response(
                    &asked.key.as_key(),
                    Flags::RESPONSE | Flags::TC,
                    |_| {},
                ))]
            }
            true => asked.answered(300, [0; 4]),
            false => asked.answered(300, [192, 0, 2, 1]),
        }
    })
}

#[test]
fn an_answer_that_upstream_chose_by_address_stays_within_its_view_or_with_its_address() {
    for (views, queries) in [("", 6), ("10.1.0.0/16=1", 4), ("10.1.0.0/16=1,0.0.0.0/0=0", 3)] {
        let (tier, upstream) = (Tier::new(1), filtering());
        let proxy = tier.proxy(upstream.address, &[&BOTH_WAYS[..], &["--view", views]].concat());
        for asker in ["10.1.0.1", "10.2.0.1", "10.1.0.2", "10.3.0.1"].repeat(2) {
            let want = if asker.starts_with("10.1.") { "0.0.0.0" } else { "192.0.2.1" };
            assert_eq!(
                ask_for(&proxy, asker).map(|reply| data(&reply)),
                [[want]; 2],
                "{views} {asker}"
            );
        }
        assert_eq!(upstream.count(), queries, "{views}");
    }
}

#[test]
fn an_echo_that_was_not_asked_for_does_not_widen_an_answer_for_one_address() {
    for scope in [0, 8] {
        let upstream = Upstream::scripted(move |asked| {
            let (key, mut echo) = (asked.key.as_key(), Vec::new());
            let source = Subnet::new(asked.asker.unwrap(), 32);
            ClientSubnet { source, scope }.write(&mut echo);
            vec![asked.addressed(response(&key, Flags::RESPONSE, |builder| {
                builder.record(
                    Section::Answer,
                    key.question.name,
                    rtype::A,
                    300,
                    source.address_bytes(),
                );
                builder.edns(&Edns::new(false, &echo));
            }))]
        });
        let tier = Tier::new(1);
        let proxy = tier.proxy(upstream.address, &BOTH_WAYS);
        for asker in ["10.2.0.1", "10.2.0.2"] {
            assert_eq!(ask_for(&proxy, asker).map(|reply| data(&reply)), [[asker]; 2]);
        }
    }
}

#[test]
fn allow_and_add_subnet_use_the_address_in_the_header() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let args = [&BOTH_WAYS[..2], &["--allow", "198.51.100.0/24", "--add-subnet", "24,56"]].concat();
    let proxy = tier.proxy(upstream.address, &args);
    for (asker, want) in [("203.0.113.9", rcode::REFUSED), ("198.51.100.9", rcode::NOERROR)] {
        assert_eq!(ask_for(&proxy, asker).map(|reply| code(&reply)), [want; 2]);
    }
    let sent = upstream.asked().into_iter().map(|asked| (asked.key.as_key().subnet, asked.asker));
    assert_eq!(sent.collect::<Vec<_>>(), [("198.51.100.0/24".parse().ok(), None)]);
}

#[test]
fn a_header_is_required_from_forwarders_and_believed_from_nobody_else() {
    let (tier, upstream, wire) = (Tier::new(1), filtering(), query(&a(&name("a.test")), &[]));
    let proxy = tier.proxy(upstream.address, &BOTH_WAYS);
    let (address, mut stream) = (proxy.listener("dns"), tcp(proxy.listener("dns")));
    udp(address).send(&wire).unwrap();
    stream.write_all(&framed(&wire)).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    wait_until("both are counted", || outcomes(&proxy, "rejected") == 2);

    let stranger = socket_from("127.0.0.2", address.parse().unwrap());
    stranger.send(&[header("10.2.0.1"), wire].concat()).unwrap();
    assert_eq!((receive(&stranger)[3] & 0xF, upstream.count()), (rcode::NOTIMP, 0));
}

#[test]
#[ignore = "needs dnsdist, nsd, ldns and the PowerDNS Recursor"]
fn behind_dnsdist_a_resolvers_filter_for_one_network_holds() {
    let (nsd, tier) = (Nsd::start(), Tier::new(1));
    let resolver = Resolver::start(Kind::Recursor, &nsd);
    let filter = "setProxyProtocolACL({'127.0.0.1/32'})
        addAction(makeRule('127.0.1.0/24'), SpoofAction('0.0.0.0', { ttl = 300 }))";
    let filter = Dnsdist::start(resolver.address(), "", filter);
    for views in ["", "127.0.1.0/24=1,127.0.0.0/8=2"] {
        let proxy = tier.proxy(filter.address(), &[&BOTH_WAYS[..], &["--view", views]].concat());
        let backend = proxy.listener("dns").parse().unwrap();
        let front = Dnsdist::start(backend, "useProxyProtocol = true", "");
        for asker in ["127.0.1.1", "127.0.2.1", "127.0.1.2", "127.0.3.1"].repeat(2) {
            let socket = socket_from(asker, front.address());
            socket.send(&query(&a(&name("www.plain.test")), &[])).unwrap();
            let want = if asker.starts_with("127.0.1.") { "0.0.0.0" } else { "192.0.2.1" };
            assert_eq!(data(&receive(&socket)), [want], "{views} {asker}");
        }
        assert_eq!(outcomes(&proxy, "hit"), if views.is_empty() { 4 } else { 6 });
    }
}

fn socket_from(ip: &str, server: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind((ip, 0)).unwrap();
    socket.connect(server).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}
