use std::net::TcpStream;
use std::process::{Command, Stdio};

use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, run, wait_until};
use rand::prelude::*;

use crate::{Resp, array, pithd};

/// `k` stands for a key, `v` for a value and `t` for a time. None meets a documented difference.
const SHAPES: &str = "GET k,get k,SET k v,SET k v,SET k v NX,SET k v xx EX t,SET k v PX t,\
    SET k v NX XX,SET k v EX,SETEX k t v,PSETEX k t v,MGET k k k,DEL k,UNLINK k k,EXISTS k k k,\
    EXPIRE k t,TYPE k,STRLEN k,TTL none,PTTL none,DBSIZE,SELECT 0,SELECT 1,SELECT 16,PING,PING v,\
    ECHO v,GET,GET k k,NOSUCH,NOSUCH k v,AUTH v,SCAN x,SCAN 0 COUNT 0,FLUSHDB,FLUSHALL x,HELLO 4";

#[test]
#[ignore = "needs redis-server"]
fn random_commands_get_the_same_replies_as_from_redis() {
    let (server, address) = (pithd(&["--shards", "3"]), free_address());
    let args = ["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()];
    let _redis = Daemon::spawn(Command::new("redis-server").args(args).stdout(Stdio::null()));
    wait_until("Redis listens", || TcpStream::connect(address).is_ok());
    let mut clients = [server.listener("redis"), &address.to_string()].map(Resp::connect);

    let (mut random, shapes) = (StdRng::seed_from_u64(1), Vec::from_iter(SHAPES.split(',')));
    let (upper, lower) = ("4A".repeat(32), "4a".repeat(32));
    let keys = ["a", "b", "", "c\r\n", &upper, &lower, &"J".repeat(32)];
    for _ in 0..100 {
        let mut command = || {
            let words = shapes.choose(&mut random).unwrap().split(' ').map(|word| match word {
                "k" => keys.choose(&mut random).unwrap().to_string(),
                "v" => "v".repeat(random.random_range(0..300)),
                "t" => ["900000", "-1", "01", "x"].choose(&mut random).unwrap().to_string(),
                word => word.into(),
            });
            Vec::from_iter(words).join(" ")
        };
        let commands: Vec<_> = (0..100).map(|_| command()).collect();
        let pipeline: String = commands.iter().map(|command| array(command)).collect();
        clients.iter_mut().for_each(|client| client.send(&pipeline));
        for command in commands {
            let [ours, theirs] = clients.each_mut().map(Resp::receive);
            assert_eq!(ours, theirs, "{command:?}");
        }
    }
}

#[test]
#[ignore = "needs redis-tools and python3-redis"]
fn common_clients_work() {
    let server = pithd(&[]);
    let port = server.listener("redis").rsplit_once(':').unwrap().1;
    let tool = |name: &str, args: &str| {
        run(Command::new(name).args(["-h", "127.0.0.1", "-p", port]).args(args.split(' ')))
            .success()
    };
    tool("redis-benchmark", "-t ping,set,get -n 2000 -c 4 -P 16 -q");
    assert_eq!(tool("redis-cli", "-3 --scan"), "key:__rand_int__\n");
    let script = "import redis, sys
r = redis.Redis('127.0.0.1', int(sys.argv[1]), db=2, client_name='test')
r.set('k', b'\\xff', ex=100)
print(r.mget('k', 'none'), 98 <= r.ttl('k') <= 100, r.info()['db2']['keys'])";
    let printed = run(Command::new("python3").args(["-c", script, port])).success();
    assert_eq!(printed, "[b'\\xff', None] True 1\n");
}
