//! The part of a node's purge log that one reply carries.

use std::time::Duration;

use super::{PurgeLog, PurgeRecord};
use crate::Generation;
use crate::frame::{Body, FrameError};

/// A page ends with the record that takes it past this many bytes.
const FULL_AT: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PurgePage<'a> {
    /// Where the next page starts: that of the last record here, or else the node's.
    pub through: Generation,
    /// The node's generation. If it is past `through`, more records wait.
    pub latest: Generation,
    /// The node's clock.
    pub unix_millis: u64,
    pub records: Vec<PurgeRecord<'a>>,
}

impl<'a> PurgePage<'a> {
    /// How long a node waits for a new record before it replies with none.
    pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

    pub fn of(log: &'a PurgeLog, after: Generation, unix_millis: u64) -> Self {
        let latest = log.generation();
        let (mut page, mut bytes) =
            (Self { through: latest, latest, unix_millis, records: Vec::new() }, 0);
        for (generation, record) in log.after(after) {
            page.through = generation;
            page.records.push(record.as_record());
            bytes += record.as_record().as_bytes().len();
            if bytes >= FULL_AT {
                break;
            }
        }
        page
    }

    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let (through, latest) = (Generation(body.u64()?), Generation(body.u64()?));
        let mut page = Self { through, latest, unix_millis: body.u64()?, records: Vec::new() };
        while !body.0.is_empty() {
            let len = body.u16()?;
            page.records.push(PurgeRecord::new(body.take(len.into())?)?);
        }
        Ok(page)
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let words = [self.through.0, self.latest.0, self.unix_millis];
        out.extend(words.map(u64::to_be_bytes).as_flattened());
        for record in &self.records {
            out.extend((record.as_bytes().len() as u16).to_be_bytes());
            out.extend_from_slice(record.as_bytes());
        }
    }
}
