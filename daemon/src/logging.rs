//! Structured logs on standard error.

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;

#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// off, error, warn, info or debug. Only debug shows any queried name
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,

    /// Lines of key=value pairs, or one JSON object a line
    #[arg(long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    /// Call it once in a process.
    pub fn start(self) {
        let logs = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(self.log_level)
            .with_target(false);
        match self.log_format {
            Format::Text => logs.init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
    }
}
