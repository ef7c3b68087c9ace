//! Tokens.

use std::fs;
use std::path::Path;

use pith_protocol::{ErrorCode, Hello, Reply, Request};
use pith_tests::messages::numbered;
use pith_tests::raw::{Raw, encode};
use pith_tests::{Daemon, wait_until};
use rustix::process::Signal;

pub fn write(directory: &Path, name: &str, content: impl AsRef<[u8]>) -> String {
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
fn a_reload_never_takes_the_token_away() {
    let directory = tempfile::tempdir().unwrap();
    write(directory.path(), "token", "secret");
    let config = write(directory.path(), "config", "token-file = \"token\"");
    let server = Daemon::pithd(&["--config", &config]);
    write(directory.path(), "config", "");
    server.signal(Signal::HUP);
    wait_until("it is refused", || server.log().contains("--token-file needs a restart"));
    assert_eq!(["secret", ""].map(|token| admits(&server, token)), [true, false]);
}
