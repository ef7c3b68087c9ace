//! A connection's first frame.

use pith_protocol::frame::{Frame, FrameError, MAX_HELLO};
use pith_protocol::{ErrorCode, Hello, Reply, Request};

use crate::control::Node;

/// What the node makes of a first frame.
pub struct Greeting {
    /// A Welcome, or an error after which the connection closes.
    pub reply: Vec<u8>,
    /// The core that should serve the connection, if it is welcome.
    pub core: Option<usize>,
    /// Whether it asks for one of the places kept for operators.
    pub is_operator: bool,
    /// How many bytes of the input the frame takes up.
    pub len: usize,
}

impl Greeting {
    /// `None` if more of the frame has yet to arrive.
    pub fn read(input: &[u8], node: &Node) -> Option<Self> {
        let (id, len, hello) = match Frame::peek(input, MAX_HELLO).transpose()? {
            Ok(frame) => (frame.id, frame.wire_len(), check(&frame, node)),
            Err(error) => (0, input.len(), Err(Reply::error(ErrorCode::BadFraming, error))),
        };
        let (shards, mut reply) = (node.shards.count() as u16, Vec::new());
        let asked = hello.as_ref().ok().copied();
        let welcome = |asked| Reply::Welcome { shards, shard: asked % shards };
        hello.map_or_else(|error| error, welcome).write(id, &mut reply);
        let core = asked.map(|asked| usize::from(asked % shards));
        Some(Self { reply, core, is_operator: asked == Some(Hello::OPERATOR_SHARD), len })
    }
}

/// The frame that tells a client that the node has no place for it.
pub fn overloaded() -> Vec<u8> {
    let text = "the server has as many connections as --max-connections allows";
    let mut reply = Vec::new();
    Reply::error(ErrorCode::Overloaded, text).write(0, &mut reply);
    reply
}

/// The shard that a valid hello asks for.
fn check(frame: &Frame<'_>, node: &Node) -> Result<u16, Reply<'static>> {
    Err(match Request::read(frame) {
        Ok(Request::Hello(hello)) if node.access.current().tokens.accept(hello.token) => {
            return Ok(hello.shard);
        }
        Ok(Request::Hello(_)) => {
            node.admission.note_unauthorized();
            Reply::error(ErrorCode::Unauthorized, "the token is missing or wrong")
        }
        Ok(_) => Reply::error(ErrorCode::BadHandshake, "the first frame must be a hello"),
        Err(error @ FrameError::UnsupportedVersion { .. }) => {
            Reply::error(ErrorCode::UnsupportedVersion, error)
        }
        Err(error) => Reply::error(ErrorCode::BadHandshake, error),
    })
}
