//! Who may connect: secrets, and TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::{bail, ensure};
use pith_settings::tls::Identity;
use pith_settings::token_file;
use subtle::{Choice, ConstantTimeEq};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

/// How long a peer has to prove itself.
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);

/// The tokens or passwords of one listener. Without a file, every peer is let in.
pub struct Secrets {
    path: Option<PathBuf>,
    valid: RwLock<Vec<String>>,
}

impl Secrets {
    pub fn read(path: Option<&Path>) -> anyhow::Result<Arc<Self>> {
        let valid = RwLock::new(path.map(token_file::read).transpose()?.unwrap_or_default());
        Ok(Arc::new(Self { path: path.map(Path::to_owned), valid }))
    }

    pub fn are_required(&self) -> bool {
        self.path.is_some()
    }

    pub fn accept(&self, presented: &[u8]) -> bool {
        let valid = self.valid.read().expect("nothing panics under this lock");
        let matches = valid
            .iter()
            .fold(Choice::from(0), |found, secret| found | secret.as_bytes().ct_eq(presented));
        !self.are_required() || matches.into()
    }

    /// Refuses an open listener that other machines can reach. `flag` is the one that names the file.
    pub fn guard(
        &self,
        address: SocketAddr,
        flag: &str,
        trusted_network: bool,
    ) -> anyhow::Result<()> {
        ensure!(
            self.are_required() || trusted_network || address.ip().to_canonical().is_loopback(),
            "{address} is not a loopback address, and whoever can write to the cache can redirect its users; give {flag}, or --trusted-network"
        );
        Ok(())
    }

    /// Reads the file again. If that fails, the old secrets stay valid.
    pub fn reload(&self) {
        let Some(path) = &self.path else { return };
        match token_file::read(path) {
            Ok(secrets) => {
                info!(path = path.to_str(), count = secrets.len(), "read the secrets again");
                *self.valid.write().expect("nothing panics under this lock") = secrets;
            }
            Err(error) => warn!(%error, "keeping the old secrets"),
        }
    }
}

pub fn tls_acceptor(
    cert: Option<&Path>,
    key: Option<&Path>,
) -> anyhow::Result<Option<TlsAcceptor>> {
    let (cert, key) = match (cert, key) {
        (Some(cert), Some(key)) => (cert, key),
        (None, None) => return Ok(None),
        _ => bail!("--tls-cert and --tls-key go together"),
    };
    Ok(Some(Identity::read(cert, key)?.config.into()))
}
