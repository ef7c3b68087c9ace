//! The tokens or passwords that let a peer use a listener.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use pith_settings::parse::Socket;
use pith_settings::token_file;
use subtle::{Choice, ConstantTimeEq};

/// How long a peer has to prove itself.
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);

/// What one listener's file held when it was read. Without a file, every peer is let in.
#[derive(Default, PartialEq, Eq)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self(path.map(token_file::read).transpose()?.unwrap_or_default()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn are_required(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn accept(&self, presented: &[u8]) -> bool {
        let matches = self.0.iter().map(|secret| secret.as_bytes().ct_eq(presented));
        !self.are_required() || matches.fold(Choice::from(0), |any, this| any | this).into()
    }

    /// Refuses an open listener that other machines can reach. `flag` is the one that names the file.
    pub fn guard(&self, listener: Option<&Socket>, flag: &str) -> anyhow::Result<()> {
        let Some(Socket::Ip(address)) = listener else { return Ok(()) };
        ensure!(
            self.are_required() || address.ip().to_canonical().is_loopback(),
            "{address} is not a loopback address, and whoever can write to the cache can redirect its users; give {flag}, or --trusted-network"
        );
        Ok(())
    }
}
