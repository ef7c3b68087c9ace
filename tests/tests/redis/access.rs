use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use pith_tests::{Daemon, run};

use crate::{Resp, pithd};

#[test]
fn a_peer_without_the_password_gets_little_room_and_time() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "sesame\r\n").unwrap();
    let server = pithd(&["--redis-password-file", file.path().to_str().unwrap()]);
    let [mut trusted, mut slow, mut long] =
        [(); 3].map(|()| Resp::connect(server.listener("redis")));
    assert_eq!(trusted.ask("AUTH sesame"), ["+OK"]);
    assert!(slow.ask("AUTH other")[0].starts_with("-WRONGPASS"));
    assert!(slow.ask("SET k v")[0].starts_with("-NOAUTH"));
    long.send("*1\r\n$5000\r\n");
    assert!(long.receive()[0].contains("limit of 2048 bytes"));
    assert!(long.receive().is_empty() && slow.receive().is_empty());
    assert_eq!(trusted.ask("GET k"), ["$-1"]);
    assert!(!server.log().contains("sesame"));
}

#[test]
fn http_closes_the_connection_before_its_body_runs() {
    let server = pithd(&[]);
    for head in ["POST / HTTP/1.1", "GET / HTTP/1.1\r\nhost: a"] {
        let mut browser = Resp::connect(server.listener("redis"));
        browser.send(&format!("{head}\r\n\r\nSET k v\r\n"));
        while !browser.receive().is_empty() {}
        assert_eq!(Resp::connect(server.listener("redis")).ask("DBSIZE"), [":0"]);
    }
}

#[test]
fn only_a_stale_socket_file_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let [socket, file] = ["socket", "file"].map(|name| directory.path().join(name));
    drop(UnixListener::bind(&socket).unwrap());
    fs::write(&file, "kept").unwrap();
    let _server = Daemon::pithd(&["--redis-listen", socket.to_str().unwrap()]);
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o660);
    for (path, cause) in [(&socket, "another program"), (&file, "not a socket")] {
        let refused = run(Daemon::pithd_command(&["--redis-listen"]).arg(path));
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");
    }
    UnixStream::connect(&socket).unwrap();
    assert_eq!(fs::read(file).unwrap(), b"kept");
}
