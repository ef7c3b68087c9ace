//! The Redis listener, through real sockets and real programs.

mod access;
mod commands;
mod differential;
mod sidecar;
mod unbound;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pith_tests::Daemon;

fn pithd(args: &[&str]) -> Daemon {
    Daemon::pithd(&[&["--redis-listen", "127.0.0.1:0"], args].concat())
}

struct Resp(BufReader<TcpStream>);

impl Resp {
    fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Self(BufReader::new(socket))
    }

    fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// The lines of one reply, without the lengths. It is empty once the connection has closed.
    fn receive(&mut self) -> Vec<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let Some((kind, rest)) = line.trim_end().split_at_checked(1) else { return Vec::new() };
        match (kind, rest.parse::<usize>()) {
            ("*", Ok(len)) => (0..len).flat_map(|_| self.receive()).collect(),
            ("$", Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes).unwrap();
                vec![String::from_utf8(bytes[..len].to_vec()).unwrap()]
            }
            _ => vec![line.trim_end().into()],
        }
    }

    fn ask(&mut self, command: &str) -> Vec<String> {
        self.send(&array(command));
        self.receive()
    }
}

fn array(command: &str) -> String {
    let words: Vec<_> =
        command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}
