//! The programs that can be measured.

use std::fmt;
use std::process::Command;

use clap::ValueEnum;

use crate::process;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Pith,
    Redis,
    Valkey,
    Memcached,
    Dnsdist,
    /// Knot Resolver
    #[value(alias = "kresd", alias = "knot-resolver")]
    Knot,
    Unbound,
    /// A server that does no work, and answers every lookup with one fixed reply
    Floor,
}

impl Target {
    /// The program that must be on the PATH, for a peer.
    pub fn program(self) -> Option<&'static str> {
        match self {
            Self::Redis => Some("redis-server"),
            Self::Valkey => Some("valkey-server"),
            Self::Memcached => Some("memcached"),
            Self::Dnsdist => Some("dnsdist"),
            Self::Knot => Some("kresd"),
            Self::Unbound => Some("unbound"),
            Self::Pith | Self::Floor => None,
        }
    }

    pub fn is_installed(self) -> bool {
        self.program().is_none_or(|program| process::find_program(program).is_some())
    }

    /// The version number that its program prints. Empty if it prints none.
    pub fn version(self) -> String {
        let flag = match self {
            Self::Pith => return env!("CARGO_PKG_VERSION").into(),
            Self::Redis | Self::Valkey => "--version",
            _ => "-V",
        };
        let path = self.program().and_then(process::find_program);
        let output = path.and_then(|path| Command::new(path).arg(flag).output().ok());
        let text = String::from_utf8(output.map(|o| o.stdout).unwrap_or_default());
        let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        text.unwrap_or_default().split([' ', '=', '\n']).find(is_version).unwrap_or("").into()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
