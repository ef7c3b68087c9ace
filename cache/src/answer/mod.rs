//! Native entries: DNS answers, stored under their questions.
//!
//! ```text
//! +------------+--------------------+---------+-------------------+
//! | key fields | name in lower case | records | [extended errors] |
//! +------------+--------------------+---------+-------------------+
//! ```
//!
//! The smallest TTL is not stored: it is the time left until the entry's deadline.

mod admission;
mod alias_chain;
mod audience;
mod encode;
mod find;
mod key;
mod key_fields;
mod refresh;
mod render;
mod scope_list;
mod subnet_quota;
mod write;

pub use admission::outdates_stored_answer;
pub use encode::Encoder;
pub use find::Finder;
pub use key::{AnswerKeys, Prepared};
pub use refresh::is_refresh_due;
pub use render::Renderer;
pub use scope_list::is_scope_list;
pub use write::{AnswerWriter, NewAnswer};
