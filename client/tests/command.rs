//! What the `pith` command does without a server.

use std::net::TcpListener;
use std::process::Command;

#[test]
fn failures_exit_with_2_and_name_their_cause() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let cases: [(&[&str], &str); 9] = [
        (&["ping"], &closed),
        (&["get", "a.test"], &closed),
        (&["purge", "--all"], "the purge missed"),
        (&["get", "a..test"], "a..test"),
        (&["get", "a.test", "AAA"], "not a record type"),
        (&["purge"], "--zone"),
        (&["purge", "--zone", "*.a.test"], "no wildcards"),
        (&["import", "/nonexistent"], "/nonexistent"),
        (&["ping", "--token-file", "/nonexistent"], "/nonexistent"),
    ];
    for (args, cause) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_pith"))
            .env("PITH_SERVER", &closed)
            .args(args)
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{args:?}: {message}");
        assert!(message.contains(cause), "{args:?}: {message}");
    }
}
