use std::collections::HashSet;

use crate::{Resp, array, pithd};

#[test]
fn the_dialect_of_unbound_up_to_1_22_works() {
    let (server, key) = (pithd(&[]), "A9".repeat(32));
    let mut client = Resp::connect(server.listener("redis"));
    for (command, reply) in [
        ("SETEX __UNBOUND_REDIS_CHECK__ 1 none".into(), "+OK"),
        (format!("SETEX {key} 86700 value"), "+OK"),
        (format!("GET {key}"), "value"),
        (format!("SETEX {key} 0 \0\0\0\0"), "+OK"),
        (format!("GET {key}"), "$-1"),
    ] {
        assert_eq!(client.ask(&command), [reply], "{command}");
    }
}

#[test]
fn large_replies_keep_their_order_across_shards_and_flushes() {
    let server = pithd(&["--shards", "4"]);
    let mut client = Resp::connect(server.listener("redis"));
    let keys: Vec<_> = (0..300).map(|number| format!("k{number}")).collect();
    let values: Vec<_> = (0..300).map(|at| keys[at].repeat(1 + at % 7 * 4000)).collect();
    for (key, value) in keys.iter().zip(&values) {
        assert_eq!(client.ask(&format!("SET {key} {value}")), ["+OK"]);
    }
    assert!(client.ask(&format!("SET k0 {}", "x".repeat(122_881)))[0].contains("limit is 122880"));
    assert!(client.ask(&format!("MGET {}", keys.join(" "))) == values);
    let pipeline =
        keys.iter().map(|key| array(&format!("GET {key}")) + &array(&format!("DEL {key}")));
    client.send(&pipeline.collect::<String>());
    for value in values {
        assert!(client.receive() == [value]);
        assert_eq!(client.receive(), [":1"]);
    }
    assert_eq!(server.stat("hits"), 600);
}

#[test]
fn a_scan_meets_every_key_while_the_index_grows() {
    let server = pithd(&[]);
    let mut client = Resp::connect(server.listener("redis"));
    let fill = |client: &mut Resp, prefix: &str| {
        client
            .send(&(0..3000).map(|at| array(&format!("SET {prefix}:{at} v"))).collect::<String>());
        (0..3000).for_each(|_| assert_eq!(client.receive(), ["+OK"]));
    };
    fill(&mut client, "kept");
    let (mut cursor, mut seen) = ("0".to_owned(), HashSet::new());
    for round in 0.. {
        let mut reply = client.ask(&format!("SCAN {cursor} MATCH kept:* COUNT 100"));
        cursor = reply.remove(0);
        seen.extend(reply);
        match round {
            _ if cursor == "0" => break,
            ..20 => fill(&mut client, &round.to_string()),
            _ => {}
        }
    }
    assert_eq!(seen.len(), 3000);
}
