//! An asker gets from the sidecar what the resolver itself gives, on misses and on hits.

use std::collections::BTreeSet;

use pith_protocol::Subnet;
use pith_protocol::dns::{Flags, Message, Parser, Record, Section, option, rtype};
use pith_tests::Daemon;
use pith_tests::resolvers::{Dnsdist, Kind, Nsd, Resolver, ask};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::query::Query;
use crate::sidecar;

const QUERIES: usize = 1500;

/// Every TTL in the zones is a multiple of this, and the test ends sooner.
const TTL_STEP: u32 = 300;

const RECORDS: &str = "many A 192.0.2.11
many A 192.0.2.12
many A 192.0.2.13
long 3600 A 192.0.2.14
mail MX 10 www
mail MX 20 many
service HTTPS 1 . alpn=h2 ipv4hint=192.0.2.1
chain 3600 CNAME alias
plain CNAME www.plain.test.
signed CNAME www.signed.test.
dangling CNAME none
tailored CNAME near.cdn.plain.test.
moved DNAME wild.signed.test.
leaf.empty A 192.0.2.15
";

const ZONES: [&str; 5] = ["plain.test", "plain.test", "signed.test", "signed.test", "bogus.test"];

#[rustfmt::skip]
const QUESTIONS: [(&str, u16); 21] = [
    ("www", rtype::A), ("www", rtype::AAAA), ("www", rtype::TXT), ("many", rtype::A), ("long", rtype::A),
    ("mail", rtype::MX), ("service", rtype::HTTPS), ("alias", rtype::A), ("alias", rtype::CNAME),
    ("chain", rtype::AAAA), ("plain", rtype::A), ("signed", rtype::A), ("dangling", rtype::A),
    ("tailored", rtype::A), ("x.moved", rtype::A), ("x.wild", rtype::A), ("x.wild", rtype::MX),
    ("none", rtype::A), ("empty", rtype::A), ("medium", rtype::TXT), ("big", rtype::TXT),
];

const SUBNETS: [&str; 6] = [
    "0.0.0.0/0",
    "198.51.100.0/24",
    "198.51.7.0/24",
    "203.0.113.0/24",
    "2001:db8:1::/56",
    "2001:db9:2::/56",
];

/// All of a reply that an asker can act on.
#[derive(Debug, PartialEq)]
struct Reply {
    id: u16,
    flags: Flags,
    question: String,
    records: BTreeSet<String>,
    additional: BTreeSet<String>,
    /// `None` without EDNS.
    dnssec_ok: Option<bool>,
    extended_errors: BTreeSet<u16>,
    subnet: Option<(Subnet, u8)>,
    /// The scope that the name server gave an address under `cdn.plain.test`.
    tailored_for: Option<u8>,
}

impl Reply {
    fn read(wire: &[u8]) -> Self {
        let mut parser = Parser::new();
        let message = parser.parse(wire).unwrap();
        let (header, edns) = (message.header(), message.edns());
        let (additional, records): (Vec<_>, Vec<_>) = (message.records().iter())
            .filter(|record| record.rtype != rtype::OPT)
            .partition(|record| record.section == Section::Additional);
        let texts = |records: Vec<_>| records.into_iter().map(|it| text_of(&message, it)).collect();
        let is_tailored = |record: &&Record| {
            record.rtype == rtype::A && text_of(&message, record).contains(".cdn.plain.test")
        };
        let options = edns.iter().flat_map(|edns| edns.iter());
        let errors = options.filter(|&(code, _)| code == option::EXTENDED_ERROR);
        let subnet = edns.and_then(|edns| edns.client_subnet().unwrap());
        Self {
            id: header.id,
            flags: header.flags,
            question: message.question().name.to_string(),
            records: texts(records),
            additional: texts(additional),
            dnssec_ok: edns.map(|edns| edns.dnssec_ok),
            extended_errors: errors
                .map(|(_, value)| u16::from_be_bytes([value[0], value[1]]))
                .collect(),
            tailored_for: message.records().iter().find(is_tailored).map(|it| message.data(it)[3]),
            subnet: subnet.map(|subnet| (subnet.source, subnet.scope)),
        }
    }
}

fn text_of(message: &Message<'_>, record: &Record) -> String {
    let (mut data, owner) = (Vec::new(), message.owner(record).to_string().to_lowercase());
    message.expand_data(record, &mut data);
    // Compression gives a name in the data the letter case of the question.
    if matches!(record.rtype, rtype::CNAME | rtype::DNAME | rtype::MX | rtype::NS | rtype::SOA) {
        data.make_ascii_lowercase();
    }
    // The sidecar lets no TTL outlast any signature in the reply.
    let signatures = message.records().iter().filter(|record| record.rtype == rtype::RRSIG);
    let ttl = signatures.map(|signature| signature.ttl).fold(record.ttl, u32::min);
    let ttl = ttl.next_multiple_of(TTL_STEP);
    format!("{:?} {owner} {ttl} {} {}", record.section, record.rtype, data.escape_ascii())
}

