//! Redis entries and flushes across restarts.

use pith_tests::run;

use crate::files::fixture;
use crate::support::Server;

fn redis(server: &Server, command: &str) -> String {
    let url = format!("redis://{}", server.daemon.listener("redis"));
    let mut cli = std::process::Command::new("redis-cli");
    run(cli.args(["-u", &url]).args(command.split(' '))).success().trim().into()
}

#[test]
#[ignore = "needs redis-cli"]
fn entries_come_back_and_flushes_hold_after_a_kill() {
    let disk = fixture();
    let start = |shards| disk.start(&["--redis-listen", "127.0.0.1:0", "--shards", shards]);
    let server = start("2");
    redis(&server, "-n 1 set timed value ex 1000");
    server.stop();

    let server = start("3");
    assert_eq!(redis(&server, "get forever"), "kept");
    assert!((900..=1000).contains(&redis(&server, "-n 1 ttl timed").parse::<u32>().unwrap()));
    redis(&server, "-n 3 flushdb");
    server.kill();

    let server = start("1");
    assert_eq!([redis(&server, "-n 3 get later"), redis(&server, "-n 1 get timed")], ["", "value"]);
    redis(&server, "flushall");
    server.kill();

    let mut server = start("2");
    assert_eq!([server.stat("redis_entries"), server.stat("entries")], [0, 2]);
}
