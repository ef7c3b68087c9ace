//! RESP2, for Redis, Valkey and pithd's Redis listener.

use anyhow::Result;

use super::{Dialect, Form, Hit, Line, Outcome, decimal};
use crate::traffic::Entry;

#[derive(Clone, Debug)]
pub struct Resp {
    form: Form,
    multi_get: bool,
    /// The arguments of the MGET that is being gathered, and their count.
    gathered: (Vec<u8>, usize),
    scratch: Vec<u8>,
}

impl Resp {
    pub fn new(form: Form, multi_get: bool) -> Self {
        Self { form, multi_get, gathered: Default::default(), scratch: Vec::new() }
    }

    /// Appends any command.
    pub fn command(words: &[&str], out: &mut Vec<u8>) {
        out.push(b'*');
        decimal(words.len(), b"\r\n", out);
        words.iter().for_each(|word| bulk(word.as_bytes(), out));
    }

    #[inline]
    fn key(form: Form, entry: &Entry<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        scratch.clear();
        form.write_key(&entry.key, scratch);
        bulk(scratch, out);
    }
}

#[inline]
fn bulk(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'$');
    decimal(bytes.len(), b"\r\n", out);
    out.extend_from_slice(bytes);
    out.extend(*b"\r\n");
}

impl Dialect for Resp {
    #[inline]
    fn get(&mut self, _: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        if self.multi_get {
            self.gathered.1 += 1;
            return Self::key(self.form, entry, &mut self.scratch, &mut self.gathered.0);
        }
        out.extend(*b"*2\r\n$3\r\nGET\r\n");
        Self::key(self.form, entry, &mut self.scratch, out);
    }

    #[inline]
    fn put(&mut self, _: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        self.end_batch(out);
        let lifetime = self.form.lifetime(entry);
        let command: &[u8] =
            if lifetime.is_some() { b"*4\r\n$5\r\nSETEX\r\n" } else { b"*3\r\n$3\r\nSET\r\n" };
        out.extend_from_slice(command);
        Self::key(self.form, entry, &mut self.scratch, out);
        if let Some(seconds) = lifetime {
            bulk(itoa::Buffer::new().format(seconds).as_bytes(), out);
        }
        bulk(self.form.value(entry, &mut self.scratch), out);
    }

    #[inline]
    fn end_batch(&mut self, out: &mut Vec<u8>) {
        let (keys, count) = &mut self.gathered;
        if *count > 0 {
            out.push(b'*');
            decimal(std::mem::take(count) + 1, b"\r\n$4\r\nMGET\r\n", out);
            out.append(keys);
        }
    }

    #[inline]
    fn reply<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(Option<u32>, Outcome<'a>)>> {
        while let Some(line) = Line::peek(input) {
            let outcome;
            (outcome, *input) = match line.text {
                // The elements of an MGET's reply look like replies to GETs.
                [b'*', ..] => {
                    *input = line.rest;
                    continue;
                }
                b"$-1" => (Outcome::Miss, line.rest),
                [b'$', digits @ ..] => match line.value(digits)? {
                    Some(found) => found,
                    None => break,
                },
                b"+OK" => (Outcome::Stored, line.rest),
                [b'-', b'O', b'O', b'M', ..] => (Outcome::Refused("out_of_memory"), line.rest),
                _ => return Err(line.unexpected()),
            };
            return Ok(Some((None, outcome)));
        }
        Ok(None)
    }

    #[inline]
    fn is_right(&mut self, entry: &Entry<'_>, hit: Hit<'_>) -> bool {
        hit.value == self.form.value(entry, &mut self.scratch)
    }
}
