//! Builds the programs that the tests run.
//!
//! Cargo builds a program only for the tests of its own package. Without this, `cargo test -p
//! pith-tests` would run whatever an earlier build had left.
//!
//! With `PITH_RELEASE_BUILD` naming a directory, the tests run the programs that are in it.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

const RELEASE_BUILD: &str = "PITH_RELEASE_BUILD";

/// A debug build maps up to this much more code than the release build that `--memory` is sized for.
const DEBUG_CODE: u64 = 8 << 20;

static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The path of one of the workspace's programs, built from today's source in the test's profile.
pub fn binary(name: &str) -> PathBuf {
    if let Some(directory) = env::var_os(RELEASE_BUILD) {
        return Path::new(&directory).join(name);
    }
    let test = env::current_exe().unwrap();
    let directory = test.ancestors().nth(2).unwrap();
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(name) {
        build(name, directory);
        built.insert(name.into());
    }
    directory.join(name)
}

/// The most resident memory that a `pithd` with this `--memory` may reach: 1.05 times as much.
pub fn resident_limit(memory: u64) -> u64 {
    let is_debug = cfg!(debug_assertions) && env::var_os(RELEASE_BUILD).is_none();
    memory + memory / 20 + if is_debug { DEBUG_CODE } else { 0 }
}

/// `directory` is the profile's, such as `target/debug`.
fn build(name: &str, directory: &Path) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // With an example among the targets, cargo chooses the same features as for `cargo test
    // --workspace`, so after that command there is nothing to build.
    cargo.args(["build", "--quiet", "--workspace", "--example", "embed"]);
    cargo.args(name.strip_prefix("examples/").map_or(["--bin", name], |name| ["--example", name]));
    cargo.arg("--target-dir").arg(directory.parent().unwrap());
    if let Some(profile) = directory.file_name().filter(|&profile| profile != "debug") {
        cargo.arg("--profile").arg(profile);
    }
    // Cargo set these for the test, and some build scripts run again when they change.
    let describes_the_test = |variable: &String| {
        variable.starts_with("CARGO_PKG_") || variable.starts_with("CARGO_MANIFEST_")
    };
    let variables = env::vars_os().filter_map(|(variable, _)| variable.into_string().ok());
    variables.filter(describes_the_test).for_each(|variable| _ = cargo.env_remove(variable));
    crate::run(&mut cargo).success();
}