/// The resolver's own reply, but for the differences that docs/sidecar.md lists.
fn expected(resolver: &Resolver, query: &Query, ours: &Reply) -> Reply {
    // The sidecar always asks with AD, which makes the Recursor validate.
    let asked = Query { authentic_data: true, ..query.clone() };
    let mut theirs = Reply::read(&asked.send_to(resolver.address()));
    // BIND's AD on an unchecked or a truncated reply depends on what it has cached.
    let is_optional = query.checking_disabled || theirs.flags.has(Flags::TC);
    let is_authentic = if is_optional { ours.flags } else { theirs.flags }.has(Flags::AD);
    let understands_ad = query.authentic_data || query.dnssec_ok == Some(true);
    theirs.flags = theirs.flags.with(Flags::AD, is_authentic && understands_ad);

    // A resolver adds the addresses that it has by now, and the sidecar those of the first fetch.
    theirs.additional.retain(|record| ours.additional.contains(record));

    // The sidecar always echoes the asker's subnet. Its scope may be narrower, but never wider,
    // than one that the resolver gives.
    if let Some(source) = query.subnet {
        let least = theirs.subnet.map_or(0, |(_, scope)| scope.min(source.prefix()));
        theirs.subnet = Some((source, ours.subnet.map_or(0, |(_, scope)| scope).max(least)));
    }
    theirs
}

/// A tailored address ends in the scope that it holds for. A reply must not claim a wider one.
fn is_honest_about_scope(reply: &Reply) -> bool {
    reply
        .subnet
        .zip(reply.tailored_for)
        .is_none_or(|((source, scope), real)| scope >= real.min(source.prefix()))
}

fn random_query(random: &mut StdRng) -> Query {
    let (name, qtype) = if random.random_bool(0.25) {
        (format!("{}.cdn.plain.test", ["near", "wide", "global"].choose(random).unwrap()), rtype::A)
    } else {
        let (label, qtype) = QUESTIONS.choose(random).unwrap();
        (format!("{label}.{}", ZONES.choose(random).unwrap()), *qtype)
    };
    let any_case = |c: char| if random.random_bool(0.1) { c.to_ascii_uppercase() } else { c };
    let name: String = name.chars().map(any_case).collect();
    let dnssec_ok = random.random_bool(0.8).then(|| random.random_bool(0.4));
    let has_subnet = dnssec_ok.is_some() && random.random_bool(0.4);
    // The opt-out shares its entries with askers that have no subnet, which a resolver may not.
    let is_tailored = ["cdn", "tailored"].iter().any(|label| name.to_lowercase().contains(label));
    let subnets = if is_tailored { &SUBNETS[1..] } else { &SUBNETS[..] };
    Query {
        name,
        qtype,
        authentic_data: random.random_bool(0.5),
        checking_disabled: random.random_bool(0.15),
        dnssec_ok,
        subnet: has_subnet.then(|| subnets.choose(random).unwrap().parse().unwrap()),
        over_tcp: random.random_bool(0.2),
    }
}

fn agrees_with(kind: Kind) {
    let text = |strings| format!(" {}", "x".repeat(200)).repeat(strings);
    let records = format!("{RECORDS}medium TXT{}\nbig TXT{}", text(3), text(10));
    let (nsd, node) = (Nsd::with_records(&records).tailored(), Daemon::pithd(&[]));
    let resolver = Resolver::with_config(kind, &nsd, kind.subnet_config());
    // What one sidecar stores, the other finds in the tier and then in its near cache.
    let sidecars = [0; 2].map(|_| Daemon::start(&mut sidecar::before(resolver.address(), &node)));

    let (mut random, mut differences) = (StdRng::seed_from_u64(12), Vec::new());
    for _ in 0..QUERIES {
        let query = random_query(&mut random);
        let through = sidecar::address(sidecars.choose(&mut random).unwrap());
        let ours = Reply::read(&query.send_to(through));
        let theirs = expected(&resolver, &query, &ours);
        if ours != theirs || !is_honest_about_scope(&ours) {
            differences.push(format!("{query:?}\n  sidecar:  {ours:?}\n  resolver: {theirs:?}"));
        }
    }
    let shown = differences[..differences.len().min(20)].join("\n");
    assert!(differences.is_empty(), "{} differ:\n{shown}", differences.len());
    assert!(node.stat("hits") > 100 && node.stat("puts") > 100);
}

#[test]
#[ignore = "needs nsd, ldns and BIND"]
fn the_sidecar_agrees_with_bind() {
    agrees_with(Kind::Bind);
}

#[test]
#[ignore = "needs nsd, ldns and Knot Resolver"]
fn the_sidecar_agrees_with_knot_resolver() {
    agrees_with(Kind::Knot);
}

#[test]
#[ignore = "needs nsd, ldns and PowerDNS Recursor"]
fn the_sidecar_agrees_with_the_recursor() {
    agrees_with(Kind::Recursor);
}

#[test]
#[ignore = "needs nsd, ldns and Unbound"]
fn the_sidecar_agrees_with_unbound() {
    agrees_with(Kind::Unbound);
}

#[test]
#[ignore = "needs nsd, ldns, Unbound and dnsdist"]
fn dnsdist_is_asked_once_for_each_question() {
    let (nsd, node) = (Nsd::start(), Daemon::pithd(&[]));
    let resolver = Resolver::start(Kind::Unbound, &nsd);
    let counting = "addAction(QNameRule('www.signed.test.'), NoneAction(), { name = 'counted' })";
    let dnsdist = Dnsdist::start(resolver.address(), "", counting);
    let sidecar = Daemon::start(&mut sidecar::before(dnsdist.address(), &node));
    for _ in 0..3 {
        let reply = ask(sidecar::address(&sidecar), "www.signed.test", rtype::A);
        assert!(reply.metadata.authentic_data && reply.answers.len() == 2, "{reply}");
    }
    let rules = dnsdist.control("showRules()");
    assert!(
        rules.split_whitespace().collect::<Vec<_>>().join(" ").contains("counted 1 "),
        "{rules}"
    );
}
