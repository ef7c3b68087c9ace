//! A listening Unix socket, and its file.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixSocket, UnixStream};

const MODE: u32 = 0o660;

/// The kernel lowers this to its own limit.
const PENDING_CONNECTIONS: u32 = i32::MAX as u32;

/// The file is removed when this is dropped, unless another has taken its place.
pub struct SocketFile {
    pub listener: UnixListener,
    pub path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Listens at `path`, for its owner and group. Only a socket that nobody listens on is replaced.
    pub async fn bind(path: &Path) -> io::Result<Self> {
        remove_if_stale(path).await?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // Nobody can connect before `listen`, so the umask's mode never lets anyone in.
        fs::set_permissions(path, Permissions::from_mode(MODE))?;
        let listener = socket.listen(PENDING_CONNECTIONS)?;
        Ok(Self { listener, path: path.to_owned(), inode: inode_of(path)? })
    }

    /// Whether the path still leads to this socket.
    pub fn has_path(&self) -> bool {
        inode_of(&self.path).is_ok_and(|inode| inode == self.inode)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.has_path() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

async fn remove_if_stale(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::new(ErrorKind::AlreadyExists, "it exists and is not a socket"));
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::new(ErrorKind::AddrInUse, "another program is listening on it")),
    }
}

fn inode_of(path: &Path) -> io::Result<u64> {
    Ok(fs::symlink_metadata(path)?.ino())
}
