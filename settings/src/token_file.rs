//! Token files: one secret, or two while one replaces the other, each on a line of its own.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub const MAX_TOKEN: usize = 512;

/// No variant holds any of the file's content.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} holds {count} secrets but must hold one or two, each on its own line; lines that start with # are comments"
    )]
    Count { path: PathBuf, count: usize },
    #[error(
        "line {line} of {path:?} is not a secret: it must be at most {MAX_TOKEN} bytes, with no spaces; start a comment with #"
    )]
    BadLine { path: PathBuf, line: usize },
}

/// The file's secrets. A client presents the first, and a server accepts either.
pub fn read(path: &Path) -> Result<Vec<String>, TokenError> {
    let text = fs::read_to_string(path)
        .map_err(|cause| TokenError::Unreadable { path: path.into(), cause })?;
    let lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim).zip(1..);
    let mut tokens = Vec::new();
    for (token, line) in lines.filter(|(text, _)| !text.is_empty() && !text.starts_with('#')) {
        if token.len() > MAX_TOKEN || token.contains(|c: char| c.is_whitespace() || c.is_control())
        {
            return Err(TokenError::BadLine { path: path.into(), line });
        }
        tokens.push(token.to_owned());
    }
    match tokens.len() {
        1 | 2 => Ok(tokens),
        count => Err(TokenError::Count { path: path.into(), count }),
    }
}
