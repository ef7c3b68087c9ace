//! The live line on standard error. It is drawn only on a terminal.

use std::sync::LazyLock;

use indicatif::ProgressBar;

static LINE: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::new_spinner);

pub fn show(message: String) {
    LINE.set_message(message);
    LINE.tick();
}

pub fn clear() {
    LINE.finish_and_clear();
}

/// For a loop that is too fast to show each turn.
pub fn show_count(done: u64, what: &str) {
    if done.is_multiple_of(1 << 16) {
        show(format!("{} {what}", crate::figures::count(done)));
    }
}
