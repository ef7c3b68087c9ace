//! Opens the files that users name, where `-` stands for a standard stream.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn open(path: &Path) -> io::Result<File> {
    if is_standard_stream(path) { duplicate(io::stdin()) } else { File::open(path) }
}

/// It refuses to replace a file.
pub fn create_new(path: &Path) -> io::Result<File> {
    if is_standard_stream(path) { duplicate(io::stdout()) } else { File::create_new(path) }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
