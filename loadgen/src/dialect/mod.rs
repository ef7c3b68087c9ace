//! The protocols that the driver speaks: pith's own, RESP, memcached's and DNS.

mod check;
mod dns;
mod form;
pub mod meaning;
mod memcached;
mod native;
mod resp;

use anyhow::Result;

pub use dns::Dns;
pub use form::Form;
pub use memcached::Memcached;
pub use native::Native;
pub use resp::Resp;

use crate::traffic::Entry;

/// One connection's side of a protocol. Once its buffers have grown, no method allocates.
pub trait Dialect: Clone + Sync {
    /// Whether it has an [`is_plainly_right`](Self::is_plainly_right).
    const HAS_QUICK_CHECK: bool = false;

    /// Appends a lookup. `place` counts the requests of the batch from 0.
    fn get(&mut self, place: u32, entry: &Entry<'_>, out: &mut Vec<u8>);

    fn put(&mut self, place: u32, entry: &Entry<'_>, out: &mut Vec<u8>);

    /// Appends the lookups that were held back to go as one command.
    fn end_batch(&mut self, _out: &mut Vec<u8>) {}

    /// Takes one reply off `input`, if all of it is there, with its request's place in the batch
    /// unless replies come in order.
    fn reply<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(Option<u32>, Outcome<'a>)>>;

    /// A first check, which most right answers pass and no wrong one does.
    fn is_plainly_right(&self, _expected: Expected<'_>, _hit: Hit<'_>) -> bool {
        false
    }

    /// For a hit that has not passed that check: whether it is right for a server given `entry`.
    fn is_right(&mut self, entry: &Entry<'_>, hit: Hit<'_>) -> bool;
}

/// A copy of the response that a get expects. The check may write in it.
pub struct Expected<'a> {
    pub response: &'a mut [u8],
    pub question_len: usize,
    pub dnssec_ok: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    Hit(Hit<'a>),
    Miss,
    Stored,
    /// The server declined to store an answer, for this reason.
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit<'a> {
    pub value: &'a [u8],
    pub stale: bool,
}

/// A reply that starts with a line of text, as those of RESP and memcached do.
struct Line<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Line<'a> {
    fn peek(input: &'a [u8]) -> Option<Self> {
        let end = input.iter().position(|&byte| byte == b'\n')?;
        Some(Self { text: &input[..end.saturating_sub(1)], rest: &input[end + 1..] })
    }

    /// The value of `digits` bytes that follows the line, and what follows that.
    fn value(&self, digits: &[u8]) -> Result<Option<(Outcome<'a>, &'a [u8])>> {
        let len = atoi::atoi::<u32>(digits).ok_or_else(|| self.unexpected())? as usize;
        let hit = |value: &'a [u8]| Outcome::Hit(Hit { value: &value[..len], stale: false });
        Ok(self.rest.split_at_checked(len + 2).map(|(value, rest)| (hit(value), rest)))
    }

    fn unexpected(&self) -> anyhow::Error {
        anyhow::anyhow!("the server replied \"{}\"", self.text.escape_ascii())
    }
}

/// Appends `number` in decimal, then `end`.
#[inline]
fn decimal(number: impl itoa::Integer, end: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(end);
}
