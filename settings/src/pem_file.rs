//! Files of certificates and keys.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// No variant holds any of the file's content. A PEM parser's errors do, and it may be a key.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} holds no PEM {wanted}, or a damaged one; each BEGIN and END marker needs a line of its own"
    )]
    Malformed { path: PathBuf, wanted: &'static str },
}

/// What `parse` makes of the file. `wanted` names that in an error.
pub fn read<T>(
    path: &Path,
    wanted: &'static str,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, PemError> {
    let bytes =
        fs::read(path).map_err(|cause| PemError::Unreadable { path: path.into(), cause })?;
    parse(bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes))
        .ok_or_else(|| PemError::Malformed { path: path.into(), wanted })
}
