//! Finds requests in the bytes of a connection. It does no I/O, and copies no array.

use crate::inline;

/// Room for a `DEL` of 14,000 of Unbound's keys.
pub const MAX_REQUEST: usize = 1 << 20;

/// As in Redis.
const MAX_INLINE: usize = 64 << 10;

const MAX_DIGITS: usize = 10;

/// One of Unbound's keys, as a bulk string.
const USUAL_ARG_LEN: usize = 71;

/// The connection cannot go on after one of these. Most have Redis's wording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArrayLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after the bulk string")]
    Unterminated,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("the request is longer than the limit of {limit} bytes")]
    TooLong { limit: usize },
}

/// How much of one request has been checked, so that no byte of it is checked twice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    bytes: usize,
    args: usize,
    expected_len: usize,
}

impl Progress {
    /// About how long the unfinished request will be, by the lengths that it has announced so far.
    pub fn expected_len(&self) -> usize {
        self.expected_len.max(self.bytes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// How many bytes of the input it takes up.
    pub len: usize,
    body: Body<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Body<'a> {
    Array(Args<'a>),
    Inline(&'a [u8]),
}

impl<'a> Request<'a> {
    /// The command's name and arguments. Those of an inline request are unquoted into `scratch`.
    pub fn args(self, scratch: &'a mut Vec<u8>) -> Result<Args<'a>, ProtocolError> {
        match self.body {
            Body::Array(args) => Ok(args),
            Body::Inline(line) => {
                let count = inline::to_bulk_strings(line, scratch).ok_or(ProtocolError::Quotes)?;
                Ok(Args { bytes: scratch, count })
            }
        }
    }

    /// The same, unless the request is inline.
    #[inline]
    pub(crate) fn array(self) -> Option<Args<'a>> {
        match self.body {
            Body::Array(args) => Some(args),
            Body::Inline(_) => None,
        }
    }
}

/// Reads the request that `input` starts with, or returns `None` if more must arrive first.
///
/// `progress` starts as the default for each request, and is passed again with the same input and
/// whatever has arrived since. A request of more than `limit` bytes is refused as soon as that shows.
#[inline]
pub fn parse_request<'a>(
    input: &'a [u8],
    progress: &mut Progress,
    limit: usize,
) -> Result<Option<Request<'a>>, ProtocolError> {
    let (limit, is_array) = match input.first() {
        None => return Ok(None),
        Some(b'*') => (limit, true),
        Some(_) => (limit.min(MAX_INLINE), false),
    };
    let allowed = &input[..input.len().min(limit)];
    let request = if is_array { array(allowed, progress, limit)? } else { line(allowed, progress) };
    match request {
        None if input.len() >= limit => Err(ProtocolError::TooLong { limit }),
        request => Ok(request),
    }
}

#[inline]
fn array<'a>(
    input: &'a [u8],
    progress: &mut Progress,
    limit: usize,
) -> Result<Option<Request<'a>>, ProtocolError> {
    let is_null = input.get(1) == Some(&b'-');
    let header = length(input, 1 + usize::from(is_null), ProtocolError::ArrayLength)?;
    let Some((count, start)) = header else { return Ok(None) };
    let count = if is_null { 0 } else { count };
    if count > limit {
        return Err(ProtocolError::TooLong { limit });
    }
    progress.bytes = progress.bytes.max(start);
    while progress.args < count {
        match input.get(progress.bytes) {
            None => return Ok(None),
            Some(b'$') => {}
            Some(&other) => return Err(ProtocolError::NotBulk(other)),
        }
        let header = length(input, progress.bytes + 1, ProtocolError::BulkLength)?;
        let Some((len, data)) = header else { return Ok(None) };
        let end = data + len + 2;
        match input.get(end - 2..end) {
            Some(b"\r\n") => (progress.bytes, progress.args) = (end, progress.args + 1),
            Some(_) => return Err(ProtocolError::Unterminated),
            None if end > limit => return Err(ProtocolError::TooLong { limit }),
            None => {
                let later_args = count - progress.args - 1;
                progress.expected_len = limit.min(end + later_args * USUAL_ARG_LEN);
                return Ok(None);
            }
        }
    }
    let args = Args { bytes: &input[start..progress.bytes], count };
    Ok(Some(Request { len: progress.bytes, body: Body::Array(args) }))
}

