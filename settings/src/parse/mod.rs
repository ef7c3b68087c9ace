//! One parser for each kind of value, so that a text means the same to every program.
//!
//! Each ignores space around its value, refuses a text that has two readings, and can be a clap
//! `value_parser`.

mod address;
mod duration;
mod invalid;
mod name;
mod network;
mod number;

use std::path::PathBuf;

pub use address::{Address, Socket, host, listen, peer, socket};
pub use duration::{duration, duration_in, timeout, whole_seconds};
pub use invalid::Invalid;
use invalid::invalid;
pub use name::{name, node_name, zone};
pub use network::{client_network, network};
pub use number::{count, count_in, number, number_in, size};

/// The items of a list that has commas between them. An empty text has none.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The path of a file that is opened more than once, and so cannot be a standard stream.
pub fn lasting_file(path: PathBuf) -> Result<PathBuf, Invalid> {
    if path.as_os_str() == "-" {
        return Err(invalid(
            "- means standard input or output, but this file is opened more than once; give its path",
        ));
    }
    Ok(path)
}
