//! Tokens and TLS.

use std::fs;
use std::path::Path;

use pith_protocol::{ErrorCode, Hello, Reply, Request, message_file};
use pith_tests::messages::numbered;
use pith_tests::raw::{Raw, encode};
use pith_tests::{Daemon, Finished, run, wait_until};
use rustix::process::Signal;

fn write(directory: &Path, name: &str, content: impl AsRef<[u8]>) -> String {
    fs::write(directory.join(name), content).unwrap();
    directory.join(name).to_str().unwrap().to_owned()
}

fn admits(server: &Daemon, token: &str) -> bool {
    let mut connection = Raw::dial(server.address());
    match connection.ask(&Request::Hello(Hello { shard: 0, token: token.as_bytes() })) {
        Reply::Welcome { .. } => true,
        Reply::Error { code: ErrorCode::Unauthorized, .. } => false,
        other => panic!("{other:?}"),
    }
}

#[test]
fn either_of_two_tokens_is_valid_until_the_file_is_read_again() {
    let directory = tempfile::tempdir().unwrap();
    let file = write(
        directory.path(),
        "tokens",
        "\u{FEFF}# rotated monthly\r\nold-secret \r\n\r\nnew-secret\r\n",
    );
    let server = Daemon::pithd(&["--token-file", &file, "--log-level", "debug"]);
    let tokens = ["old-secret", "new-secret", "", "old-secre", "old-secret2", "OLD-SECRET"];
    assert_eq!(
        tokens.map(|token| admits(&server, token)),
        [true, true, false, false, false, false]
    );
    server.pith(["ping", "--token-file", &file]).success();
    assert!(server.pith(["ping"]).stderr.contains("token is missing or wrong"));

    write(directory.path(), "tokens", "");
    server.signal(Signal::HUP);
    wait_until("the empty file is refused", || server.log().contains("keeping the old secrets"));
    assert_eq!(["old-secret", ""].map(|token| admits(&server, token)), [true, false]);
    write(directory.path(), "tokens", "new-secret");
    server.signal(Signal::HUP);
    wait_until("the old token is invalid", || !admits(&server, "old-secret"));
    assert!(admits(&server, "new-secret"));
    assert!(!server.log().contains("-secre"), "{}", server.log());
}

#[tokio::test]
async fn a_client_presents_the_token_that_its_file_has_now() {
    let directory = tempfile::tempdir().unwrap();
    let server = Daemon::pithd(&["--token-file", &write(directory.path(), "server", "new")]);
    let token_file = Some(write(directory.path(), "client", "old").into());
    let security = pith_client::Security { token_file, ..Default::default() };
    let config = pith_client::Config::new([server.address()]).secured(&security).unwrap();
    let client = pith_client::Client::connect(config).await.unwrap();
    assert!(client.ping().await[0].result.is_err());
    write(directory.path(), "client", "new");
    assert!(client.ping().await[0].result.is_ok());
}

#[test]
fn nothing_after_a_wrong_token_runs_and_a_silent_peer_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let file = write(directory.path(), "token", "secret");
    let server = Daemon::pithd(&["--token-file", &file]);
    let mut silent = Raw::dial(server.address());
    let (mut intruder, (name, message)) = (Raw::dial(server.address()), numbered(1, 600));
    let put = Request::Put {
        key: pith_protocol::Key::new(name.as_name(), 1),
        generation: pith_protocol::Generation::ANY,
        message: &message,
    };
    intruder.send(
        &[encode(&Request::Hello(Hello { shard: 0, token: b"guess" }), 1), encode(&put, 2)]
            .concat(),
    );
    assert_eq!(intruder.error(), ErrorCode::Unauthorized);
    assert!(intruder.is_closed() && silent.is_closed());
    assert_eq!(server.pith(["get", "n1.test", "--token-file", &file]).code, Some(1));
}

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
    assert!(finished.stderr.contains("the node may not use it"), "{finished:?}");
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
