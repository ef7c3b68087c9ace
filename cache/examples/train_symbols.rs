//! Trains the table that compresses names, and prints it in the form of `src/pack/symbols.txt`.
//!
//! ```text
//! cargo run --release -p pith-cache --example train_symbols -- MESSAGE_FILE [DOMAIN_LIST]
//! ```
//!
//! As in FSST, each round cuts the names up with the table so far, counts the pieces and their
//! concatenations, and keeps those that save the most codes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::error::Error;
use std::{env, fs};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use pith_cache::protocol::dns::{Layout, NameBuf, POINTER, Parser, spelled_len};
use pith_cache::protocol::message_file;
use pith_cache::symbols::{MAX_SYMBOL_LEN, MAX_SYMBOLS, Symbols};

const ROUNDS: usize = 16;
/// A substring of fewer names than this says more about the sample than about names.
const MIN_COUNT: usize = 6;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#');

/// Traffic that a crawl of web pages lacks: reverse lookups, mail, services and SOA records.
const ALSO_COMMON: &[&str] = &[
    "\x07in-addr\x04arpa\0",
    "\x03ip6\x04arpa\0",
    "\x0Ahostmaster",
    "\x0Edns-hostmaster",
    "\x0Acloudflare\x03com",
    "\x0Cgtld-servers",
    "\x0Croot-servers",
    "\x0Cverisign-grs",
    "\x05nstld",
    "\x09dns-admin",
    "awsdns-",
    "hostmaster",
    "\x06amazon\x03com\0",
    "\x0A_domainkey",
    "\x06_dmarc",
    "\x04_tcp",
    "\x04_udp",
    "\x03ns1",
    "\x03ns2",
    "\x03ns3",
    "\x03ns4",
    "\x05aspmx\x01l",
    "\x0Aprotection",
    "\x07outlook\x03com\0",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let messages = fs::read(args.next().ok_or("usage: train_symbols MESSAGE_FILE [DOMAIN_LIST]")?)?;
    let mut names = spelled_names(&messages);
    if let Some(path) = args.next() {
        for domain in fs::read_to_string(path)?.split_whitespace() {
            names.insert(
                domain.parse::<NameBuf>()?.as_name().to_lowercase().as_name().as_bytes().to_vec(),
            );
        }
    }
    let symbols = (0..ROUNDS).fold(Vec::new(), |symbols, round| improve(&symbols, &names, round));
    for symbol in symbols {
        println!("{}", percent_encode(&symbol, ESCAPED));
    }
    Ok(())
}

/// The labels of each distinct name as the messages spell it, without any final pointer.
fn spelled_names(file: &[u8]) -> BTreeSet<Vec<u8>> {
    let (mut parser, mut names) = (Parser::new(), BTreeSet::new());
    for wire in message_file::messages(file) {
        let Ok(message) = parser.parse(wire) else { continue };
        let mut starts = vec![12];
        for record in message.records() {
            let layout = Layout::of(record.rtype, record.class, message.data(record));
            starts.push(record.span().start);
            starts.extend((layout.names > 0).then(|| record.data_span().start + layout.prefix));
        }
        for start in starts {
            let name = &wire[start..][..spelled_len(&wire[start..])];
            let labels = name.iter().take_while(|&&byte| byte < POINTER);
            names.insert(labels.map(u8::to_ascii_lowercase).collect());
        }
    }
    names
}

fn improve(symbols: &[Vec<u8>], names: &BTreeSet<Vec<u8>>, round: usize) -> Vec<Vec<u8>> {
    let table = Symbols::new(symbols);
    let mut counts: HashMap<&[u8], usize> = HashMap::new();
    // The last rounds only weed out, so that what stays has been seen to be used.
    let is_growing = round + 3 < ROUNDS;
    for name in names {
        let mut ends = vec![0];
        for len in table.cut(name) {
            ends.push(ends[ends.len() - 1] + len);
        }
        for (at, &start) in ends.iter().enumerate() {
            // Some pieces that end inside a symbol too, which no joining would ever propose.
            let fresh = [start + 3, start + 4].into_iter().filter(|end| {
                is_growing
                    && (start + round).is_multiple_of(3)
                    && *end <= name.len()
                    && !ends.contains(end)
            });
            for end in
                ends[at + 1..].iter().copied().take(if is_growing { 3 } else { 1 }).chain(fresh)
            {
                *counts.entry(&name[start..end]).or_default() += 1;
            }
        }
    }
    let mut ranked: Vec<_> = counts
        .into_iter()
        .filter(|&(symbol, count)| Symbols::takes(symbol) && count >= MIN_COUNT)
        .collect();
    ranked.sort_by_key(|&(symbol, count)| (std::cmp::Reverse(count * (symbol.len() + 6)), symbol));

    let mut slots = HashSet::new();
    let candidates = given().chain(ranked.into_iter().map(|(symbol, _)| symbol.to_vec()));
    candidates.filter(|symbol| slots.insert(Symbols::slot(symbol))).take(MAX_SYMBOLS).collect()
}

/// Symbols that every table has. With each pair of letters and digits, no such text grows.
fn given() -> impl Iterator<Item = Vec<u8>> {
    let plain = || (b'a'..=b'z').chain(b'0'..=b'9');
    let pairs = plain().flat_map(move |first| plain().map(move |second| vec![first, second]));
    // The labels of an IPv6 reverse name.
    let nibbles = b"0123456789abcdef".iter().map(|&digit| vec![1, digit]);
    let pieces = ALSO_COMMON.iter().flat_map(|text| text.as_bytes().chunks(MAX_SYMBOL_LEN));
    pairs.chain(nibbles).chain(pieces.filter(|piece| piece.len() > 1).map(<[u8]>::to_vec))
}
