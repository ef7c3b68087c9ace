//! What the `pith` command prints, and how it exits.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{fs, thread};

use pith_protocol::dns::{Edns, Flags, Section, option, rtype};
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Key, Request, message_file};
use pith_tests::messages::{answer, name, numbered, response};
use pith_tests::{Daemon, binary, wait_until};
use rustix::process::Signal;
use tempfile::NamedTempFile;

fn file_of(messages: &[Vec<u8>], tail: &[u8]) -> NamedTempFile {
    let (file, mut bytes) = (NamedTempFile::new().unwrap(), Vec::new());
    messages.iter().for_each(|message| message_file::write(message, &mut bytes));
    fs::write(&file, [&bytes, tail].concat()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

#[test]
fn get_prints_as_dig_does_and_exits_with_1_on_a_miss() {
    let server = Daemon::pithd(&["--max-ttl", "1h"]);
    server
        .pith(["--namespace", "4", "import", path(&file_of(&[numbered(258, 9999).1], &[]))])
        .success();
    let text = server.pith(["get", "N258.test.", "a", "--namespace", "4"]).success();
    assert!(text.contains("status: NOERROR") && text.contains(";N258.test.\t\tIN\tA\n"), "{text}");
    let record: Vec<_> =
        text.split(";; ANSWER SECTION:").nth(1).unwrap().split_whitespace().take(5).collect();
    assert_eq!([record[0], record[2], record[3], record[4]], ["N258.test.", "IN", "A", "0.0.1.2"]);
    assert!((3500..=3600).contains(&record[1].parse().unwrap()), "{text}");
    for miss in [&["get", "n258.test"][..], &["get", "n258.test", "AAAA", "--namespace", "4"]] {
        assert_eq!(server.pith(miss).code, Some(1));
    }
    let stats = server.pith(["stats", "--json"]).json();
    assert_eq!(
        ["entries", "shards", "hits", "misses"].map(|name| stats[name].as_u64().unwrap()),
        [1, 2, 1, 2]
    );
}

#[test]
fn control_characters_in_an_answer_are_printed_as_text() {
    let (server, owner, mut options) = (Daemon::pithd(&[]), name(r"a\027[2J.test"), Vec::new());
    option::write(option::EXTENDED_ERROR, b"\0\x03\x1B[2J\n", &mut options);
    let wire = response(&Key::new(owner.as_name(), rtype::TXT), Flags::RESPONSE, |builder| {
        builder.record(Section::Answer, owner.as_name(), rtype::TXT, 600, b"\x05\x1B[2J\r");
        builder.record(Section::Answer, owner.as_name(), 257, 600, b"\0\x02a\x1B\x1B");
        builder.edns(&Edns::new(false, &options));
    });
    server.pith(["import", path(&file_of(&[wire], &[]))]).success();
    let text = server.pith(["get", r"a\027[2J.test", "TXT"]).success();
    assert!(text.contains(r#""\027[2J\013""#) && text.contains("EDE: 3"), "{text}");
    assert!(!text.contains(['\x1B', '\r']), "{text:?}");
}

#[test]
fn import_counts_refusals_by_reason_and_succeeds() {
    let (server, good) = (Daemon::pithd(&[]), numbered(1, 600).1);
    let mut truncated = good[..good.len() - 3].to_vec();
    truncated[2] |= 2;
    let messages = [good.clone(), numbered(2, 0).1, truncated, good[..20].to_vec(), Vec::new()];
    let report = server.pith(["import", "--json", path(&file_of(&messages, &[]))]).json();
    assert_eq!(
        report["refusals"],
        serde_json::json!({ "malformed": 2, "truncated": 1, "zero_ttl": 1 })
    );
    assert_eq!((report["stored"].as_u64(), server.stat("entries")), (Some(1), 1));
}

#[test]
fn a_cut_file_fails_after_what_it_has_is_stored() {
    let server = Daemon::pithd(&[]);
    let finished = server.pith(["import", path(&file_of(&[numbered(1, 600).1], &[0, 40, 1]))]);
    assert_eq!(finished.code, Some(2));
    assert!(
        finished.stderr.contains("after storing 1") && finished.stderr.contains("cut short"),
        "{finished:?}"
    );
    assert_eq!(server.stat("entries"), 1);
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let (mut server, owner) = (Daemon::pithd(&[]), name("a.test"));
    let file = file_of(&[answer(&Key::new(owner.as_name(), rtype::A), 600, &[1; 4])], &[]);
    let before = fs::read(&file).unwrap();
    server.stop(Signal::TERM);
    assert_eq!(server.pith(["export", path(&file)]).code, Some(2));
    assert_eq!(fs::read(&file).unwrap(), before);
}

#[test]
fn an_export_keeps_the_file_s_mode_and_names_the_file_that_it_cannot_write() {
    let (server, file) = (Daemon::pithd(&[]), file_of(&[numbered(1, 600).1], &[]));
    server.pith(["import", path(&file)]).success();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o662)).unwrap();
    server.pith(["export", path(&file)]).success();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o662);
    assert!(!server.pith(["export", "/dev/stdout"]).success().contains("exported"));
    assert!(server.pith(["export", "/dev/full"]).stderr.contains(r#"cannot write "/dev/full""#));
}

#[test]
fn a_purge_that_would_not_do_what_it_seems_to_is_refused() {
    let server = Daemon::pithd(&[]);
    server.pith(["import", path(&file_of(&[numbered(1, 600).1], &[]))]).success();
    for (args, cause) in [
        (&["--namespace", "3", "purge", "--all"][..], "every namespace"),
        (&["purge", "--all", "--namespace", "0"], "every namespace"),
        (&["purge", "--name", "n1.test,n2.test"], "not a list"),
        (&["purge", "--name", "n1.test n2.test"], "not a list"),
        (&["purge", "--name", "n1.test;n2.test"], "not a list"),
        (&["purge", "--zone", "n1.test/"], "or a URL"),
        (&["purge", "--zone", "http://n1.test/"], "or a URL"),
    ] {
        let finished = server.pith(args);
        assert!(finished.code == Some(2) && finished.stderr.contains(cause), "{finished:?}");
    }
    assert_eq!(server.pith(["purge", "--json", "--name", " N1.test \r"]).json()["removed"], 1);
}

/// An address that leads to the server, except that export requests are never answered.
fn without_exports(server: &Daemon) -> String {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, target) = (relay.local_addr().unwrap(), server.address().to_owned());
    let carry = |client: TcpStream, node: TcpStream| -> io::Result<()> {
        let (mut replies, mut back) = (node.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut replies, &mut back));
        let mut bytes = Vec::new();
        while (&client).take(1).read_to_end(&mut bytes)? > 0 {
            let Some(frame) = Frame::peek(&bytes, MAX_REQUEST).unwrap() else { continue };
            if !matches!(Request::read(&frame), Ok(Request::Export { .. })) {
                (&node).write_all(&bytes)?;
            }
            bytes.clear();
        }
        Ok(())
    };
    thread::spawn(move || {
        for client in relay.incoming().flatten() {
            let node = TcpStream::connect(&target).unwrap();
            thread::spawn(move || carry(client, node));
        }
    });
    address.to_string()
}

#[test]
fn an_export_that_is_stopped_leaves_no_file() {
    for signal in [Signal::INT, Signal::TERM] {
        let (server, directory) = (Daemon::pithd(&[]), tempfile::tempdir().unwrap());
        let files = || fs::read_dir(&directory).unwrap().count();
        let mut command = Command::new(binary("pith"));
        command.args(["--server", &without_exports(&server), "--timeout", "60s", "export", "out"]);
        command.current_dir(&directory);
        let mut export = Daemon::spawn(&mut command);
        wait_until("the export begins", || files() == 1);
        assert_eq!((export.stop(signal).code(), files()), (Some(2), 0));
        assert!(export.log().contains("interrupted"), "{}", export.log());
    }
}
