//! `pith list`

use std::collections::BTreeSet;

use pith_client::Client;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Section, rtype};
use pith_protocol::{Key, Purge, RedisKey, Reply, Request, Value};
use pith_tests::messages::{answer, name, numbered, response};
use pith_tests::raw::Raw;
use pith_tests::resolvers::{Nsd, Unbound};
use pith_tests::{Daemon, wait_until};
use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::support::{Tier, nxdomain, unbound_value};

async fn set(client: &Client, database: u8, key: &[u8], bytes: &[u8]) {
    let value = Value { bytes, seconds_left: None };
    client.set_value(RedisKey { database, bytes: key }, value, client.purge_mark()).unwrap();
    client.flush().await;
}

async fn put_numbered(client: &Client, count: u32) {
    let entries = Vec::from_iter((0..count).map(|number| numbered(number, 600)));
    let keyed = entries.iter().map(|(name, wire)| (Key::new(name.as_name(), rtype::A), &wire[..]));
    assert!(client.put_many(&Vec::from_iter(keyed)).await.iter().all(Result::is_ok));
}

/// Nine entries that concern `www.shop.test` or its zone, and three that only seem to.
async fn put_every_kind(client: &Client) {
    let [www, alias, gone, other, beside] =
        ["www.shop.test", "alias.test", "gone.shop.test", "shop.other", "workshop.test"].map(name);
    let key = Key::new(www.as_name(), rtype::A);
    for (key, ttl) in [
        (key, 600),
        (Key { namespace: 7, dnssec_ok: true, checking_disabled: true, ..key }, 600),
        (Key { subnet: "192.0.2.0/24".parse().ok(), ..key }, 600),
        (Key { namespace: 9, ..key }, 2),
        (Key::new(other.as_name(), rtype::A), 600),
        (Key::new(beside.as_name(), rtype::A), 600),
    ] {
        client.put(&key, &answer(&key, ttl, &[192, 0, 2, 1])).await.unwrap();
    }
    let alias_key = Key::new(alias.as_name(), rtype::A);
    let chain = response(&alias_key, Flags::RESPONSE, |builder| {
        builder.record(
            Section::Answer,
            alias.as_name(),
            rtype::CNAME,
            600,
            www.as_name().as_bytes(),
        );
        builder.record(Section::Answer, www.as_name(), rtype::A, 600, &[192, 0, 2, 1]);
    });
    client.put(&alias_key, &chain).await.unwrap();
    let gone = Key::new(gone.as_name(), rtype::A);
    client.put(&gone, &nxdomain(&gone)).await.unwrap();

    let wire = answer(&key, 600, &[192, 0, 2, 2]);
    set(client, 0, b"fresh", &unbound_value(&wire, 600)).await;
    set(client, 15, b"stale", &unbound_value(&wire, -100)).await;
    set(client, 1, b"bare", &wire).await;
    set(client, 0, b"opaque", www.as_name().as_bytes()).await;
}

fn entries(tier: &Tier, target: [&str; 2]) -> Vec<Json> {
    let list = tier.pith(&["list", target[0], target[1], "--json"]).json();
    let entries = list["entries"].as_array().unwrap().clone();
    assert_eq!((&list["listed"], &list["truncated"]), (&json!(entries.len()), &json!(false)));
    entries
}

fn keys(entries: &[Json]) -> BTreeSet<String> {
    let fields = ["node", "name", "namespace", "subnet", "database", "key"];
    entries.iter().map(|entry| fields.map(|field| entry[field].to_string()).join(" ")).collect()
}

#[tokio::test]
async fn a_list_has_exactly_what_the_purge_then_removes() {
    let tier = Tier::start(&["--stale-for", "1h"]);
    let client = tier.client(1).await;
    put_numbered(&client, 5000).await;
    for (target, want) in [
        (["--name", "WWW.shop.test"], 8),
        (["--zone", "shop.test."], 9),
        (["--name", "shop.test"], 0),
        (["--zone", "test"], 5010),
    ] {
        put_every_kind(&client).await;
        let (before, listed) = (entries(&tier, ["--zone", "."]), entries(&tier, target));
        let purged = tier.pith(&["purge", target[0], target[1], "--json"]).json();
        assert_eq!((listed.len(), &purged["removed"]), (want, &json!(want)), "{target:?}");
        let removed = &keys(&before) - &keys(&entries(&tier, ["--zone", "."]));
        assert_eq!((removed.len(), &removed), (want, &keys(&listed)), "{target:?}");
    }
}

#[tokio::test]
async fn each_entry_has_its_node_key_time_and_records() {
    let tier = Tier::start(&["--stale-for", "1h"]);
    put_every_kind(&tier.client(1).await).await;
    let mut listed = Vec::new();
    wait_until("the short-lived answer is stale", || {
        listed = entries(&tier, ["--name", "www.shop.test"]);
        listed.iter().any(|entry| entry["namespace"] == 9 && entry["stale"] == true)
    });
    let find =
        |field: &str, value: Json| listed.iter().find(|entry| entry[field] == value).unwrap();
    let is_within =
        |seconds: &Json, least| (least..least + 70).contains(&seconds.as_u64().unwrap());

    let signed = find("namespace", json!(7));
    assert!(signed["dnssec"] == true && signed["cd"] == true, "{signed}");
    assert!(signed["stale"] == false && is_within(&signed["seconds_left"], 531), "{signed}");
    let home = usize::from(signed["node_name"] == "b");
    assert_eq!(signed["node"], tier.nodes[home].address());
    assert_eq!(find("subnet", json!("192.0.2.0/24"))["subnet_is_exact"], true);
    assert_eq!(find("name", json!("alias.test."))["answer"].as_array().unwrap().len(), 2);
    assert!(is_within(&find("key", json!("fresh"))["seconds_left"], 532));
    let stale = find("key", json!("stale"));
    assert!(stale["database"] == 15 && is_within(&stale["seconds_stale"], 99), "{stale}");
    assert_eq!(stale["answer"], json!(["www.shop.test.\t600\tIN\tA\t192.0.2.2"]));

    let text = tier.pith(&["list", "--zone", "shop.test"]).success();
    for part in [
        "gone.shop.test. A: NXDOMAIN, ",
        "www.shop.test. A: NOERROR, stale for ",
        "www.shop.test. A: NOERROR, no expiry\n",
        "namespace 7, DO, CD\n",
        "namespace 0, subnet 192.0.2.0/24\n",
        "Redis database 15, key \"stale\"\n",
        "\tIN\tCNAME\twww.shop.test.\n",
        "total: 9 entries\n",
    ] {
        assert!(text.contains(part), "{part:?} in {text}");
    }
}

