//! What a node says about itself.

use crate::frame::{Body, FrameError};

/// `S` holds text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeInfo<S> {
    /// What routing hashes in place of the node's address.
    pub name: Option<S>,
    /// A random number that changes when the node restarts.
    pub incarnation: u64,
    /// The node's clock, in which its TTLs count.
    pub unix_millis: u64,
    pub max_ttl: u32,
    /// Those that are open, this one included.
    pub connections: u32,
    pub max_connections: u32,
}

impl<'a> NodeInfo<&'a str> {
    pub fn to_buf(self) -> NodeInfo<String> {
        let Self { name, incarnation, unix_millis, max_ttl, connections, max_connections } = self;
        let name = name.map(str::to_owned);
        NodeInfo { name, incarnation, unix_millis, max_ttl, connections, max_connections }
    }

    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        Ok(Self {
            incarnation: body.u64()?,
            unix_millis: body.u64()?,
            max_ttl: body.u32()?,
            connections: body.u32()?,
            max_connections: body.u32()?,
            name: Some(body.text(body.0.len())?).filter(|name| !name.is_empty()),
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.incarnation, self.unix_millis].map(u64::to_be_bytes).as_flattened());
        let limits = [self.max_ttl, self.connections, self.max_connections];
        out.extend(limits.map(u32::to_be_bytes).as_flattened());
        out.extend_from_slice(self.name.unwrap_or_default().as_bytes());
    }
}
