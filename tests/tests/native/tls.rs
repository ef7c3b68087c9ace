//! TLS on both listeners, and the renewal of a certificate.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use pith_protocol::{ErrorCode, Hello, Request, message_file};
use pith_tests::messages::numbered;
use pith_tests::raw::{Raw, encode, http_get};
use pith_tests::{Daemon, Finished, run, wait_until};
use rustix::process::Signal;
use tokio_rustls::rustls::{ClientConnection, StreamOwned};

use crate::access::write;

#[test]
fn tls_carries_the_protocol_only_for_a_client_that_trusts_the_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, other) = (certify(), certify());
    let cert = write(directory.path(), "cert.pem", ours.cert.pem());
    let key = write(directory.path(), "key.pem", ours.signing_key.serialize_pem());
    let wrong = write(directory.path(), "other.pem", other.cert.pem());
    let server = Daemon::pithd(&["--tls-cert", &cert, "--tls-key", &key]);

    let mut messages = Vec::new();
    (0..20_000).for_each(|number| message_file::write(&numbered(number, 600).1, &mut messages));
    let file = write(directory.path(), "messages", &messages);
    assert_eq!(
        server.pith(["import", &file, "--json", "--tls-ca", &cert]).json()["stored"],
        20_000
    );
    assert_eq!(
        server.pith(["export", &file, "--json", "--tls-ca", &cert]).json()["exported"],
        20_000
    );

    let failures: [(&[&str], &str); 3] = [
        (&["ping"], "needs TLS"),
        (&["ping", "--tls-ca", &wrong], "certificate"),
        (&["ping", "--tls-ca", &cert, "--tls-name", "other.test"], "other.test"),
    ];
    for (args, cause) in failures {
        let finished = server.pith(args);
        assert!(finished.code == Some(2) && finished.stderr.contains(cause), "{finished:?}");
    }
    let finished = Daemon::pithd(&[]).pith(["ping", "--tls-ca", &cert]);
    assert!(finished.stderr.contains("does not speak TLS"), "{finished:?}");
}

#[test]
fn a_pem_file_may_start_with_a_byte_order_mark_and_a_damaged_one_is_never_quoted() {
    let directory = tempfile::tempdir().unwrap();
    let ours = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (key_text, saved) = (ours.signing_key.serialize_pem(), |pem: &str| {
        format!("\u{FEFF}{}", pem.replace('\n', "\r\n"))
    });
    let cert = write(directory.path(), "cert.pem", saved(&ours.cert.pem()));
    let key = write(directory.path(), "key.pem", saved(&key_text));
    let server = Daemon::pithd(&["--tls-cert", &cert, "--tls-key", &key]);
    server.pith(["ping", "--tls-ca", &cert]).success();

    for newline in [" ", "\\n"] {
        let flat = write(directory.path(), "flat.pem", key_text.replace('\n', newline));
        for Finished { code, stderr, .. } in [
            run(&mut Daemon::pithd_command(&["--tls-cert", &cert, "--tls-key", &flat])),
            run(&mut Daemon::pithd_command(&["--tls-cert", &flat, "--tls-key", &key])),
            server.pith(["ping", "--tls-ca", &flat]),
        ] {
            assert!(code > Some(0) && stderr.trim_end().ends_with("a line of its own"), "{stderr}");
        }
    }
}

/// The paths of a new self-signed certificate that expires as this year begins, and of its key.
fn certify(directory: &Path, name: &str, year: i32) -> [String; 2] {
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    [
        write(directory, &format!("{name}.pem"), params.self_signed(&key).unwrap().pem()),
        write(directory, &format!("{name}.key"), key.serialize_pem()),
    ]
}

fn start_with_tls(cert: &str, key: &str, args: &[&str]) -> Daemon {
    Daemon::start(Daemon::pithd_command(args).args(["--tls-cert", cert, "--tls-key", key]))
}

