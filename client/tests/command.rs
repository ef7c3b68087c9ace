//! What the `pith` command does without a server.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

/// The command, with a server whose port is closed.
fn pith() -> (Command, String) {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new(env!("CARGO_BIN_EXE_pith"));
    command.env("PITH_SERVER", &closed);
    (command, closed)
}

#[track_caller]
fn assert_fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{command:?}: {message}");
    assert!(message.contains(cause), "{command:?}: {message}");
}

fn output_of(args: &[&str]) -> String {
    let output = pith().0.args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_node_that_is_down_is_named() {
    for args in [&["ping"][..], &["get", "a.test"], &["purge", "--all"]] {
        let (mut command, closed) = pith();
        assert_fails(command.args(args), &closed);
    }
}

#[test]
fn bad_arguments_exit_with_2_and_name_their_cause() {
    for (args, cause) in [
        (&["get", "a..test"][..], "a..test"),
        (&["get", "a.test", "AAA"], "not a record type"),
        (&["get", "-x", "a.test"], "IP address"),
        (&["get", "-x", "192.0.2.1", "a.test"], "cannot be used with"),
        (&["purge"], "--zone"),
        (&["purge", "--zone", "example.", "com"], "needs its dot, as in com."),
        (&["purge", "--name", "a.test", "AAAA"], "needs its dot"),
        (&["purge", "--name", "192.0.2.10"], "not addresses"),
        (&["purge", "--zone", "*.a.test"], "no wildcards"),
        (&["import", "/nonexistent"], "/nonexistent"),
        (&["ping", "--token-file", "/nonexistent"], "/nonexistent"),
        (&["ping", "--token-file", "-"], "standard input"),
        (&["ping", "--timeout", "5M"], "minutes"),
        (&["ping", "--server", ""], "at least one"),
    ] {
        assert_fails(pith().0.args(args), cause);
    }
}

#[test]
fn a_variable_or_a_key_is_refused_where_its_flag_is() {
    for (variable, value, cause) in [
        ("PITH_NAMESPACE", "3", "remove it from PITH_NAMESPACE"),
        ("PITH_NAMESPACE", "", "in PITH_NAMESPACE"),
        ("PITH_NAMESPACES", "3", "did you mean PITH_NAMESPACE?"),
        ("PITH_TIMEOUT", "0", "in PITH_TIMEOUT"),
        ("PITH_SERVER", "", "at least one"),
        ("PITH_JSON", "perhaps", "true or false"),
    ] {
        assert_fails(pith().0.env(variable, value).args(["purge", "--all"]), cause);
    }
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, "namespace = 3").unwrap();
    assert_fails(
        pith().0.args(["purge", "--all", "--config"]).arg(config.path()),
        "every namespace",
    );
    assert_fails(
        pith().0.env("PITH_CONFIG", config.path()).args(["purge", "--all"]),
        "every namespace",
    );
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_a_key() {
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, "token-file = '/from/key'").unwrap();
    let mut command = pith().0;
    assert_fails(command.arg("--config").arg(config.path()).arg("ping"), "/from/key");
    assert_fails(command.env("PITH_TOKEN_FILE", "/from/variable"), "/from/variable");
    assert_fails(command.args(["--token-file", "/from/flag"]), "/from/flag");
}

#[test]
fn help_offers_only_what_its_command_takes_and_marks_lists() {
    let (get, purge) = (output_of(&["get", "--help"]), output_of(&["purge", "--help"]));
    assert!(get.contains("--namespace") && !purge.contains("--namespace"), "{purge}");
    assert!(
        purge.lines().any(|line| line.contains("--server") && line.contains("[list:")),
        "{purge}"
    );
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = output_of(&["completions", shell]);
        assert!(script.contains("snapshot") && script.contains("token-file"), "{shell}");
    }
}
