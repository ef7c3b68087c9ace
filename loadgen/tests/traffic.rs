//! The mixes have the shapes that the documentation gives them.

use std::collections::HashSet;
use std::path::PathBuf;

use pith_loadgen::dialect::Form;
use pith_loadgen::traffic::{Answers, Entry, Lookups, Mix, Model, Popularity, signatures};
use pith_protocol::dns::{Header, NameBuf, Parser, Question, Section, Signature, rcode, rtype};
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

/// The figures were counted in 10,621 real answers. A larger run must repeat itself no more.
#[test]
fn the_resolver_mix_repeats_names_chains_and_soas_as_real_answers_do() {
    for count in [10_621, 100_000] {
        let (answers, mut parser) = (generate(Mix::Resolver, count), Parser::new());
        let [mut names, mut soas, mut targets] = [const { Vec::new() }; 3];
        for entry in answers.iter() {
            let message = parser.parse(entry.response).unwrap();
            names.push(entry.key.question.name.as_bytes().to_vec());
            for record in message.records() {
                let mut data = Vec::new();
                message.expand_data(record, &mut data);
                match record.rtype {
                    rtype::SOA => soas.push(data),
                    rtype::CNAME => targets.push(data),
                    _ => {}
                }
            }
        }
        let each = |total: usize| total as f64 / count as f64;
        assert_near("the mean message", answers.mean_len(), 133.0, 0.03);
        assert_near("the negative share", each(soas.len()), 0.34, 0.03);
        let https = || answers.iter().filter(|entry| entry.key.question.qtype == rtype::HTTPS);
        assert_near("the HTTPS share", each(https().count()), 0.18, 0.01);
        let has_record = |entry: Entry<'_>| entry.records().any(|r| r.rtype == rtype::HTTPS).into();
        assert_near("HTTPS records", mean(https(), has_record), 1.0 / 9.0, 0.15);
        for (what, all, want, want_once) in [
            ("names", names, 20.2, 12.1),
            ("SOAs", soas, 26.4, 9.6),
            ("CNAMEs", targets, 24.9, 13.6),
        ] {
            assert_near(what, each(all.iter().map(Vec::len).sum()), want, 0.06);
            let distinct: HashSet<_> = all.into_iter().collect();
            assert_near(what, each(distinct.iter().map(Vec::len).sum()), want_once, 0.09);
        }
    }
}

#[test]
fn a_name_is_looked_up_in_all_its_types_in_a_row() {
    let (model, mut scratch) = (Model::new(Mix::Resolver, 1), Vec::new());
    let lookups = Lookups::new(1000, Popularity::of(Mix::Resolver), 1).unwrap().take(3000);
    let asked = lookups.map(|number| {
        let question = model.entry(number, &mut scratch).key.question;
        (question.name.to_string(), question.qtype)
    });
    let asked: Vec<_> = asked.collect();
    let triples: Vec<_> = asked.windows(3).filter(|three| three[2].1 == rtype::HTTPS).collect();
    assert!(triples.len() > 100);
    for three in triples {
        assert_eq!(three[..2], [rtype::A, rtype::AAAA].map(|qtype| (three[2].0.clone(), qtype)));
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
            assert!(
                seen.insert((key.question.name.to_string(), key.question.qtype)),
                "{key:?} comes twice"
            );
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
    let popularity = Popularity { by_name: false, ..Popularity::of(Mix::Flood) };
    for number in Lookups::new(1000, popularity, 1).unwrap().take(400_000) {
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
fn the_signatures_of_a_mix_and_of_an_old_file_have_not_expired() {
    let (answers, mut bytes) = (generate(Mix::Resolver, 2000), Vec::new());
    for entry in answers.iter() {
        let mut old = entry.response.to_vec();
        signatures::move_expiries(&mut old, |_| 1_500_000_000);
        message_file::write(&old, &mut bytes);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let now = pith_loadgen::traffic::unix_seconds();
    for answers in [answers, Answers::read(file.path(), usize::MAX).unwrap()] {
        let left = answers.iter().flat_map(|entry| {
            let signatures = entry.records().filter(|record| record.rtype == rtype::RRSIG);
            signatures
                .map(move |r| Signature::read(&entry.response[r.data_at()..]).seconds_left(now))
        });
        assert!(left.min() > Some(86_400));
    }
}

fn corpus(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PITH_CORPUS").expect("PITH_CORPUS is set")).join(name)
}

#[test]
#[ignore = "needs the corpus"]
fn unbound_keys_are_those_that_unbound_wrote() {
    let (text, mut checked) = (std::fs::read_to_string(corpus("unbound-values.txt")).unwrap(), 0);
    // Unbound 1.17, whose pairs come last, hashed a name in the asker's letter case.
    let current = text.lines().take_while(|line| !line.contains("unbound 1.17"));
    let pairs = current.filter(|line| !line.starts_with('#'));
    for (want, value) in pairs.filter_map(|line| line.split_once(' ')) {
        let (value, mut key) = (const_hex::decode(value).unwrap(), Vec::new());
        let question = Question::read(&value, Header::LEN).unwrap();
        Form::Unbound.write_key(&question.into(), &mut key);
        assert_eq!(key, want.as_bytes());
        checked += 1;
    }
    assert!(checked > 15, "{checked}");
}

#[test]
#[ignore = "needs the corpus"]
fn the_resolver_mix_matches_the_corpus() {
    let shape = |answers: &Answers| {
        let plain = || {
            answers.iter().filter(|Entry { key, response }| {
                key.question.qtype == rtype::A
                    && Header::read(response).unwrap().records[Section::Additional as usize] == 0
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
    let real = Answers::read(&corpus("reencoded.bin"), usize::MAX).unwrap();
    for ((what, got), (_, want)) in
        shape(&generate(Mix::Resolver, 200_000)).into_iter().zip(shape(&real))
    {
        assert_near(what, got, want, 0.1);
    }
}
