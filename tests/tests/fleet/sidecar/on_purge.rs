//! The program that flushes the resolver after a purge.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use pith_tests::messages::answer;
use pith_tests::{Daemon, wait_until};
use tempfile::TempDir;

use crate::front::{addresses, metric};
use crate::tier::Tier;
use crate::upstream::Upstream;

/// Notes its arguments, and fails while they are a line of the file `failing`.
struct Hook(TempDir);

impl Hook {
    fn new() -> Self {
        let hook = Self(TempDir::new().unwrap());
        let script = r#"#!/bin/sh
cd "$(dirname "$0")"
grep -qxF -e "$*" failing && { echo "no luck" >&2; exit 1; }
printf '%s\n' "$# $*" >>runs
"#;
        let path = hook.0.path().join("hook");
        fs::write(&path, script).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        hook.fail_for("");
        hook
    }

    fn start(&self, tier: &Tier, upstream: &Upstream) -> Daemon {
        tier.proxy(upstream.address, &["--on-purge", self.0.path().join("hook").to_str().unwrap()])
    }

    fn fail_for(&self, arguments: &str) {
        fs::write(self.0.path().join("failing"), format!("{arguments}\n")).unwrap();
    }

    /// The runs that succeeded, once there are so many.
    fn wait_for(&self, count: usize) -> Vec<String> {
        let runs = || fs::read_to_string(self.0.path().join("runs")).unwrap_or_default();
        wait_until("the program has run", || runs().lines().count() >= count);
        runs().lines().map(String::from).collect()
    }
}

#[test]
fn it_gets_each_purge_once_as_arguments_that_are_never_options() {
    let (tier, upstream, hook) = (Tier::new(3), Upstream::with_ttl(300), Hook::new());
    tier.pith(&["purge", "--zone", "Before.Test"]).success();
    let _proxy = hook.start(&tier, &upstream);
    let purges = ["--name=-rf.test", "--zone=$(x).test", "--all"];
    for (done, purge) in purges.into_iter().enumerate() {
        hook.wait_for(done + 1);
        tier.pith(&["purge", purge]).success();
    }
    let want =
        ["2 zone before.test.", r"2 name \045rf.test.", r"2 zone \036\040x\041.test.", "1 all"];
    assert_eq!(hook.wait_for(4), want);
}

#[test]
fn until_it_succeeds_it_is_retried_and_nothing_that_it_covers_is_stored() {
    let (tier, upstream, hook) = (Tier::new(1), Upstream::with_ttl(300), Hook::new());
    let proxy = hook.start(&tier, &upstream);
    let failures = || metric(&proxy, "on_purge_runs_total{result=\"failed\"}");
    addresses(&proxy, "www.a.test");
    tier.wait_for_puts(1);
    hook.fail_for("zone a.test.");
    tier.pith(&["purge", "--zone", "a.test"]).success();
    wait_until("it has failed twice", || failures() >= 2);
    assert!(proxy.log().contains("no luck"));

    // The resolver still gives its old answer, which must not stay anywhere.
    for qname in ["www.a.test", "www.a.test", "www.b.test", "www.b.test"] {
        assert_eq!(addresses(&proxy, qname), ["192.0.2.1"]);
    }
    tier.wait_for_puts(2);
    assert_eq!((upstream.count(), tier.stat("entries")), (4, 1));

    tier.pith(&["purge", "--name", "c.test"]).success();
    assert_eq!(hook.wait_for(1), ["2 name c.test."]);

    upstream.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    hook.fail_for("");
    hook.wait_for(2);
    wait_until("nothing is pending", || metric(&proxy, "on_purge_pending") == 0);
    (0..2).for_each(|_| assert_eq!(addresses(&proxy, "www.a.test"), ["192.0.2.2"]));
    assert_eq!(upstream.count(), 5);
    tier.wait_for_puts(3);
}
