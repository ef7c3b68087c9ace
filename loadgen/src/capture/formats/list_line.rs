//! Finds the question in one line of a list.
//!
//! A line is read by the first of these that fits: the columns that a header named; dnsperf's name
//! and type, where the name may hold any character; or loose fields, as people and rankings write.

use pith_protocol::dns::{CLASS_IN, NameBuf, rtype};

use super::list_name::{any_type, class, dnsperf_name, named_type, typed_name};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// The last word of a column's heading.
const NAME_HEADINGS: [&str; 11] = [
    "name", "domain", "qname", "host", "hostname", "fqdn", "query", "origin", "site", "website",
    "url",
];
const TYPE_HEADINGS: [&str; 4] = ["type", "qtype", "rtype", "rrtype"];
/// A line is not split into more fields than this, however long it is.
const MAX_FIELDS: usize = 256;
const FIRST_LINES: usize = 16;

const BAD_NAME: &str = "line with a bad name";
const BAD_TYPE: &str = "line with an unknown type";
const BAD_COUNT: &str = "line whose count is not from 1 to 4,294,967,295";
const NO_QUESTION: &str = "line that is not a name and a type";

/// `None` for a line that asks nothing, such as a comment or a header.
type Parsed = Result<Option<Listed>, &'static str>;

pub struct Listed {
    pub name: NameBuf,
    pub qtype: u16,
    pub qclass: u16,
    pub times: u64,
}

pub struct LineParser {
    /// Whether most lines start with a number, which is then no part of a name.
    is_numbered: bool,
    /// Whether a number and a space before a name are its rank. Otherwise they are its count.
    is_ranking: bool,
    /// Whether a question has been found. Until then a line may be a title or a header.
    has_begun: bool,
    columns: Option<Columns>,
}

/// What a header said.
struct Columns {
    header: String,
    separator: char,
    name: usize,
    qtype: Option<usize>,
    count: Option<usize>,
}

impl LineParser {
    /// Judges from the first lines what a number at the start of a line is.
    pub fn new(start: &[u8]) -> Self {
        let lines = start.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
        let lines: Vec<_> = lines.take(FIRST_LINES).collect();
        let numbered = lines.iter().filter(|line| split_number(line.trim_ascii()).is_some());
        let is_numbered = numbered.count() > (lines.len() / 2).max(1);
        let numbers = lines.iter().filter_map(|line| count(split_number(line)?.0).ok());
        let numbers: Vec<_> = numbers.collect();
        let is_ranking = numbers.len() > 1 && numbers.is_sorted_by(|a, b| a + 1 == *b);
        Self { is_numbered, is_ranking, has_begun: false, columns: None }
    }

    pub fn parse(&mut self, line: &[u8]) -> Parsed {
        let listed = match line.trim_ascii() {
            [] | [b'#', ..] => None,
            // In a table, the first cell may be empty.
            [b';', ..] if self.columns.as_ref().is_none_or(|columns| columns.name == 0) => None,
            _ => self.parse_question(line)?,
        };
        // The last row of a spreadsheet would double every count.
        let is_total = |listed: &Listed| listed.name.as_name().is_spelled_by(b"\x05total\0");
        if listed.as_ref().is_some_and(is_total) && line.iter().any(u8::is_ascii_digit) {
            return Err("line that looks like a total");
        }
        self.has_begun |= listed.is_some();
        Ok(listed)
    }

    fn parse_question(&mut self, line: &[u8]) -> Parsed {
        let text = String::from_utf8_lossy(line);
        if !self.has_begun
            && let Some(columns) = Columns::of(&text)
        {
            self.columns = Some(columns);
            return Ok(None);
        }
        if let Some(parsed) = self.columns.as_ref().and_then(|columns| columns.read(&text)) {
            return parsed;
        }
        let (line, is_indented) = (line.trim_ascii(), line.starts_with(b" "));
        let Some((number, separator, rest)) = split_number(line) else {
            return self.plain_line(line, false);
        };
        // To dnsperf, `1 A` and `1,a.test A` ask for names that start with 1.
        if !self.is_numbered
            && !is_indented
            && let Some(listed) = dnsperf_line(line)
        {
            return Ok(Some(listed));
        }
        if separator != b' ' {
            return self.loose_line(&text, false);
        }
        // `uniq -c` indents its counts.
        let times = if is_indented || !self.is_ranking { count(number)? } else { 1 };
        let listed = self.plain_line(rest, is_indented || self.has_begun)?;
        Ok(Some(Listed { times, ..listed.ok_or(NO_QUESTION)? }))
    }

    fn plain_line(&self, line: &[u8], may_lack_dots: bool) -> Parsed {
        match dnsperf_line(line) {
            None => self.loose_line(&String::from_utf8_lossy(line), may_lack_dots),
            listed => Ok(listed),
        }
    }

