//! `replay`, `size` and `generate`, and the page that each command can write.

use std::path::Path;

use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::message_file;

use crate::{SHORT_RUN, assert_fails, json, loadgen, number};

/// 300 distinct responses, three times over.
fn write_message_file(path: &Path) {
    let (answers, mut bytes) =
        (Answers::generate(Model::new(Mix::Cloudflare, 1), 300).unwrap(), Vec::new());
    (0..900).for_each(|number| message_file::write(answers.get(number % 300).response, &mut bytes));
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn replay_and_size_miss_once_for_each_question() {
    let directory = tempfile::tempdir().unwrap();
    let (messages, list) = (directory.path().join("messages"), directory.path().join("list"));
    write_message_file(&messages);
    let lines = (0..900)
        .map(|line| format!("{}{}.test MX\n", ["host", "HOST"][line / 300 % 2], line % 300));
    std::fs::write(&list, lines.collect::<String>()).unwrap();
    for (file, synthesized) in [(&messages, 0), (&list, 900)] {
        let replay = json(loadgen("replay").arg(file));
        assert_eq!(
            (&replay["lookups"]["hits"], &replay["lookups"]["stored"]),
            (&600.into(), &300.into())
        );
        assert_eq!(replay["capture"]["synthesized"], synthesized);
        assert_eq!(json(loadgen("size --memory 4MiB").arg(file))["curve"][0]["hits"], 600);
        assert_eq!(json(loadgen("inspect").arg(file))["distinct_keys"], 300);
    }
    // At one lookup a second a question recurs after 300 s, when most of these TTLs are over.
    assert!(
        number(&json(loadgen("size --memory 4MiB --rate 1").arg(&list))["curve"][0]["hits"])
            < 400.0
    );
}

#[test]
fn size_chooses_the_least_memory_that_gives_the_most_hits() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let flags = "size --mix cloudflare --entries 60k --lookups 150k --memory 4MiB,32MiB,64MiB";
    let size = json(loadgen(flags).arg("--html").arg(page.path()));
    assert!(std::fs::read_to_string(page).unwrap().contains("Choose 32.0 MiB"));
    let [small, large] = [0, 1].map(|point| &size["curve"][point]);
    assert!(number(&small["hit_ratio"]) < number(&large["hit_ratio"]), "{size}");
    assert!(number(&small["evictions"]) > 0.0 && large["evictions"] == 0, "{size}");
}

#[test]
fn the_page_is_self_contained_and_keeps_names_as_text() {
    let directory = tempfile::tempdir().unwrap();
    let (file, page) = (directory.path().join("<script>"), directory.path().join("page.html"));
    write_message_file(&file);
    json(loadgen(&format!("run {SHORT_RUN} --file")).arg(file).arg("--html").arg(&page));
    let page = std::fs::read_to_string(page).unwrap();
    assert_eq!(page.matches("<svg").count(), page.matches(" is better)").count());
    assert!(page.contains("&lt;script&gt;"));
    assert!(["<script", "src=", "href=", "url("].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn lookups_of_one_name_that_are_in_flight_together_miss_once() {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, "example.com A\n".repeat(100)).unwrap();
    for flags in ["", "--depth 7", "--threads 3 --nodes 2", "--nodes 2 --copies 2 --deadline 9s"] {
        let replay = json(loadgen(&format!("replay - {flags}")).stdin(list.reopen().unwrap()));
        assert_eq!(replay["lookups"]["hit_ratio"], 0.99, "{flags}");
    }
}

#[test]
fn generate_writes_the_mix_and_replaces_no_file() {
    let written = loadgen("generate - --entries 50").output().unwrap().stdout;
    let answers = Answers::generate(Model::new(Mix::Resolver, 1), 50).unwrap();
    assert!(message_file::messages(&written).eq(answers.iter().map(|entry| entry.response)));
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_fails(loadgen("generate").arg(file.path()), "exists");
}

#[test]
fn a_replay_that_is_stopped_early_ends_on_a_thread_that_has_no_lookups() {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, "example.com A\n".repeat(200_000)).unwrap();
    let replay = json(loadgen("replay --threads 2 --rate 100 --duration 200ms").arg(list.path()));
    assert!((1.0..1000.0).contains(&number(&replay["lookups"]["operations"])), "{replay}");
}
