//! Small groups of flags that several commands share.

use pith_settings::parse::count_in;

use crate::driver::Shape;

#[derive(Debug, clap::Args)]
pub struct Ports {
    /// The ports that carry DNS in a packet capture, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "53", value_parser = count_in(1..=u16::MAX))]
    pub port: Vec<u16>,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Concurrency {
    /// How many threads make requests
    #[arg(long, default_value_t = 1, value_parser = count_in(1..=256_usize))]
    pub threads: usize,
    /// How many connections each thread opens to each server [default: 4, or 32 for DNS]
    #[arg(long, value_parser = count_in(1..=50_000_u32))]
    connections: Option<u32>,
    /// How many requests each connection sends at a time [default: 64, or 4 for DNS]
    #[arg(long, value_parser = count_in(1..=4096_u32))]
    depth: Option<u32>,
}

impl Concurrency {
    pub fn shape_or(self, usual: Shape) -> Shape {
        Shape {
            connections: self.connections.unwrap_or(usual.connections),
            depth: self.depth.unwrap_or(usual.depth),
        }
    }

    pub fn shape(self) -> Shape {
        self.shape_or(Shape::PIPELINED)
    }
}

/// A value as it is typed on the command line.
pub fn name_of(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
