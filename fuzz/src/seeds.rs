//! The inputs that a run starts from: made here, or taken from the corpus of real traffic.

use std::path::{Path, PathBuf};
use std::{env, fs};

use pith_loadgen::traffic::{Mix, Model};
use pith_protocol::dns::{
    Builder, ClientSubnet, Edns, Flags, NameBuf, Question, Section, option, rtype,
};
use pith_protocol::message_file;

/// How many messages are taken from each model and from each file of the corpus.
const SAMPLES: usize = 24;

/// Writes the seeds into the directory that `PITH_SEEDS` names, if it names one.
pub fn write(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(directory) = env::var_os("PITH_SEEDS") else { return };
    for (number, seed) in seeds().iter().enumerate() {
        fs::write(Path::new(&directory).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// A path in the corpus of real traffic, if `PITH_CORPUS` names one.
pub fn corpus(name: &str) -> Option<PathBuf> {
    Some(Path::new(&env::var_os("PITH_CORPUS")?).join(name))
}

pub fn responses() -> Vec<Vec<u8>> {
    let mut responses = of_each_layout();
    for model in [Mix::Resolver, Mix::Cloudflare].map(|mix| Model::new(mix, 1)) {
        let response = |number| model.entry(number, &mut Vec::new()).response.to_vec();
        responses.extend((0..SAMPLES as u64).map(response));
    }
    for path in ["responses.bin", "authoritative.bin"].into_iter().filter_map(corpus) {
        let file = fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"));
        let step = message_file::messages(&file).count().div_ceil(SAMPLES);
        responses.extend(message_file::messages(&file).step_by(step).map(<[u8]>::to_vec));
    }
    responses
}

/// A query with the question of `response`, and with its OPT record if it has one.
pub fn query_for(response: &[u8]) -> Vec<u8> {
    let (mut query, mut parser) = (Vec::new(), pith_protocol::dns::Parser::new());
    let response = parser.parse(response).unwrap();
    let mut builder =
        Builder::new(&mut query, response.header().id, Flags::RD, response.question());
    if let Some(edns) = response.edns() {
        let mut options = Vec::new();
        if let Ok(Some(echo)) = edns.client_subnet() {
            ClientSubnet { scope: 0, ..echo }.write(&mut options);
        }
        builder.edns(&Edns::new(edns.dnssec_ok, &options));
    }
    builder.finish().unwrap();
    query
}

/// One response for each way to hold names in a record's data. Some have EDNS options.
fn of_each_layout() -> Vec<Vec<u8>> {
    let name: NameBuf = "wWw.example.com".parse().unwrap();
    let (owner, target) = (name.as_name(), b"\x04mail\x07example\x03com\0".as_slice());
    let data: [(u16, &[&[u8]]); _] = [
        (rtype::A, &[&[192, 0, 2, 1]]),
        (rtype::AAAA, &[&[0x20, 1, 0x0D, 0xB8], &[0; 12]]),
        (rtype::NS, &[target]),
        (rtype::PTR, &[target]),
        (rtype::DNAME, &[target]),
        (rtype::SOA, &[target, target, &[1; 20]]),
        (rtype::MX, &[&[0, 10], target]),
        (rtype::SRV, &[&[0; 6], target]),
        (rtype::NAPTR, &[b"\0\x01\0\x02\x01s\x03sip\0", target]),
        (rtype::RRSIG, &[&[1; 18], target, &[7; 16]]),
        (rtype::NSEC, &[target, &[0, 1, 0x40]]),
        (rtype::HTTPS, &[&[0, 1], target]),
    ];
    let subnets = ["192.0.2.0/24", "2001:db8::/56"].map(|subnet| subnet.parse().unwrap());
    let respond = |(index, (rtype, parts)): (usize, (u16, &[&[u8]]))| {
        let (mut wire, mut options) = (Vec::new(), Vec::new());
        let mut builder = Builder::new(&mut wire, 0, Flags::RESPONSE, Question::new(owner, rtype));
        for (section, ttl) in
            [(Section::Answer, 60), (Section::Answer, 60), (Section::Additional, 9)]
        {
            builder.record(section, owner, rtype, ttl, &parts.concat());
        }
        if let Some(&source) = subnets.get(index % 4) {
            ClientSubnet { source, scope: 8 * index as u8 % 40 }.write(&mut options);
            option::write(option::EXTENDED_ERROR, b"\0\x03old", &mut options);
            option::write(option::COOKIE, &[1; 8], &mut options);
            builder.edns(&Edns::new(index > 4, &options));
        }
        builder.finish().unwrap();
        wire
    };
    data.into_iter().enumerate().map(respond).collect()
}
