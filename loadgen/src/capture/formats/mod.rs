//! The file formats, and how each is told from a file's first bytes.

mod dnstap;
mod format;
mod list_line;
mod list_name;
mod message_file;
mod pcap;
mod query_list;

use std::path::Path;

use anyhow::{Context, Result, bail};

pub use format::{Format, Step};

use self::dnstap::Dnstap;
use self::message_file::MessageFile;
use self::pcap::{Pcap, Pcapng};
use self::query_list::QueryList;
use super::input::Input;
use crate::files::is_standard_stream;

const UNPACK: &str = "unpack it first, or compress it with gzip, xz, zstd or lz4";
const CONVERT: &str = "convert it with `editcap -F pcapng`";

/// Files that are not read: where their mark stands, the mark, what they are, and the way out.
const REFUSED: [(usize, &[u8], &str, &str); 9] = [
    (0, b"PK\x03\x04", "a zip archive", UNPACK),
    (0, b"7z\xBC\xAF", "a 7-Zip archive", UNPACK),
    (257, b"ustar\0", "a tar archive", UNPACK),
    (257, b"ustar  \0", "a tar archive", UNPACK),
    (4, b"1AY&SY", "compressed with bzip2", UNPACK),
    (0, b"snoop\0\0\0", "a snoop capture", CONVERT),
    (0, b"GMBU", "a Network Monitor capture", CONVERT),
    (0, b"XCP\0", "a NetXray capture", CONVERT),
    (1, b"\x65C-DNS", "C-DNS", "convert it to pcap with dns-stats' inspector"),
];

/// Opens a file, and gives the name of its format, a reader for it, and its bytes.
pub fn open(path: &Path, ports: &[u16]) -> Result<(&'static str, Box<dyn Format>, Input)> {
    let file = path.display();
    let cannot_read = || format!("cannot read {file}");
    let mut input = Input::open(path).with_context(cannot_read)?;
    let (name, format): (_, Box<dyn Format>) = match input.bytes() {
        [] => bail!("{file} {}", input.fault().unwrap_or("is empty")),
        [0x0A, 0x0D, 0x0D, 0x0A, ..] => ("pcapng", Box::new(Pcapng::new(ports))),
        bytes if Pcap::starts(bytes) => ("pcap", Box::new(Pcap::new(ports))),
        [0, 0, 0, 0, _, _, _, _, 0, 0, 0, 2, ..] => {
            let dnstap = match path.is_file() && !is_standard_stream(path) {
                true => Input::open(path).and_then(Dnstap::scanning),
                false => Dnstap::peeking(&mut input),
            };
            ("dnstap", Box::new(dnstap.with_context(cannot_read)?))
        }
        bytes => {
            let has = |at: usize, mark| bytes.get(at..at + <[u8]>::len(mark)) == Some(mark);
            if let Some((.., what, advice)) = REFUSED.iter().find(|(at, mark, ..)| has(*at, *mark))
            {
                bail!("{file} is {what}, which is not supported; {advice}");
            } else if MessageFile::starts(bytes) {
                ("message file", Box::new(MessageFile))
            } else {
                input = input.into_text().with_context(cannot_read)?;
                ("query list", Box::new(QueryList::new(input.bytes())))
            }
        }
    };
    Ok((name, format, input))
}
