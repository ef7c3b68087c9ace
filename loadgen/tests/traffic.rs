//! The mixes have the shapes that the documentation gives them.

use std::collections::HashSet;
use std::path::PathBuf;

use pith_loadgen::dialect::Form;
use pith_loadgen::traffic::{Answers, Entry, Lookups, Mix, Model, Popularity};
use pith_protocol::dns::{NameBuf, Parser, Section, rcode, rtype};
use pith_protocol::{Key, message_file};

fn generate(mix: Mix, count: usize) -> Answers {
    Answers::generate(Model::new(mix, 1), count).unwrap()
}

fn assert_near(what: &str, got: f64, want: f64, tolerance: f64) {
    assert!((got / want - 1.0).abs() <= tolerance, "{what} is {got}, not {want}");
}

fn mean<'a>(entries: impl Iterator<Item = Entry<'a>>, of: impl Fn(Entry<'a>) -> usize) -> f64 {
    let values: Vec<_> = entries.map(of).collect();
    values.iter().sum::<usize>() as f64 / values.len() as f64
}

#[test]
fn the_cloudflare_mix_has_its_published_shape() {
    let answers = generate(Mix::Cloudflare, 50_000);
    assert_near("the mean message", answers.mean_len(), 154.5, 0.015);
    assert_near(
        "the mean name",
        mean(answers.iter(), |e| e.key.question.name.as_bytes().len()),
        24.0,
        0.01,
    );
    for (qtype, want) in [(rtype::A, 0.56), (rtype::AAAA, 0.25), (rtype::TXT, 0.19)] {
        let share = mean(answers.iter(), |entry| (entry.key.question.qtype == qtype).into());
        assert_near("a type's share", share, want, 0.03);
    }
}

#[test]
fn every_number_has_its_own_key_and_a_well_formed_answer() {
    for mix in [Mix::Cloudflare, Mix::Resolver] {
        let (mut seen, mut scratch, mut parser) = (HashSet::new(), Vec::new(), Parser::new());
        let hosts = (1..3000).map(|host| host << 16);
        let far = [1 << 32, 1 << 40, Model::FLOOD].into_iter().flat_map(|at| at..at + 2000);
        for number in (0..10_000).chain(hosts).chain(far) {
            let Entry { key, response } = Model::new(mix, 7).entry(number, &mut scratch);
            assert_eq!(Key::of(&parser.parse(response).unwrap(), 0), Ok(key));
            hickory_proto::op::Message::from_vec(response).unwrap();
            assert!(seen.insert(key.question.name.to_string()), "{key:?} comes twice");
        }
    }
}

#[test]
fn keys_that_differ_little_stay_apart_in_every_form() {
    for form in [Form::Native, Form::Unbound] {
        let mut seen = HashSet::new();
        for name in (0..40).flat_map(|n| [format!("n{n}"), format!("a1cdn.n{n}")]) {
            let name: NameBuf = name.parse().unwrap();
            for (namespace, qtype) in (0..300).flat_map(|n| [1, 28, 48].map(|qtype| (n, qtype))) {
                let (key, mut written) = (Key::new(name.as_name(), qtype), Vec::new());
                form.write_key(&Key { namespace, ..key }, &mut written);
                assert!(seen.insert(written), "{form:?}: {key:?} in namespace {namespace}");
            }
        }
    }
}

#[test]
fn the_seed_alone_decides_the_traffic() {
    let sample = |seed| {
        let (model, mut scratch) = (Model::new(Mix::Flood, seed), Vec::new());
        let lookups = Lookups::new(1000, Popularity::of(Mix::Flood), seed).unwrap().take(100);
        lookups
            .map(|number| model.entry(number, &mut scratch).response.to_vec())
            .collect::<Vec<_>>()
    };
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
}

#[test]
fn lookups_follow_zipf_with_a_tail_of_one_time_names() {
    let (mut counts, mut once) = (vec![0_u32; 1000], HashSet::new());
    for number in Lookups::new(1000, Popularity::of(Mix::Flood), 1).unwrap().take(400_000) {
        match counts.get_mut(number as usize) {
            Some(count) => *count += 1,
            None => assert!(once.insert(number)),
        }
    }
    let flood = once.iter().filter(|&&number| number >= Model::FLOOD).count();
    assert_near("the flood", flood as f64, 200_000.0, 0.01);
    assert_near("one-time names", (once.len() - flood) as f64, 10_000.0, 0.05);
    counts.sort_by(|a, b| b.cmp(a));
    assert_near("first to tenth", f64::from(counts[0]) / f64::from(counts[9]), 10.0, 0.1);
}

#[test]
fn a_message_file_gives_one_entry_for_each_question() {
    let (answers, mut bytes) = (generate(Mix::Resolver, 300), Vec::new());
    message_file::write(b"not DNS", &mut bytes);
    for entry in answers.iter().take(100).chain(answers.iter()) {
        message_file::write(entry.response, &mut bytes);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let read = Answers::read(file.path(), usize::MAX).unwrap();
    assert!(
        read.iter().map(|e| (e.key, e.response)).eq(answers.iter().map(|e| (e.key, e.response)))
    );
    assert_eq!(Answers::read(file.path(), 150).unwrap().len(), 150);
}

#[test]
#[ignore = "needs the corpus"]
fn the_resolver_mix_matches_the_corpus() {
    let shape = |answers: &Answers| {
        let plain = || {
            answers.iter().filter(|Entry { key, response }| {
                key.question.qtype == rtype::A
                    && !key.dnssec_ok
                    && response[3] & 0xF == rcode::NOERROR
            })
        };
        let records =
            |entry: Entry<'_>| Parser::new().parse(entry.response).unwrap().records().to_vec();
        let ttl = |entry| {
            records(entry).iter().filter(|r| r.section == Section::Answer).map(|r| r.ttl).min()
        };
        [
            ("the mean message", mean(plain(), |entry| entry.response.len())),
            ("the mean name", mean(plain(), |entry| entry.key.question.name.as_bytes().len())),
            (
                "the CNAME share",
                mean(plain(), |entry| (records(entry)[0].rtype == rtype::CNAME).into()),
            ),
            ("records per answer", mean(plain(), |entry| records(entry).len())),
            ("TTLs under a minute", mean(plain(), |entry| (ttl(entry) < Some(60)).into())),
            ("TTLs under ten minutes", mean(plain(), |entry| (ttl(entry) < Some(600)).into())),
        ]
    };
    let corpus = PathBuf::from(std::env::var_os("PITH_CORPUS").expect("PITH_CORPUS is set"));
    let real = Answers::read(&corpus.join("reencoded.bin"), usize::MAX).unwrap();
    for ((what, got), (_, want)) in
        shape(&generate(Mix::Resolver, 200_000)).into_iter().zip(shape(&real))
    {
        assert_near(what, got, want, 0.1);
    }
}
