use std::collections::HashSet;

use pith_protocol::{Generation, RedisKey, Reply, Request};
use pith_tests::messages::numbered;
use pith_tests::raw::{Raw, figures};
use sha2::{Digest, Sha256};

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
fn with_unbound_s_secret_its_keys_take_no_memory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{FEFF}\"our seed\"\r\n").unwrap();
    let (name, message) = numbered(1, 600);
    let question = [name.as_name().as_bytes(), &[0, 1, 0, 1], b"our seed"].concat();
    let key: String = Sha256::digest(question).iter().map(|byte| format!("{byte:02X}")).collect();
    let times = [4_000_000_000_u64, 4_000_000_600].map(u64::to_be_bytes);
    let value = &[&message, times.as_flattened()].concat();
    let flags = ["--unbound-secret-file", file.path().to_str().unwrap()];
    let [with, without] = [&flags[..], &[]].map(|flags| {
        let (server, key) = (pithd(flags), RedisKey { database: 0, bytes: key.as_bytes() });
        let mut native = Raw::connect(server.address(), 0);
        native.ask(&Request::SetValue {
            key,
            generation: Generation::ANY,
            expires_at: None,
            value,
        });
        let reply = native.ask(&Request::GetValue { key, is_copy: false });
        assert!(matches!(reply, Reply::Value(Some(found)) if found.bytes == value), "{reply:?}");
        figures(&server)["entry_bytes"]
    });
    assert!(with + 24 <= without, "{with} bytes with the secret, and {without} without");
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
