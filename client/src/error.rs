//! What can go wrong with a call.

use std::net::SocketAddr;
use std::sync::Arc;

use pith_protocol::{ErrorCode, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration cannot work.
    #[error("{0}")]
    Config(Arc<str>),
    #[error("cannot resolve {server:?}: {cause}")]
    Unresolved { server: Arc<str>, cause: Arc<str> },
    #[error("cannot reach {node}: {cause}")]
    Unreachable { node: SocketAddr, cause: Arc<str> },
    #[error("{node} did not answer in time")]
    Timeout { node: SocketAddr },
    #[error("too many calls are waiting for {node}")]
    Busy { node: SocketAddr },
    /// The rules of caching do not allow the response to be stored.
    #[error("the response was not stored, because {0}")]
    Refused(#[from] Refusal),
    #[error("{node} says: {}", text.escape_debug())]
    Server { node: SocketAddr, code: ErrorCode, text: Arc<str> },
    #[error("{node} does not speak pith's protocol, or needs TLS: {cause}")]
    Protocol { node: SocketAddr, cause: Arc<str> },
}

impl Error {
    pub(crate) fn config(cause: impl ToString) -> Self {
        Self::Config(cause.to_string().into())
    }

    pub(crate) fn unreachable(node: SocketAddr, cause: impl ToString) -> Self {
        Self::Unreachable { node, cause: cause.to_string().into() }
    }

    pub(crate) fn protocol(node: SocketAddr, cause: impl ToString) -> Self {
        Self::Protocol { node, cause: cause.to_string().into() }
    }
}
