//! Reads a capture through the library, or through the program.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use pith_loadgen::capture::{Capture, Census};
use pith_protocol::dns::Parser;

use crate::craft::responses;

pub struct Read {
    pub census: Census,
    pub responses: Vec<Vec<u8>>,
    pub times: Vec<Option<u64>>,
}

pub fn read_file(path: &Path) -> anyhow::Result<Read> {
    let mut capture = Capture::open(path, &[53])?;
    let (mut responses, mut times) = (Vec::new(), Vec::new());
    while let Some(exchange) = capture.next_exchange()? {
        let entry = exchange.entry(0);
        assert_eq!(Parser::new().parse(entry.response)?.question(), entry.key.question);
        times.push(exchange.time);
        responses.push(entry.response.to_vec());
    }
    Ok(Read { census: capture.census().clone(), responses, times })
}

pub fn read(bytes: &[u8]) -> anyhow::Result<Read> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    read_file(file.path())
}

#[track_caller]
pub fn assert_whole(bytes: &[u8], what: &str) -> Census {
    let Read { census, responses: got, .. } = read(bytes).unwrap();
    assert_eq!(
        (census.queries, census.responses, census.lookups, census.synthesized),
        (40, 40, 40, 0),
        "{what}"
    );
    assert!(got == responses() && census.warnings.is_empty(), "{what}: {census:?}");
    census
}

pub fn skipped(census: &Census) -> Vec<(&str, u64)> {
    census.skipped.iter().map(|(reason, &count)| (&**reason, count)).collect()
}

/// What a program prints when `input` is piped to it.
pub fn pipe(program: &str, arguments: &str, input: &[u8]) -> Vec<u8> {
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().expect(program);
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).unwrap());
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "{program} {arguments}");
    output.stdout
}

pub fn loadgen(command: &str, file: &[u8]) -> serde_json::Value {
    let json = pipe(env!("CARGO_BIN_EXE_pith-loadgen"), &format!("{command} - --json"), file);
    serde_json::from_slice(&json).unwrap()
}
