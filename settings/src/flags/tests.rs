use std::fs;
use std::path::PathBuf;

use clap::Parser;

use super::{Parsed, one_line};
use crate::parse::{self, Socket};

#[derive(Parser, Debug)]
struct Options {
    #[arg(long, value_name = "ADDR|PATH", value_delimiter = ',', default_value = "near")]
    server: Vec<String>,
    #[arg(long, value_delimiter = ',', value_parser = parse::count)]
    allow: Vec<u64>,
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    #[arg(long, value_name = "ADDR|PATH", value_parser = parse::socket(1))]
    socket: Option<Socket>,
    #[arg(long, value_name = "BITS,BITS")]
    bits: Option<String>,
    #[arg(long, requires = "bits")]
    strict: bool,
}

/// The directory of the config file is written as `DIR`.
fn read(config: &str, flags: &[&str]) -> Result<(String, Parsed<Options>), String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pith.toml");
    fs::write(&path, config).unwrap();
    let args = [&["program", "--config", path.to_str().unwrap()], flags].concat();
    let args: Vec<_> = args.into_iter().map(Into::into).collect();
    let parsed = super::parse::<Options>(&args).map_err(|error| one_line(&error))?;
    Ok((format!("{:?}", parsed.options).replace(directory.path().to_str().unwrap(), "DIR"), parsed))
}

#[test]
fn keys_and_flags_mean_the_same() {
    for (config, flags, want) in [
        ("allow = []", &[][..], "allow: []"),
        ("allow = ''", &[], "allow: []"),
        ("allow = [1, '2k, 3']", &[], "allow: [1, 2000, 3]"),
        ("allow = 1", &["--allow", ""], "allow: []"),
        ("allow = 1", &["--allow", "2, 3,", "--allow=4"], "allow: [2, 3, 4]"),
        ("\u{FEFF}Server = 'far'\r\n", &[], r#"server: ["far"]"#),
        ("snapshot = 'state/file'", &[], r#"snapshot: Some("DIR/state/file")"#),
        ("server = ['far', 'run/s']", &[], r#"server: ["far", "DIR/run/s"]"#),
        ("snapshot = '/file'", &[], r#"snapshot: Some("/file")"#),
        ("snapshot = 'a'", &["--snapshot", "b"], r#"snapshot: Some("b")"#),
        ("socket = 'run/s'", &[], r#"Unix("DIR/run/s")"#),
        ("socket = 'localhost'", &[], "Ip(127.0.0.1:1)"),
        ("bits = [24, 56]", &["--strict"], r#"bits: Some("24,56"), strict: true"#),
        ("strict = false", &[], "strict: false"),
    ] {
        let (options, _) = read(config, flags).unwrap();
        assert!(options.contains(want), "{config} {flags:?}: {options}");
    }
}

#[test]
fn what_could_be_misread_is_refused() {
    for (config, flags, want) in [
        ("server = []", &[][..], "--server needs at least one"),
        ("", &["--server", ","], "--server needs at least one"),
        ("snapshot = ['a', 'b']", &[], "one value, not a list"),
        ("snapshot = false", &[], "must be text"),
        ("snapshot = '-'", &[], "standard input"),
        ("", &["--snapshot", "-"], "standard input"),
        ("allow = 'x'", &["--allow", "1"], "pith.toml\": invalid value 'x'"),
        ("strict = true", &[], "--bits"),
        ("strict = 'perhaps'", &[], "true or false"),
    ] {
        let error = read(config, flags).err().unwrap_or_default();
        assert!(error.contains(want), "{config} {flags:?}: {error}");
    }
}

#[test]
fn changes_are_the_settings_that_were_added_removed_or_altered() {
    let given = |config| read(config, &["--bits", "1,2"]).unwrap().1.given;
    let mut old = given("server = ['a', 'b']\nallow = 1\nsocket = '/s'\nbits = 1");
    let new = given("server = 'a, b'\nallow = 2\nsnapshot = '/file'\nbits = 2");
    // Each reading has a config file of its own.
    old.adopt(&new, "config");
    assert_eq!(old.changes(&new), ["allow", "socket", "snapshot"]);
}
