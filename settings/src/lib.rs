//! How the pith programs read what users type and save.

#![forbid(unsafe_code)]

pub mod pem_file;
pub mod token_file;
