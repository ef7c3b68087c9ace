//! memcached's meta commands, which pipeline best, and its classic `get` of many keys.

use std::collections::VecDeque;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::{Dialect, Form, Hit, Line, Outcome, decimal};
use crate::traffic::Entry;

#[derive(Clone, Debug)]
pub struct Memcached {
    form: Form,
    multi_get: bool,
    /// Whether a multi-get's line has been begun and not ended.
    is_gathering: bool,
    /// A multi-get's reply leaves out the misses, so its keys' hashes are kept. `None` ends one.
    awaited: VecDeque<Option<u64>>,
    scratch: Vec<u8>,
}

impl Memcached {
    pub fn new(form: Form, multi_get: bool) -> Self {
        Self { form, multi_get, is_gathering: false, awaited: VecDeque::new(), scratch: Vec::new() }
    }

    /// Whether the next key of a multi-get is `key`. If it is not, it has missed.
    fn awaits(&self, key: &[u8]) -> bool {
        self.awaited.front() == Some(&Some(xxh3_64(key)))
    }
}

impl Dialect for Memcached {
    fn get(&mut self, _: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        if !self.multi_get {
            out.extend(*b"mg ");
            self.form.write_key(&entry.key, out);
            return out.extend(*b" v\r\n");
        }
        let is_first = !std::mem::replace(&mut self.is_gathering, true);
        out.extend_from_slice(if is_first { b"get " } else { b" " });
        let start = out.len();
        self.form.write_key(&entry.key, out);
        self.awaited.push_back(Some(xxh3_64(&out[start..])));
    }

    fn put(&mut self, _: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        self.end_batch(out);
        out.extend(*b"ms ");
        self.form.write_key(&entry.key, out);
        let value = self.form.value(entry, &mut self.scratch);
        out.push(b' ');
        decimal(value.len(), b" T", out);
        decimal(self.form.lifetime(entry).unwrap_or(0), b"\r\n", out);
        out.extend_from_slice(value);
        out.extend(*b"\r\n");
    }

    fn end_batch(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_gathering) {
            out.extend(*b"\r\n");
            self.awaited.push_back(None);
        }
    }

    fn reply<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(Option<u32>, Outcome<'a>)>> {
        while let Some(line) = Line::peek(input) {
            let mut words = line.text.split(|&byte| byte == b' ');
            let (code, first) =
                (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            let found = match code {
                b"VA" => line.value(first)?,
                b"EN" => Some((Outcome::Miss, line.rest)),
                b"HD" => Some((Outcome::Stored, line.rest)),
                b"SERVER_ERROR" if first == b"out" => {
                    Some((Outcome::Refused("out_of_memory"), line.rest))
                }
                b"VALUE" if self.awaits(first) => line.value(words.nth(1).unwrap_or_default())?,
                b"END" if self.awaited.front() == Some(&None) => {
                    self.awaited.pop_front();
                    *input = line.rest;
                    continue;
                }
                b"VALUE" | b"END" if matches!(self.awaited.front(), Some(Some(_))) => {
                    Some((Outcome::Miss, *input))
                }
                _ => return Err(line.unexpected()),
            };
            let Some((outcome, rest)) = found else { break };
            if matches!(code, b"VALUE" | b"END") {
                self.awaited.pop_front();
            }
            *input = rest;
            return Ok(Some((None, outcome)));
        }
        Ok(None)
    }

    fn is_right(&mut self, entry: &Entry<'_>, hit: Hit<'_>) -> bool {
        hit.value == self.form.value(entry, &mut self.scratch)
    }
}