/// The number at `start`, and where its line ends.
// As a call, it returns its result through memory, which costs more than reading the digits.
#[inline(always)]
fn length(
    input: &[u8],
    start: usize,
    invalid: ProtocolError,
) -> Result<Option<(usize, usize)>, ProtocolError> {
    let (mut number, mut at) = (0, start);
    while let Some(digit @ b'0'..=b'9') = input.get(at) {
        if at - start == MAX_DIGITS || (at > start && number == 0) {
            return Err(invalid);
        }
        number = number * 10 + usize::from(digit - b'0');
        at += 1;
    }
    match input.get(at..).unwrap_or_default() {
        [b'\r', b'\n', ..] if at > start => Ok(Some((number, at + 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(invalid),
    }
}

/// The bulk string that `input` starts with, and what follows it. `None` if it is not all there,
/// is malformed, or is longer than a quarter of [`MAX_REQUEST`].
#[inline(always)]
pub(crate) fn split_bulk(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, start) = length(input, 1, ProtocolError::BulkLength).ok()??;
    let (word, rest) = input[start..].split_at_checked(len)?;
    (input[0] == b'$' && len <= MAX_REQUEST / 4).then_some((word, rest.strip_prefix(b"\r\n")?))
}

fn line<'a>(input: &'a [u8], progress: &mut Progress) -> Option<Request<'a>> {
    let newline = memchr::memchr(b'\n', &input[progress.bytes..]);
    progress.bytes = newline.map_or(input.len(), |at| progress.bytes + at);
    newline
        .map(|_| Request { len: progress.bytes + 1, body: Body::Inline(&input[..progress.bytes]) })
}

/// The words of a request, from bulk strings that have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Args<'a> {
    bytes: &'a [u8],
    count: usize,
}

impl Args<'_> {
    /// How far these have been read since they were `start`.
    pub fn since(&self, start: &Self) -> Progress {
        let (bytes, args) = (start.bytes.len() - self.bytes.len(), start.count - self.count);
        Progress { bytes, args, expected_len: 0 }
    }

    /// The words that are left after reading as far as [`since`](Self::since) said.
    pub fn after(self, read: Progress) -> Self {
        Self { bytes: &self.bytes[read.bytes..], count: self.count - read.args }
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.count = self.count.checked_sub(1)?;
        let (mut len, mut at) = (0, 1);
        while self.bytes[at] != b'\r' {
            len = len * 10 + usize::from(self.bytes[at] - b'0');
            at += 1;
        }
        let (word, rest) = self.bytes[at + 2..].split_at(len);
        self.bytes = &rest[2..];
        Some(word)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Args<'_> {}

#[cfg(test)]
mod tests {
    use super::ProtocolError::*;
    use super::*;

    const LIMIT: usize = 40;

    fn words(input: &str, progress: &mut Progress) -> Result<Option<String>, ProtocolError> {
        let Some(request) = parse_request(input.as_bytes(), progress, LIMIT)? else {
            return Ok(None);
        };
        let mut scratch = Vec::new();
        let words: Vec<_> = request.args(&mut scratch)?.map(String::from_utf8_lossy).collect();
        Ok(Some(format!("{} {}", request.len, words.join("|"))))
    }

    #[test]
    fn a_request_reads_the_same_whole_or_a_byte_at_a_time() {
        let too_long = Err(TooLong { limit: LIMIT });
        for (input, want) in [
            ("*2\r\n$3\r\nGET\r\n$2\r\n\r\n\r\n*1", Ok("21 GET|\r\n")),
            ("*2\r\n$0\r\n\r\n$1\r\n*\r\n", Ok("17 |*")),
            ("*0\r\n", Ok("4 ")),
            ("*-1\r\n", Ok("5 ")),
            (
                "*1\r\n$29\r\n12345678901234567890123456789\r\n",
                Ok("40 12345678901234567890123456789"),
            ),
            ("*1\r\n$30\r\n", too_long),
            ("*41\r\n", too_long),
            ("*\r\n", Err(ArrayLength)),
            ("*01\r\n", Err(ArrayLength)),
            ("*1\n", Err(ArrayLength)),
            ("*12345678901", Err(ArrayLength)),
            ("*1\r\n$-1\r\n", Err(BulkLength)),
            ("*1\r\n:1\r\n", Err(NotBulk(b':'))),
            ("*1\r\n$1\r\nab\r\n", Err(Unterminated)),
            (" get \t k\r\nping\n", Ok("10 get|k")),
            ("\r\n", Ok("2 ")),
            ("a\"b c\" \"\\x41\\n\\\"\" 'd\\'\\n' ''\n", Ok("29 ab c|A\n\"|d'\\n|")),
            ("\"a\n", Err(Quotes)),
            ("'a'b\n", Err(Quotes)),
            ("1234567890123456789012345678901234567890", too_long),
        ] {
            let want = want.map(|words| Some(words.to_owned()));
            assert_eq!(words(input, &mut Progress::default()), want, "{input:?}");
            let mut progress = Progress::default();
            let mut results = (0..=input.len()).map(|len| words(&input[..len], &mut progress));
            assert_eq!(results.find(|result| *result != Ok(None)), Some(want), "{input:?}");
        }
    }

    #[test]
    fn what_has_been_checked_is_not_read_again() {
        for (first, then) in [("*2\r\n$1\r\na\r\n$1", "*2\r\n???????$1\r\nb"), ("abc", "a\n\nd")] {
            let mut progress = Progress::default();
            assert_eq!(words(first, &mut progress), Ok(None));
            assert_eq!(words(then, &mut progress), Ok(None));
        }
    }

    #[test]
    fn an_unfinished_request_tells_how_long_it_will_be() {
        let mut progress = Progress::default();
        assert_eq!(words("*2\r\n$1\r\na\r\n$20\r\nabc", &mut progress), Ok(None));
        assert_eq!(progress.expected_len(), 38);
    }
}
