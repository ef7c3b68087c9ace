//! Structured logs on standard error.

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;

#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// Only debug shows any queried name
    #[arg(long, value_enum, default_value_t = Level::Info, value_name = "LEVEL")]
    log_level: Level,

    /// Lines of key=value pairs, or one JSON object a line
    #[arg(long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Level {
    Off,
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    /// Call it once in a process.
    pub fn start(self) {
        let level = match self.log_level {
            Level::Off => LevelFilter::OFF,
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        let logs = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            // Reporting a failed write would panic, so a full disk or a closed pipe would be fatal.
            .log_internal_errors(false)
            .with_max_level(level)
            .with_target(false);
        match self.log_format {
            Format::Text => logs.init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
    }
}
