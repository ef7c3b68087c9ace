//! Load on several nodes, also while one dies, freezes or joins.

use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::route::{NodeId, Route};
use serde_json::Value;

use crate::{assert_fails, holds, json, loadgen, number, pithd};

#[test]
fn each_name_goes_to_the_node_that_the_client_would_ask_first() {
    let (_named, first) = pithd(&mut loadgen("pithd --shards 2 --node-name north"));
    let (_unnamed, second) = pithd(&mut loadgen("pithd --shards 1"));
    let flags =
        "--mix cloudflare --entries 40 --duration 50ms --warmup 0 --namespace 0 --threads 2";
    let run = json(&mut loadgen(&format!("run {flags} --server {first},{second}")));
    assert_eq!(run["lookups"]["hit_ratio"], 1.0);
    let nodes = [(NodeId::of("north"), &first), (NodeId::of(&second), &second)];
    for entry in Answers::generate(Model::new(Mix::Cloudflare, 1), 40).unwrap().iter() {
        let homes = Route::of(entry.key.question.name).homes(nodes);
        assert_eq!(homes.map(|home| holds(home.unwrap(), entry.key)), [true, false]);
    }

    let (_twin, third) = pithd(&mut loadgen("pithd --shards 1 --node-name north"));
    assert_fails(&mut loadgen(&format!("run {flags} --server {first},{third}")), "two nodes have");
}

/// The runs with one copy and with two. Few names are looked up twice after the event.
fn runs_with(flags: &str) -> [Value; 2] {
    let traffic = "--mix cloudflare --entries 3k --rate 225 --warmup 0 --duration 4s";
    let run = json(&mut loadgen(&format!("run --nodes 3 {traffic} {flags}")));
    let two = run["with_two_copies"].clone();
    [run, two]
}

#[test]
fn a_killed_node_costs_its_share_of_hits_only_with_one_copy() {
    let [one, two] = runs_with("--event kill --deadline 9s").map(|run| run["event"].clone());
    assert!(one["hit_ratio_before"] == 1.0 && two["hit_ratio_before"] == 1.0, "{one} {two}");
    assert!((0.5..0.9).contains(&number(&one["hit_ratio_after"])), "{one}");
    assert!(number(&two["hit_ratio_after"]) > 0.97, "{two}");
}

#[test]
fn a_frozen_node_delays_lookups_by_the_deadline() {
    let [run, _] = runs_with("--event freeze --deadline 300ms --copies 1");
    assert!(number(&run["event"]["max_micros_after"]) > 250_000.0, "{run}");
    assert!(number(&run["event"]["hit_ratio_after"]) < 0.9, "{run}");
}

#[test]
fn an_added_node_is_counted_and_costs_no_hits() {
    let [run, _] = runs_with("--event add --deadline 9s --copies 1");
    assert_eq!(run["server"]["shards"], 4);
    assert!(number(&run["event"]["hit_ratio_after"]) > 0.97, "{run}");
}