#[tokio::test]
async fn an_answer_for_many_subnets_shows_its_scope() {
    let (tier, owner) = (Tier::start(&[]), name("cdn.test"));
    let (client, source) = (tier.client(1).await, "192.0.2.0/24".parse().unwrap());
    let key = Key { subnet: Some(source), ..Key::new(owner.as_name(), rtype::A) };
    for (scope, want) in [(16, "subnets within 192.0.0.0/16\n"), (0, "subnets within 0.0.0.0/0\n")]
    {
        let mut options = Vec::new();
        ClientSubnet { source, scope }.write(&mut options);
        let wire = response(&key, Flags::RESPONSE, |builder| {
            builder.record(Section::Answer, owner.as_name(), rtype::A, 600, &[192, 0, 2, 1]);
            builder.edns(&Edns::new(false, &options));
        });
        client.put(&key, &wire).await.unwrap();
        let text = tier.pith(&["list", "--name", "cdn.test"]).success();
        assert!(text.contains(want), "{text}");
    }
}

#[tokio::test]
async fn a_limit_says_whether_it_left_anything_out() {
    let tier = Tier::start(&[]);
    put_numbered(&tier.client(1).await, 20).await;
    for (limit, listed, is_cut_short) in [("1", 1, true), ("19", 19, true), ("20", 20, false)] {
        let args = ["list", "--zone", "test", "--limit", limit, "--json"];
        let list = tier.pith(&args).json();
        assert_eq!(list["entries"].as_array().unwrap().len(), listed);
        assert_eq!(list["truncated"], is_cut_short);
        assert_eq!(tier.pith(&args[..5]).success().contains("--limit"), is_cut_short);
    }
    for bad in [&["list"][..], &["list", "--name", "a", "--zone", "b"], &["list", "--zone", "*.a"]]
    {
        assert_eq!(tier.pith(bad).code, Some(2), "{bad:?}");
    }
}

#[tokio::test]
async fn control_characters_in_names_records_and_keys_stay_text() {
    let (tier, owner) = (Tier::start(&[]), name(r"a\027[2J\155.test"));
    let wire = answer(&Key::new(owner.as_name(), rtype::TXT), 600, b"\x05\x1B[2J\r");
    set(&tier.client(1).await, 0, b"\x1B[2J\n\xFF", &wire).await;
    let text = tier.pith(&["list", "--zone", "test"]).success();
    assert!(text.contains(r"a\027[2j\155.test. TXT") && text.contains(r"\x1b[2J\n\xff"), "{text}");
    assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n')), "{text:?}");
}

#[tokio::test]
async fn a_dead_node_fails_the_list_but_the_other_is_shown() {
    let mut tier = Tier::start(&[]);
    put_numbered(&tier.client(1).await, 100).await;
    let held = tier.nodes[0].stat("entries");
    tier.nodes[1].stop(Signal::KILL);
    let list = tier.pith(&["list", "--zone", "test", "--json"]);
    assert!(list.code == Some(2) && list.stderr.contains(tier.nodes[1].address()), "{list:?}");
    let list: Json = serde_json::from_str(&list.stdout).unwrap();
    assert_eq!(list["entries"].as_array().unwrap().len() as u64, held);
}

#[tokio::test]
async fn a_node_lists_in_small_pages_and_counts_no_lookup() {
    let server = Daemon::pithd(&[]);
    put_numbered(&server.client().await, 10_000).await;
    let (mut raw, zone) = (Raw::connect(server.address(), 0), name("test"));
    let (mut cursor, mut visited) = (0, 0);
    loop {
        let request = Request::List { target: Purge::Zone(zone.as_name()), cursor };
        let Reply::Listed(page) = raw.ask(&request) else { panic!("not a page") };
        assert!(page.held == 10_000 && page.entries.len() < 100_000, "{}", page.entries.len());
        (cursor, visited) = (page.cursor, visited + page.visited);
        if cursor == 0 {
            break;
        }
    }
    assert_eq!((visited, server.stat("hits")), (10_000, 0));
}

#[test]
#[ignore = "needs nsd, ldnsutils and Unbound"]
fn unbounds_hashed_entries_are_listed_by_name() {
    let (nsd, tier) = (Nsd::start(), Tier::start(&[]));
    let unbound = Unbound::with_cachedb(&nsd, tier.nodes[0].listener("redis"), "");
    unbound.ask("alias.plain.test", rtype::A);
    let listed = entries(&tier, ["--name", "www.plain.test"]);
    let alias = listed.iter().find(|entry| entry["name"] == "alias.plain.test.").unwrap();
    assert!(alias["kind"] == "redis" && alias["seconds_left"].is_u64(), "{alias}");
    assert_eq!(alias["key"].as_str().unwrap().len(), 64);
}
