//! The names of `pith purge`: as they are typed, and in a file with a zone on each line.

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, ensure};
use pith_protocol::dns::NameBuf;
use pith_settings::parse;

/// Room for a million zones.
const MAX_BYTES: u64 = 32 << 20;

/// At least one zone. One bad line fails the whole file, so that no purge is half made.
pub fn read(path: &Path) -> anyhow::Result<Vec<NameBuf>> {
    let input: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?)
    };
    let mut input = input.take(MAX_BYTES + 1);
    let text = io::read_to_string(&mut input);
    ensure!(input.limit() > 0, "{path:?} is over {} MiB; use --all", MAX_BYTES >> 20);
    let text = text.with_context(|| format!("cannot read {path:?} as UTF-8 text"))?;
    zones_in(&text).with_context(|| format!("nothing was purged: in {path:?}"))
}

fn zones_in(text: &str) -> anyhow::Result<Vec<NameBuf>> {
    let mut zones = Vec::new();
    let lines = text.trim_start_matches('\u{FEFF}').lines().flat_map(|line| line.split('\r'));
    for (line, number) in lines.zip(1..) {
        let zone = line.split('#').next().unwrap_or_default().trim();
        if !zone.is_empty() {
            zones.push(
                zone_of(zone).with_context(|| format!("line {number}, {:?}", opening_of(zone)))?,
            );
        }
    }
    ensure!(!zones.is_empty(), "there is no zone");
    Ok(zones)
}

/// A file of another kind may be one long line.
fn opening_of(line: &str) -> &str {
    &line[..line.floor_char_boundary(80)]
}

fn zone_of(text: &str) -> anyhow::Result<NameBuf> {
    let typed =
        Typed::parse(text).context("give one zone on each line, and start a heading with #")?;
    // `zone`, `name` and `domains` are all top-level domains.
    ensure!(!typed.is_bare_word, "start a heading with #, or end a top-level domain with a dot");
    Ok(typed.name)
}

/// A name or zone to purge.
#[derive(Clone)]
pub struct Typed {
    pub name: NameBuf,
    /// It has no dot at all, so it may not have been meant as a name.
    pub is_bare_word: bool,
}

impl Typed {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        ensure!(
            text.parse::<IpAddr>().is_err(),
            "a purge takes names and not addresses; `pith list` shows what each name holds"
        );
        let name = parse::zone(text)?;
        Ok(Self {
            is_bare_word: !text.ends_with('.') && name.as_name().ancestors().count() <= 2,
            name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_people_save_it() {
        let zones =
            zones_in("\u{FEFF}# Zones\r\n\r\n A.test. \r\nbücher.test # ours\rcom.").unwrap();
        assert_eq!(
            zones,
            ["a.test", "xn--bcher-kva.test", "com"].map(|name| name.parse::<NameBuf>().unwrap())
        );
    }

    #[test]
    fn a_line_that_is_not_one_zone_is_named() {
        for (text, want) in [
            ("zone\na.test", "line 1, \"zone\": start a heading with #"),
            ("a.test\nb.test,c.test", "line 2"),
            ("a.test\n\n*.b.test", "line 3"),
            ("# none\n", "no zone"),
        ] {
            let error = format!("{:#}", zones_in(text).unwrap_err());
            assert!(error.contains(want), "{error}");
        }
    }
}
