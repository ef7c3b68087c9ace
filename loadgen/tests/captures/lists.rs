//! Lists of names.

use pith_protocol::dns::{Header, NameBuf, Question};

use crate::craft::gzip;
use crate::reading::*;

#[track_caller]
fn assert_asks(list: &[u8], want: &[(&str, u16)]) {
    let Read { census, responses, .. } = read(list).unwrap();
    let questions = responses.iter().map(|response| Question::read(response, Header::LEN).unwrap());
    let got = Vec::from_iter(questions.map(|question| (question.name.to_buf(), question.qtype)));
    let want =
        Vec::from_iter(want.iter().map(|&(name, qtype)| (name.parse::<NameBuf>().unwrap(), qtype)));
    assert_eq!((got, census.warnings), (want, vec![]), "{}", list.escape_ascii());
}

#[test]
fn a_query_list_reads_the_same_however_it_was_typed_or_saved() {
    let clean = "a.test A\nb.test AAAA\nc.test HTTPS\n";
    let utf16 = format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = [
        "\u{FEFF}a.test A\r\nb.test AAAA\r\nc.test HTTPS\r\n",
        "a.test A\rb.test AAAA\rc.test HTTPS\r",
        "; queries\n\n  a.test.\ta \n# more\nb.test  in aaaa ; why\n\nc.test TYPE65 # new",
        "\"a.test\",\"A\"\nb.test;AAAA\n,\nc.test, https,\n",
        "a.test\nb.test\u{A0}AAAA\nc.test HTTPS IN\n",
        "a.test 1\nb.test 28\nc.test,65\n",
        "name type\na.test A\nb.test AAAA\nc.test HTTPS\n",
        "Rank,Domain,Type\n1,a.test,A\n2,b.test,28\n,,\nRank,Domain,Type\n3,c.test,https\n",
        "note;query type;query_name\n\"x;y\";A;a.test\n;AAAA;b.test\nz;HTTPS;c.test\n",
        "      1 a.test A\n      1 b.test AAAA\n      1 c.test 65\n",
        "1,a.test\n2,b.test,AAAA\n3,c.test HTTPS\n",
    ];
    let want = read(clean.as_bytes()).unwrap();
    assert_eq!((want.census.queries, want.census.synthesized), (3, 3));
    for bytes in typed.map(Vec::from).into_iter().chain([utf16, gzip(clean.as_bytes())]) {
        let Read { census, responses, .. } = read(&bytes).unwrap();
        assert!(
            responses == want.responses && census.warnings.is_empty(),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn bad_lines_are_counted_and_the_first_of_each_kind_is_named() {
    let census =
        read(b"Queries\r\nTop 100\r\na.test A\r\na..test A\r\nb.test AAA\r\n").unwrap().census;
    let reasons = [
        ("line that is not a name and a type", 2),
        ("line with a bad name", 1),
        ("line with an unknown type", 1),
    ];
    assert_eq!((census.queries, skipped(&census)), (1, reasons.into()));
    assert_eq!(census.warnings[1], "line 4, \"a..test A\", is the first line with a bad name");
}

#[test]
fn a_ranking_asks_once_for_each_name() {
    for list in [
        "1,a.test\n2,mx\n3,b.test\n",
        "900,a.test\r\n5,mx\r\n70,b.test",
        "1\ta.test\n2\tmx\n3\tb.test\n",
        "     1\ta.test\n     2\tmx\n     3\tb.test\n",
        "7 a.test\n8 mx.\n9 b.test\n",
        "1. a.test\n2. mx\n3. b.test\n",
        "1, a.test\n2, mx\n3, b.test\n",
        "domain\na.test\nmx.\nb.test\n",
        "domain,rank\na.test,15\nmx,16\nb.test,28\n",
        "origin,rank\nhttps://a.test,1000\nhttp://mx:8080,1000\nhttps://b.test/,5000\n",
        "\"Rank\",\"Domain\",\"Open Page Rank\"\n\"1\",\"a.test\",\"10.00\"\n\"2\",\"mx\",\"9\"\n\"3\",\"b.test\",\"8\"\n",
        "GlobalRank,TldRank,Domain,TLD,IDN_Domain\n1,1,a.test,test,a.test\n2,1,mx,mx,mx\n3,2,b.test,test,b.test\n",
        "1,1,a.test,mx,500\n2,1,mx.,mx,400\n3,2,b.test,test,300\n",
    ] {
        assert_asks(list.as_bytes(), &[("a.test", 1), ("mx", 1), ("b.test", 1)]);
    }
}

#[test]
fn a_count_stands_for_that_many_lookups() {
    let (a, b) = (("a.test", 1), ("b.test", 28));
    for list in [
        "      2 a.test\n      3 b.test AAAA\n",
        "   2 a.test\tA\n   3 b.test\t28\n",
        "2 a.test A\n1 b.test AAAA\n2 b.test AAAA\n",
        "name,type,count\na.test,A,2\nb.test,AAAA,3\n",
    ] {
        assert_asks(list.as_bytes(), &[a, a, b, b, b]);
    }
    let census = read(b"name,count\na.test,2\nb.test,\nTotal,2\n").unwrap().census;
    assert_eq!((census.lookups, census.warnings.len()), (2, 2));
    let census = loadgen("inspect", b"4000000000 a.test\n5000000000 b.test\n");
    assert_eq!(
        (&census["lookups"], &census["distinct_keys"]),
        (&4_000_000_000_u64.into(), &1.into())
    );
    assert!(census["warnings"][0].as_str().unwrap().contains("count is not"));
}

#[test]
fn a_name_is_in_any_script_or_anything_that_dnsperf_accepts() {
    let cases: [(&[u8], _, _); _] = [
        ("BÜCHER.test A".as_bytes(), "xn--bcher-kva.test", 1),
        ("1,пример.рф".as_bytes(), "xn--e1afmkfd.xn--p1ai", 1),
        (b"a,b;c|d#e\"f'g.test MX", r"a\044b\059c\124d\035e\034f\039g.test", 15),
        (b"      1 a,b.test MX", r"a\044b.test", 15),
        (b"\xFF\x01.test A", r"\255\001.test", 1),
        (br"\[a\.b\032c.test A", r"\091a\046b\032c.test", 1),
        (br"a\ b.test A", r"a\032b.test", 1),
        (b"http://a.test/ A", "http://a.test/", 1),
        (b"*._tcp.test NSAP-PTR and more", "*._tcp.test", 23),
        (b"a.test type65", "a.test", 65),
        (b"name ANY", "name", 255),
        (b". NS", ".", 2),
        (b"@ A", "@", 1),
        (b"1 A", "1", 1),
    ];
    cases.into_iter().for_each(|(line, name, qtype)| assert_asks(line, &[(name, qtype)]));
}
