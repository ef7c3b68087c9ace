//! Which entries a purge covers, and the log that makes a purge hold on every node.

mod index;
mod log;
mod page;
mod record;
mod target;

pub use index::PurgeIndex;
pub use log::PurgeLog;
pub use page::PurgePage;
pub use record::{PurgeId, PurgeRecord, PurgeRecordBuf};
pub use target::{Purge, PurgeBuf, Purged};
