//! pith's own frames.

use anyhow::{Result, bail};
use pith_protocol::frame::{Frame, MAX_REPLY};
use pith_protocol::{Generation, GetOptions, Lookup, Reply, Request};

use super::{Dialect, Expected, Hit, Outcome, check};
use crate::traffic::Entry;

#[derive(Clone, Copy, Debug)]
pub struct Native {
    pub allow_stale: bool,
    /// False only for the floor, which sends one fixed reply.
    pub checked: bool,
}

impl Dialect for Native {
    const HAS_QUICK_CHECK: bool = true;

    #[inline(always)]
    fn get(&mut self, place: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        let options = GetOptions { allow_stale: self.allow_stale, want_lease: false };
        Request::Get { key: entry.key, options }.write(place, out);
    }

    #[inline]
    fn put(&mut self, place: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        let Entry { key, response: message } = *entry;
        Request::Put { key, generation: Generation::ANY, message }.write(place, out);
    }

    #[inline(always)]
    fn reply<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(Option<u32>, Outcome<'a>)>> {
        let Some(frame) = Frame::peek(input, MAX_REPLY)? else { return Ok(None) };
        *input = &input[frame.wire_len()..];
        // By reference: moving a reply out costs more than all the rest of this.
        let outcome = match &Reply::read(&frame) {
            Ok(Reply::Lookup(Lookup { stale: true, .. })) if !self.allow_stale => {
                bail!("wrong answer: it has expired, and no stale one was asked for")
            }
            &Ok(Reply::Lookup(Lookup { answer: Some(value), stale, .. })) => {
                Outcome::Hit(Hit { value, stale })
            }
            Ok(Reply::Lookup(_)) => Outcome::Miss,
            Ok(Reply::Done) => Outcome::Stored,
            Ok(Reply::Refused(refusal)) => Outcome::Refused(refusal.label()),
            Ok(other) => bail!("the server replied {other:?}"),
            Err(error) => bail!("the server's reply is malformed: {error}"),
        };
        Ok(Some((Some(frame.id), outcome)))
    }

    #[inline(always)]
    fn is_plainly_right(&self, expected: Expected<'_>, hit: Hit<'_>) -> bool {
        !self.checked || check::is_same(expected, hit)
    }

    fn is_right(&mut self, entry: &Entry<'_>, hit: Hit<'_>) -> bool {
        check::is_rewritten(entry, hit)
    }
}
