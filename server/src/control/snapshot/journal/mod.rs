//! The journal holds the purges and flushes that the snapshot on disk may not show yet.

mod file;
pub mod format;

use std::sync::{Arc, Mutex};

pub(super) use file::JournalFile;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tracing::{error, warn};

use super::removed::Removal;

/// A journal that grows past this asks for a save, which empties it.
const LONG_JOURNAL: u64 = 1 << 20;

/// The error says why the disk did not take a record.
pub type JournalResult = Result<(), Arc<str>>;

/// The error for a caller whose removal the journal could not take.
pub fn not_recorded(cause: Arc<str>) -> anyhow::Error {
    anyhow::anyhow!("removed from memory, but a restart could bring the entries back: {cause}")
}

type Callback = Box<dyn FnOnce(JournalResult) + Send>;

/// Takes records from any thread without blocking it. Those that arrive together share one sync.
pub struct Journal {
    main: Handle,
    file: Mutex<JournalFile>,
    queue: Mutex<Queue>,
    is_long: Notify,
}

#[derive(Default)]
struct Queue {
    records: Vec<(Removal, Callback)>,
    has_writer: bool,
}

impl Journal {
    pub(super) fn new(file: JournalFile, main: Handle) -> Arc<Self> {
        Arc::new(Self { main, file: file.into(), queue: Mutex::default(), is_long: Notify::new() })
    }

    /// Calls `done` once the record is on disk, or cannot be. The removal must be in effect on all
    /// shards already.
    pub fn append(
        self: &Arc<Self>,
        removal: Removal,
        done: impl FnOnce(JournalResult) + Send + 'static,
    ) {
        let mut queue = self.queue.lock().expect(NO_PANIC);
        queue.records.push((removal, Box::new(done)));
        if !std::mem::replace(&mut queue.has_writer, true) {
            let journal = Arc::clone(self);
            self.main.spawn_blocking(move || while journal.write_queued() {});
        }
    }

    /// Blocks until all that was queued is on disk.
    pub(super) fn flush(&self) {
        self.write_queued();
    }

    /// Blocks, and returns whether there was anything to write.
    fn write_queued(&self) -> bool {
        let mut file = self.file.lock().expect(NO_PANIC);
        let (removals, callbacks): (Vec<_>, Vec<_>) = {
            let mut queue = self.queue.lock().expect(NO_PANIC);
            if queue.records.is_empty() {
                queue.has_writer = false;
                return false;
            }
            std::mem::take(&mut queue.records).into_iter().unzip()
        };
        let result = file.append(&removals).map_err(|error| {
            error!(path = file.path.to_str(), %error, "cannot write the journal");
            Arc::<str>::from(format!("cannot write {:?}: {error}", file.path))
        });
        drop(file);
        // Once for each time that it grows by that much, in case the saves fail.
        if result.as_ref().is_ok_and(|new| new.start / LONG_JOURNAL < new.end / LONG_JOURNAL) {
            self.is_long.notify_one();
        }
        callbacks.into_iter().for_each(|done| done(result.clone().map(drop)));
        true
    }

    /// Returns once the journal has grown so long that a save is due.
    pub(super) async fn grew_long(&self) {
        self.is_long.notified().await;
    }

    /// Blocks. It is 0 if there is no record.
    pub(super) fn last_id(&self) -> u64 {
        self.file.lock().expect(NO_PANIC).last_id()
    }

    /// Blocks while it drops the records that a new snapshot shows.
    pub(super) fn forget_through(&self, id: u64) {
        if let Err(error) = self.file.lock().expect(NO_PANIC).forget_through(id) {
            warn!(%error, "cannot shorten the journal");
        }
    }
}

const NO_PANIC: &str = "nothing panics under this lock";
