//! What can go wrong with a call.

use std::sync::Arc;

use pith_protocol::{ErrorCode, Refusal};

use crate::address::NodeAddress;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration cannot work.
    #[error("{0}")]
    Config(Arc<str>),
    #[error("cannot resolve {server:?}: {cause}")]
    Unresolved { server: Arc<str>, cause: Arc<str> },
    #[error("cannot reach {node}: {cause}")]
    Unreachable { node: NodeAddress, cause: Arc<str> },
    #[error("{node} did not answer in time")]
    Timeout { node: NodeAddress },
    #[error("too many calls are waiting for {node}")]
    Busy { node: NodeAddress },
    /// The rules of caching do not allow the response to be stored.
    #[error("the response was not stored, because {0}")]
    Refused(#[from] Refusal),
    #[error("{node} says: {}", text.escape_debug())]
    Server { node: NodeAddress, code: ErrorCode, text: Arc<str> },
    #[error("{node} does not speak pith's protocol, or needs TLS (--tls-ca): {cause}")]
    Protocol { node: NodeAddress, cause: Arc<str> },
    #[error("{first} and {second} are both named {name:?}; give each node its own --node-name")]
    DuplicateName { name: Arc<str>, first: NodeAddress, second: NodeAddress },
}

impl Error {
    pub(crate) fn config(cause: impl ToString) -> Self {
        Self::Config(cause.to_string().into())
    }

    pub(crate) fn unreachable(node: &NodeAddress, cause: impl ToString) -> Self {
        Self::Unreachable { node: node.clone(), cause: cause.to_string().into() }
    }

    pub(crate) fn timeout(node: &NodeAddress) -> Self {
        Self::Timeout { node: node.clone() }
    }

    pub(crate) fn unexpected_reply(node: &NodeAddress) -> Self {
        Self::protocol(node, "its reply does not fit the request")
    }

    pub(crate) fn protocol(node: &NodeAddress, cause: impl ToString) -> Self {
        Self::Protocol { node: node.clone(), cause: cause.to_string().into() }
    }
}
