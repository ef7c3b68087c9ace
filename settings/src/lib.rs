//! How the pith programs read what users type and save.

#![forbid(unsafe_code)]

#[cfg(feature = "flags")]
pub mod flags;
pub mod parse;
pub mod tls;
pub mod token_file;
