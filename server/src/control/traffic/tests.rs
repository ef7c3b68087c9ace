use std::time::Duration;

use pith_protocol::dns::{Builder, Flags, Name, NameBuf, Section, rcode, rtype};
use pith_protocol::{Advice, Event, Generation, Key, Lookup, Sample};

use super::Traffic;

const MEMORY: usize = 64 << 20;
const START: Duration = Duration::from_secs(1000);

/// Event, weight and name.
type Seen = (Event, u32, String);

struct Watcher {
    cursor: u64,
    has_gap: bool,
    bytes: usize,
}

impl Watcher {
    fn start(traffic: &Traffic) -> Self {
        let mut watcher = Self { cursor: 0, has_gap: false, bytes: 0 };
        assert_eq!(watcher.fetch(traffic, START), []);
        watcher
    }

    fn fetch(&mut self, traffic: &Traffic, now: Duration) -> Vec<Seen> {
        let mut seen = Vec::new();
        while traffic.watch(self.cursor, now, |page| {
            seen.extend(Sample::all_in(page.samples).map(|Sample { event, weight, name }| {
                (event, weight, name.map(|name| name.to_string()).unwrap_or_default())
            }));
            self.cursor = page.cursor;
            self.has_gap |= page.has_gap;
            self.bytes += page.samples.len();
            page.has_more
        }) {}
        seen
    }
}

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

fn response(key: &Key<'_>, rcode: u8, records: &[(Section, u16)]) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut builder = Builder::new(&mut wire, 0, Flags::RESPONSE.with_rcode(rcode), key.question);
    for &(section, rtype) in records {
        let len = match rtype {
            rtype::SOA => 22,
            rtype::CNAME => 1,
            _ => 4,
        };
        builder.record(section, key.question.name, rtype, 60, &[0; 22][..len]);
    }
    builder.finish().unwrap();
    wire
}

fn miss(traffic: &Traffic, name: Name<'_>, advice: Advice) {
    let lookup = Lookup { advice, ..Lookup::miss(Generation(1)) };
    traffic.tap().unwrap().answer_lookup(&Key::new(name, rtype::A), &lookup);
}

#[test]
fn nxdomain_and_nodata_are_negative_also_behind_an_alias() {
    let (traffic, name) = (Traffic::new(MEMORY), name("a.test"));
    let (mut watcher, key) = (Watcher::start(&traffic), Key::new(name.as_name(), rtype::A));
    let [address, alias] = [rtype::A, rtype::CNAME].map(|rtype| (Section::Answer, rtype));
    let soa = (Section::Authority, rtype::SOA);
    for (rcode, records, want) in [
        (rcode::NOERROR, &[address][..], Event::Hit),
        (rcode::NOERROR, &[address, soa], Event::Hit),
        (rcode::NOERROR, &[soa], Event::NegativeHit),
        (rcode::NOERROR, &[alias, soa], Event::NegativeHit),
        (rcode::NXDOMAIN, &[soa], Event::NegativeHit),
    ] {
        traffic.tap().unwrap().answer_lookup(&key, &Lookup::hit(&response(&key, rcode, records)));
        assert_eq!(watcher.fetch(&traffic, START), [(want, 1, "a.test.".into())], "{records:?}");
    }
}

#[test]
fn a_store_counts_once_and_only_for_the_misses_that_led_to_it() {
    let (traffic, name) = (Traffic::new(MEMORY), name("a.test"));
    let (mut watcher, key) = (Watcher::start(&traffic), Key::new(name.as_name(), rtype::A));
    let negative = response(&key, rcode::NXDOMAIN, &[]);
    let mut tap = traffic.tap().unwrap();
    tap.answer_store(&key, &negative);
    miss(&traffic, name.as_name(), Advice::None);
    miss(&traffic, name.as_name(), Advice::Wait);
    (0..2).for_each(|_| tap.answer_store(&key, &negative));
    (0..2).for_each(|_| tap.redis_lookup(b"key", None));
    (0..2).for_each(|_| tap.redis_store(b"key", &negative));
    let want = [
        (Event::Miss, 1, "a.test."),
        (Event::Miss, 1, "a.test."),
        (Event::NegativeFill, 1, "a.test."),
        (Event::Miss, 1, ""),
        (Event::Miss, 1, ""),
        (Event::MissNamed, 2, "a.test."),
        (Event::NegativeFill, 2, "a.test."),
    ];
    let want = want.map(|(event, weight, name)| (event, weight, name.into()));
    assert_eq!(watcher.fetch(&traffic, START), want);
}

#[test]
fn a_flood_gives_few_samples_that_still_show_one_percent_of_it() {
    fastrand::seed(1);
    let (traffic, [rare, usual]) = (Traffic::new(MEMORY), ["rare.test", "usual.test"].map(name));
    let (mut watcher, mut seen) = (Watcher::start(&traffic), Vec::new());
    for tenth in 1..=50 {
        for number in 0..20_000 {
            let name = if number % 100 == 0 { &rare } else { &usual };
            miss(&traffic, name.as_name(), Advice::Wait);
        }
        seen.extend(watcher.fetch(&traffic, START + Duration::from_millis(100) * tenth));
    }
    let sum = |wanted: &str| -> u32 {
        seen.iter().filter(|(.., name)| name == wanted).map(|&(_, weight, _)| weight).sum()
    };
    assert!((8_000..12_000).contains(&sum("rare.test.")), "{}", sum("rare.test."));
    assert!((960_000..1_020_000).contains(&sum("usual.test.")), "{}", sum("usual.test."));
    assert!(seen.len() < 30_000 && !watcher.has_gap, "{} samples", seen.len());
}

#[test]
fn a_slow_watcher_has_a_gap_and_costs_the_other_nothing() {
    let (traffic, name) = (Traffic::new(MEMORY), name(&vec!["x".repeat(60); 4].join(".")));
    let ([mut quick, mut slow], mut count) = ([(); 2].map(|()| Watcher::start(&traffic)), 0);
    for second in 1..=100 {
        (0..100).for_each(|_| miss(&traffic, name.as_name(), Advice::None));
        count += quick.fetch(&traffic, START + Duration::from_secs(second)).len();
    }
    assert_eq!((count, quick.has_gap), (10_000, false));
    slow.fetch(&traffic, START);
    assert!(slow.has_gap && (1..MEMORY / 100).contains(&slow.bytes), "{} bytes", slow.bytes);
}

#[test]
fn sampling_runs_from_the_first_request_until_three_seconds_after_the_last() {
    let (traffic, name) = (Traffic::new(MEMORY), name("a.test"));
    assert!(traffic.tap().is_none());
    let mut watcher = Watcher::start(&traffic);
    traffic.upkeep(1002);
    miss(&traffic, name.as_name(), Advice::None);
    traffic.upkeep(1003);
    assert!(traffic.tap().is_none());
    assert_eq!(watcher.fetch(&traffic, START * 2), []);
    assert!(watcher.has_gap && traffic.tap().is_some());
}

#[test]
fn any_cursor_is_answered() {
    let (traffic, name) = (Traffic::new(MEMORY), name("a.test"));
    Watcher::start(&traffic);
    miss(&traffic, name.as_name(), Advice::None);
    for cursor in (0..20).chain([u64::MAX]) {
        assert_eq!(traffic.watch(cursor, START, |page| page.cursor), 15);
    }
}
