//! Where a node is reached.

use std::fmt;
use std::net::{AddrParseError, SocketAddr};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeAddress {
    Tcp(SocketAddr),
    Unix(Arc<Path>),
}

impl From<SocketAddr> for NodeAddress {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp(address)
    }
}

impl PartialEq<SocketAddr> for NodeAddress {
    fn eq(&self, other: &SocketAddr) -> bool {
        *self == Self::Tcp(*other)
    }
}

/// A path if the text has a `/`, and otherwise an IP address with a port.
impl FromStr for NodeAddress {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('/') && !text.contains("://") {
            return Ok(Self::Unix(Path::new(text).into()));
        }
        text.parse().map(Self::Tcp)
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
