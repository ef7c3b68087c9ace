//! dnsperf's query lists: a name and a type on each line.
//!
//! Lists are typed by hand and saved from spreadsheets, so letter case, the class IN, quotes,
//! commas, semicolons, comments and any line ending are all accepted.

use domain::base::iana::Rtype;
use pith_protocol::dns::{Builder, Flags, NameBuf, Question, rtype};

use super::{Format, Pairing, Sighting, Step};

/// A file with this many bad lines before its first query is some other kind of file.
const MAX_PREAMBLE: u64 = 1000;

#[derive(Default)]
pub(super) struct QueryList {
    line: u64,
    bad_lines: u64,
    query: Vec<u8>,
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

impl QueryList {
    fn read(&mut self, line: &[u8], out: &mut Pairing) {
        self.line += 1;
        match parse(&String::from_utf8_lossy(line)) {
            Ok(None) => {}
            Ok(Some((name, qtype))) => {
                self.query.clear();
                let question = Question::new(name.as_name(), qtype);
                Builder::new(&mut self.query, 0, Flags::RD, question)
                    .finish()
                    .expect("a question fits");
                out.push(Sighting { time: None, conversation: None, message: &self.query });
            }
            Err(reason) => {
                self.bad_lines += 1;
                if !out.census.skipped.contains_key(reason) {
                    let text = line[..line.len().min(60)].escape_ascii();
                    out.census
                        .warnings
                        .push(format!("line {}, \"{text}\", is the first {reason}", self.line));
                }
                out.skip(reason);
            }
        }
    }
}

/// `None` for a line that is blank, or only a comment.
fn parse(line: &str) -> Result<Option<(NameBuf, u16)>, &'static str> {
    let line = line.trim_start();
    let text = if line.starts_with(';') { "" } else { line.split('#').next().unwrap_or_default() };
    let text = text.split(" ;").next().unwrap_or_default();
    let fields = text.split(|c: char| c.is_whitespace() || ",;|\"".contains(c));
    let fields: Vec<_> = fields.filter(|field| !field.is_empty()).take(4).collect();
    let is_class = |field: &str| field.eq_ignore_ascii_case("IN");
    let (name, qtype) = match fields[..] {
        [] => return Ok(None),
        // A lone word without a dot is more likely a title than a top-level domain.
        [name] if name.contains('.') => (name, Some(rtype::A)),
        [name, qtype] => (name, parse_type(qtype)),
        [name, class, qtype] | [name, qtype, class] if is_class(class) => (name, parse_type(qtype)),
        _ => return Err("line that is not a name and a type"),
    };
    let qtype = qtype.ok_or("line with an unknown type")?;
    let is_url = name.contains("://");
    Ok(Some((name.parse().ok().filter(|_| !is_url).ok_or("line with a bad name")?, qtype)))
}

fn parse_type(text: &str) -> Option<u16> {
    text.parse::<Rtype>().ok().map(Rtype::to_int)
}