    /// Any ranks, then a name, then a class and a type in either order if there are any.
    fn loose_line(&self, text: &str, may_lack_dots: bool) -> Parsed {
        let text = text.split('#').next().unwrap_or_default();
        let text =
            [" ;", "\t;"].iter().fold(text, |text, mark| text.split(mark).next().unwrap_or(text));
        let mut is_escaped = false;
        let fields = text.split(|c: char| {
            let is_plain = !std::mem::replace(&mut is_escaped, false);
            is_escaped = is_plain && c == '\\';
            is_plain && (c.is_whitespace() || SEPARATORS.contains(&c) || "\"'".contains(c))
        });
        let fields: Vec<_> = fields.filter(|field| !field.is_empty()).take(MAX_FIELDS).collect();
        let is_rank =
            |field: &&&str| is_number(field.strip_suffix('.').unwrap_or(field).as_bytes());
        let ranks = fields.iter().take_while(is_rank).count();
        let (name, qtype, qclass) = match fields[ranks..] {
            [] if ranks == 0 => return Ok(None),
            // A table of several rankings has other figures after the name.
            [name, ..] if ranks > 1 => (name, None, CLASS_IN),
            [name] => (name, None, CLASS_IN),
            [name, qtype] => (name, Some(qtype), CLASS_IN),
            [name, one, other] => match (class(one.as_bytes()), class(other.as_bytes())) {
                (Some(qclass), _) => (name, Some(other), qclass),
                (_, Some(qclass)) => (name, Some(one), qclass),
                _ => return Err(NO_QUESTION),
            },
            _ => return Err(NO_QUESTION),
        };
        // A word without a dot is more likely a title, as in "Top 100", than a top-level domain.
        let is_name = name.contains('.')
            || match qtype {
                None => may_lack_dots || ranks == 1,
                Some(qtype) => self.has_begun || !is_number(qtype.as_bytes()),
            };
        if !is_name {
            return Err(NO_QUESTION);
        }
        Ok(Some(Listed { qclass, ..listed(name, qtype)? }))
    }
}

/// A name and a type, separated by blanks. dnsperf ignores what follows them.
fn dnsperf_line(line: &[u8]) -> Option<Listed> {
    let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    let (name, qtype, third) = (fields.next()?, named_type(fields.next()?)?, fields.next());
    // These are more likely a row of a table, as in `a.test, A`, a sentence, or `2. mx`.
    let is_row = SEPARATORS.contains(&char::from(*name.last()?))
        || matches!(name, [b'"', .., b'"'] | [b'\'', .., b'\'']);
    let is_sentence = third.is_some() && !name.contains(&b'.');
    let is_rank = name.strip_suffix(b".").is_some_and(is_number);
    if is_row || is_sentence || is_rank {
        return None;
    }
    let qclass = third.and_then(class).unwrap_or(CLASS_IN);
    Some(Listed { name: dnsperf_name(name)?, qtype, qclass, times: 1 })
}

impl Columns {
    /// `None` unless `line` is a header with a column of names.
    fn of(line: &str) -> Option<Self> {
        let separator = SEPARATORS.into_iter().find(|&c| line.contains(c)).unwrap_or(' ');
        let headings: Vec<_> =
            cells(line.trim_matches(' '), separator).map(str::to_lowercase).collect();
        let column = |words: &[&str]| {
            let has_word = |word: &str| words.contains(&word);
            headings
                .iter()
                .position(|cell| cell.rsplit([' ', '_', '-']).next().is_some_and(has_word))
        };
        let is_data = |cell: &String| cell.contains('.') || any_type(cell).is_some();
        let name = column(&NAME_HEADINGS).filter(|_| !headings.iter().any(is_data))?;
        let (qtype, count) = (column(&TYPE_HEADINGS), column(&["count"]));
        Some(Self { header: line.into(), separator, name, qtype, count })
    }

    /// `None` if `line` is not a row of this table. Spaces do not make a table: they also align.
    fn read(&self, line: &str) -> Option<Parsed> {
        if line == self.header {
            return Some(Ok(None));
        }
        let is_row = self.separator != ' ' && line.contains(self.separator);
        is_row.then(|| {
            let cell = |at| cells(line, self.separator).nth(at).filter(|cell| !cell.is_empty());
            if cells(line, self.separator).all(str::is_empty) {
                return Ok(None);
            }
            let listed = listed(cell(self.name).ok_or(NO_QUESTION)?, self.qtype.and_then(cell))?;
            let times =
                self.count.map_or(Ok(1), |at| count(cell(at).unwrap_or_default().as_bytes()))?;
            Ok(Some(Listed { times, ..listed }))
        })
    }
}

/// The cells of a row, without their quotes.
fn cells(row: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let cells = row.split(move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    });
    cells.map(|cell| cell.trim().trim_matches(['"', '\'']).trim()).take(MAX_FIELDS)
}

fn listed(name: &str, qtype: Option<&str>) -> Result<Listed, &'static str> {
    let qtype = qtype.map_or(Some(rtype::A), any_type).ok_or(BAD_TYPE)?;
    Ok(Listed { name: typed_name(name).ok_or(BAD_NAME)?, qtype, qclass: CLASS_IN, times: 1 })
}

/// The number that `line` starts with, the space or separator after it, and the rest.
fn split_number(line: &[u8]) -> Option<(&[u8], u8, &[u8])> {
    let (number, rest) = line.split_at(line.iter().position(|byte| !byte.is_ascii_digit())?);
    let (&separator, rest) = rest.split_first()?;
    let is_separated = separator == b' ' || SEPARATORS.contains(&separator.into());
    (is_separated && !number.is_empty()).then_some((number, separator, rest))
}

fn is_number(field: &[u8]) -> bool {
    !field.is_empty() && field.iter().all(u8::is_ascii_digit)
}

fn count(digits: &[u8]) -> Result<u64, &'static str> {
    let count = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<u32>().ok());
    count.filter(|&count| count > 0).map(u64::from).ok_or(BAD_COUNT)
}
