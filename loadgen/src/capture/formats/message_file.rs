//! DNS messages, each after a 2-byte length.

use pith_protocol::message_file;

use super::format::{Format, Step};
use crate::capture::pairing::{CapturedMessage, Pairing};

/// How many messages at the start of a file are searched for one that looks like DNS.
const SEARCHED: usize = 16;

pub struct MessageFile;

impl MessageFile {
    pub fn starts(bytes: &[u8]) -> bool {
        let has_one_question = |message: &[u8]| message.get(4..6) == Some(&[0, 1]);
        message_file::messages(bytes).take(SEARCHED).any(has_one_question)
    }
}

impl Format for MessageFile {
    fn step(&mut self, mut bytes: &[u8], out: &mut Pairing) -> Step {
        let Some(message) = message_file::split(&mut bytes) else { return Step::NeedsMore };
        out.push(CapturedMessage { conversation: Some(0), ..CapturedMessage::new(message) });
        Step::Took(2 + message.len())
    }
}
