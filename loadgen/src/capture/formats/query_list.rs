//! Text with one question on each line: dnsperf's lists, rankings, tables and `uniq -c` output.

use pith_protocol::dns::{Builder, Flags, Question};

use super::format::{Format, Step};
use super::list_line::{LineParser, Listed};
use crate::capture::pairing::{CapturedMessage, Pairing};

/// A file with this many bad lines before its first query is some other kind of file.
const MAX_PREAMBLE: u64 = 1000;

pub struct QueryList {
    parser: LineParser,
    line: u64,
    bad_lines: u64,
    query: Vec<u8>,
}

impl QueryList {
    pub fn new(start: &[u8]) -> Self {
        Self { parser: LineParser::new(start), line: 0, bad_lines: 0, query: Vec::new() }
    }

    fn read(&mut self, line: &[u8], out: &mut Pairing) {
        self.line += 1;
        match self.parser.parse(line) {
            Ok(None) => {}
            Ok(Some(Listed { name, qtype, qclass, times })) => {
                self.query.clear();
                let question = Question { name: name.as_name(), qtype, qclass };
                Builder::new(&mut self.query, 0, Flags::RD, question)
                    .finish()
                    .expect("a question fits");
                out.push(CapturedMessage { times, ..CapturedMessage::new(&self.query) });
            }
            Err(reason) => {
                self.bad_lines += 1;
                if !out.census.skipped.contains_key(reason) {
                    let text = line[..line.len().min(60)].escape_ascii();
                    let warning = format!("line {}, \"{text}\", is the first {reason}", self.line);
                    out.census.warnings.push(warning);
                }
                out.skip(reason);
            }
        }
    }
}

impl Format for QueryList {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        if self.query.is_empty() && self.bad_lines > MAX_PREAMBLE {
            return Step::Damaged;
        }
        let Some(end) = bytes.iter().position(|byte| b"\r\n".contains(byte)) else {
            return Step::NeedsMore;
        };
        let ending = match bytes[end..] {
            [b'\r'] => return Step::NeedsMore,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        self.read(&bytes[..end], out);
        Step::Took(end + ending)
    }

    fn finish(&mut self, rest: &[u8], out: &mut Pairing) -> bool {
        self.read(rest, out);
        true
    }
}
