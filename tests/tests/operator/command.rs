//! The `pith` command on a tier of named nodes.

use std::fs;
use std::process::Command;

use pith_protocol::dns::rtype;
use pith_protocol::{Key, message_file};
use pith_tests::messages::{answer, name};
use pith_tests::{Daemon, Finished, binary, run};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

/// Two nodes, and a directory with a config file that names them.
struct Tier {
    nodes: [Daemon; 2],
    directory: TempDir,
}

impl Tier {
    fn start(names: [&str; 2]) -> Self {
        let nodes = names.map(|name| Daemon::pithd(&["--node-name", name]));
        let servers = nodes.each_ref().map(Daemon::address);
        let config = format!("server = {servers:?}\ncopies = 2\ntimeout = 30");
        let tier = Self { nodes, directory: TempDir::new().unwrap() };
        tier.write("pith.toml", config);
        tier
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.directory.path().join(file), content).unwrap();
    }

    fn pith(&self, line: &str) -> Finished {
        let mut command = Command::new(binary("pith"));
        run(command.current_dir(&self.directory).arg("--config=pith.toml").args(line.split(' ')))
    }

    /// Stores a record of this type for each name.
    fn import(&self, names: &[&str], qtype: u16, data: &[u8]) {
        let mut file = Vec::new();
        for text in names {
            message_file::write(
                &answer(&Key::new(name(text).as_name(), qtype), 300, data),
                &mut file,
            );
        }
        self.write("messages", file);
        assert_eq!(self.pith("import messages --json").json()["stored"], names.len());
    }
}

#[test]
fn a_purge_takes_many_names_or_zones_and_is_logged() {
    let tier = Tier::start(["left", "right"]);
    let names = ["a.test", "b.test", "x.b.test", "c.test", "x.xn--bcher-kva.test", "x.z999.test"];
    tier.import(&names, rtype::A, &[192, 0, 2, 1]);
    assert_eq!(tier.pith("stats --json").json()["entries"], 2 * names.len());

    let removed = |line: &str| tier.pith(&format!("purge --json {line}")).json()["removed"].clone();
    assert_eq!(removed("--name a.test B.test."), 4);
    assert_eq!(removed("--zone bücher.test --zone none.test"), 2);
    let zones: String = (0..1000).map(|n| format!("z{n}.test\r\n")).collect();
    tier.write("zones", format!("c.test\n{zones}not a zone"));
    let refused = tier.pith("purge --zones-from zones");
    assert!(refused.code == Some(2) && refused.stderr.contains("line 1002"), "{refused:?}");
    tier.write("zones", zones);
    assert_eq!(removed("--zones-from zones"), 2);
    let is_kept = |name: &&str| tier.pith(&format!("get {name}")).code == Some(0);
    assert_eq!(names.into_iter().filter(is_kept).collect::<Vec<_>>(), ["x.b.test", "c.test"]);

    let log = tier.pith("purges --json").json();
    let [first, _, last] = &log["purges"].as_array().unwrap()[..] else { panic!("{log}") };
    assert_eq!(first["targets"][0], json!({"kind": "name", "name": "a.test."}));
    assert_eq!((last["targets"].as_array().unwrap().len(), &last["lacking"]), (1000, &json!([])));
    let text = tier.pith("purges").success();
    assert!(text.contains("zone z0.test., ") && text.contains("has 3 purges"), "{text}");
}

#[test]
fn a_purge_that_misses_a_node_fails_and_is_still_made() {
    let mut tier = Tier::start(["left", "right"]);
    tier.import(&["a.test"], rtype::A, &[192, 0, 2, 1]);
    tier.nodes[1].stop(Signal::KILL);
    let Finished { code, stdout, stderr } = tier.pith("purge --all");
    assert_eq!(stdout, format!("left ({}): removed 1 entry\n", tier.nodes[0].address()));
    assert!(code == Some(2) && stderr.contains(tier.nodes[1].address()), "{stderr}");
    assert!(stderr.contains("when it returns"), "{stderr}");
    assert_eq!(tier.pith("purges").code, Some(2));
}

#[test]
fn stats_name_the_nodes_and_say_why_lookups_missed() {
    let tier = Tier::start(["left", "right"]);
    assert_eq!(tier.nodes[0].pith(["get", "a.test"]).code, Some(1));
    let text = tier.pith("stats").success();
    assert!(text.contains("0 expired, 0 evicted, 1 never stored"), "{text}");
    assert!(text.contains("1 native, 0 Redis") && text.contains("right (127.0.0.1:"), "{text}");
    let stats = tier.pith("stats --json").json();
    let mut nodes = stats["nodes"].as_array().unwrap().iter();
    assert!(
        stats["misses_never_stored"] == 1 && nodes.any(|node| node["name"] == "left"),
        "{stats}"
    );
}

#[test]
fn two_nodes_with_one_name_fail_every_command() {
    let tier = Tier::start(["twin", "twin"]);
    for line in ["ping", "stats", "get a.test", "purge --all"] {
        let finished = tier.pith(line);
        assert!(
            finished.code == Some(2) && finished.stderr.contains("twin"),
            "{line}: {finished:?}"
        );
    }
}

#[test]
fn get_finds_the_name_of_an_address() {
    let tier = Tier::start(["left", "right"]);
    let v6 = format!("1.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(23));
    tier.import(&["1.2.0.192.in-addr.arpa", &v6], rtype::PTR, b"\x04host\x04test\0");
    for address in ["192.0.2.1", "2001:db8::1"] {
        assert!(tier.pith(&format!("get -x {address}")).success().contains("PTR\thost.test."));
    }
    assert_eq!(tier.pith("get -x 192.0.2.2").code, Some(1));
}