#[test]
fn sighup_loads_a_renewed_certificate_unless_any_file_is_bad() {
    let directory = tempfile::tempdir().unwrap();
    let ([cert, key], [new_cert, new_key]) =
        (certify(directory.path(), "live", 2100), certify(directory.path(), "new", 2101));
    let old_cert = write(directory.path(), "old.pem", fs::read(&cert).unwrap());
    let config = write(directory.path(), "config", "max-connections = 50");
    let server =
        start_with_tls(&cert, &key, &["--config", &config, "--metrics-listen", "127.0.0.1:0"]);
    let is_trusted =
        || [&old_cert, &new_cert].map(|ca| server.pith(["ping", "--tls-ca", ca]).code == Some(0));
    let expiry = || {
        let (_, text) = http_get(server.listener("metrics"), "/metrics");
        let name = "pith_certificate_expiry_timestamp_seconds ";
        text.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse::<u64>().unwrap()
    };

    fs::copy(&new_cert, &cert).unwrap();
    server.signal(Signal::HUP);
    wait_until("the mismatched key is refused", || server.log().contains("does not match"));
    assert_eq!((is_trusted(), expiry()), ([true, false], 4_102_444_800));

    fs::copy(&new_key, &key).unwrap();
    write(directory.path(), "config", "max-connections = 60");
    server.signal(Signal::HUP);
    wait_until("the reload ends", || server.log().contains("need a restart"));
    assert_eq!((is_trusted(), expiry()), ([false, true], 4_133_980_800));
    assert!(
        server.log().contains("expires=2101-01-01") && server.log().contains("max-connections")
    );
}

#[test]
fn a_full_node_under_tls_logs_it_and_lets_an_operator_in() {
    let directory = tempfile::tempdir().unwrap();
    let [cert, key] = certify(directory.path(), "live", 2100);
    let server =
        start_with_tls(&cert, &key, &["--max-connections", "1", "--redis-listen", "127.0.0.1:0"]);
    let mut idle = Raw::dial(server.listener("redis"));
    idle.send(b"PING\r\n");
    idle.socket.read_exact(&mut [0; 7]).unwrap();
    let greet = |shard| {
        let hello = encode(&Request::Hello(Hello { shard, token: b"" }), 1);
        let reply = exchange_under_tls(server.address(), &cert, &hello, 10);
        (reply[4], reply[9])
    };
    assert_eq!(greet(0), (0xFF, ErrorCode::Overloaded as u8));
    assert_eq!(greet(Hello::OPERATOR_SHARD).0, 0x81, "a Welcome");
    assert!(server.log().contains("--max-connections"), "{}", server.log());
}

#[test]
fn the_redis_listener_can_use_tls() {
    let directory = tempfile::tempdir().unwrap();
    let [cert, key] = certify(directory.path(), "live", 2100);
    let server = start_with_tls(&cert, &key, &["--redis-tls", "--redis-listen", "127.0.0.1:0"]);
    let value = "v".repeat(100_000);
    let requests = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\n{value}\r\nGET k\r\n");
    let wanted = format!("+OK\r\n$100000\r\n{value}\r\n");
    let address = server.listener("redis");
    assert!(
        exchange_under_tls(address, &cert, requests.as_bytes(), wanted.len()) == wanted.as_bytes()
    );

    let (mut plain, mut reply) = (Raw::dial(address), Vec::new());
    plain.send(b"PING\r\n");
    let _ = plain.socket.read_to_end(&mut reply);
    assert!(!reply.starts_with(b"+PONG"));
}

/// Sends bytes, and returns the first `len` that come back.
fn exchange_under_tls(address: &str, trusted: &str, request: &[u8], len: usize) -> Vec<u8> {
    let config = pith_settings::tls::client_config(trusted.as_ref()).unwrap();
    let session = ClientConnection::new(config, "127.0.0.1".try_into().unwrap()).unwrap();
    let (mut stream, mut reply) =
        (StreamOwned::new(session, Raw::dial(address).socket), vec![0; len]);
    stream.write_all(request).unwrap();
    stream.read_exact(&mut reply).unwrap();
    reply
}
