//! A bad setting stops `pithd` with one line that names the cause.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

#[track_caller]
fn assert_refused(args: &[&str], cause: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pithd"));
    let output = command
        .env("PITH_LISTEN", "127.0.0.1:0")
        .env("PITH_SHARDS", "1")
        .args(args)
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "{args:?}");
    assert!(message.starts_with("pithd: ") && message.contains(cause), "{args:?}: {message}");
    assert_eq!(message.lines().count(), 1, "{args:?}: {message}");
}

#[test]
fn bad_flags_are_refused() {
    assert_refused(&["--memry", "1GiB"], "--memory");
    assert_refused(&["--memory", "lots"], "lots");
    assert_refused(&["--memory", "32MiB", "--shards", "16"], "too small for 16 shards");
    assert_refused(&["--shards", "0"], "--shards");
    assert_refused(&["--cpus", "3-1"], "3-1");
    assert_refused(&["--cpus", "1023"], "CPU 1023");
    assert_refused(&["--allocator", "tcmalloc"], "mimalloc, jemalloc, system");
    assert_refused(&["--max-ttl", "0"], "--max-ttl");
    assert_refused(&["--listen", "7484"], "7484");
    assert_refused(&["--tls-key", "key.pem"], "--tls-cert");
    assert_refused(&["--token-file", "/nonexistent"], "/nonexistent");
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_refused(&["--listen", &address], &format!("{address}\": Address already in use"));
}

#[test]
fn a_listener_beyond_loopback_needs_a_token() {
    assert_refused(&["--listen", "0.0.0.0:0"], "--token-file");
}

#[test]
fn bad_config_and_token_files_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    let cases = [
        ("--config", "memroy = \"1GiB\"", "\"memroy\" is not a setting"),
        ("--config", "memory = \"lots\"", "lots"),
        ("--config", "\n\nmemory = 1GiB", "line 3"),
        ("--config", "max-ttl = 1\nmax_ttl = 2", "twice"),
        ("--config", "[memory]\nsize = 1", "\"memory\" must be"),
        ("--token-file", "\n", "holds 0 secrets"),
        ("--token-file", "a\nb\nc\n", "holds 3 secrets"),
        ("--token-file", "Our tokens\nsecret\n", "line 1"),
    ];
    for (flag, content, cause) in cases {
        fs::write(&path, content).unwrap();
        assert_refused(&[flag, path.to_str().unwrap()], cause);
    }
}

#[test]
fn too_little_memory_is_refused_with_the_least_that_would_do() {
    assert_refused(&["--memory", "12MiB", "--max-connections", "400"], "1 shard and 400");
    assert_refused(&["--memory", "1MiB", "--max-connections", "400"], "give at least 13MiB\n");
    let mut check = Command::new(env!("CARGO_BIN_EXE_pithd"));
    check.args(["--check", "--shards", "1", "--max-connections", "400", "--memory", "13MiB"]);
    assert!(check.output().unwrap().status.success());
}
