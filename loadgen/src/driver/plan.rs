//! How hard, and for how long, the driver pushes.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Shape {
    /// From each thread to each server.
    pub connections: u32,
    /// How many requests each connection sends at a time.
    pub depth: u32,
}

impl Shape {
    pub const PIPELINED: Self = Self { connections: 4, depth: 64 };
    pub const ONE_AT_A_TIME: Self = Self { connections: 1, depth: 1 };
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plural = if self.connections == 1 { "" } else { "s" };
        write!(f, "{} connection{plural} × depth {}", self.connections, self.depth)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// As fast as replies come. Latency counts from the send.
    Closed,
    /// This many of the script's ops a second. Latency counts from when each was due.
    Rate(f64),
    /// When the script says. Latency counts from then.
    Scripted,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub shape: Shape,
    pub pace: Pace,
    /// How long to run before counting.
    pub warmup: Duration,
    /// How long to go on after that, unless the script ends first.
    pub duration: Duration,
    /// Whether to wait for replies without sleeping, if the generator has cores of its own.
    pub spin: bool,
}

impl Plan {
    /// The whole script, flat out.
    pub fn whole(shape: Shape) -> Self {
        Self {
            shape,
            pace: Pace::Closed,
            warmup: Duration::ZERO,
            duration: Duration::MAX,
            spin: true,
        }
    }
}
