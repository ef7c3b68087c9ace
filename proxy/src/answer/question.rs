//! A question as a flight keeps it, and what makes two questions the same.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use pith_client::PurgeMark;
use pith_protocol::dns::Question as Wire;
use pith_protocol::{Key, KeyBuf, Subnet};

use crate::asker::Asker;
use crate::policy::Sharing;

pub struct Question {
    /// Its name is in lower case.
    key: KeyBuf,
    /// The RD bit.
    pub recurse: bool,
    pub sharing: Sharing,
    /// The first to ask it.
    pub asker: Asker,
    /// The last purge that had taken effect when it was asked.
    pub purge_mark: PurgeMark,
}

/// Equal for questions that may be given one response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuestionId(Arc<[u8]>, PurgeMark);

impl Question {
    pub fn new(
        key: &Key<'_>,
        recurse: bool,
        sharing: Sharing,
        asker: Asker,
        purge_mark: PurgeMark,
    ) -> Self {
        let name = key.question.name.to_lowercase();
        let key = Key { question: Wire { name: name.as_name(), ..key.question }, ..*key }.to_buf();
        Self { key, recurse, sharing, asker, purge_mark }
    }

    pub fn key(&self) -> Key<'_> {
        self.key.as_key()
    }

    pub fn near_key(&self) -> Option<Key<'_>> {
        self.sharing.near_key(&self.key(), self.asker.address.ip())
    }

    /// Those who ask after a purge get a new id, and so share nothing with those who asked before.
    pub fn id(&self, upstream_sees_askers: bool) -> QuestionId {
        let mut bytes = Vec::with_capacity(128);
        bytes.extend([self.recurse.into(), self.sharing as u8]);
        self.key().write(&mut bytes);
        if upstream_sees_askers && self.sharing != Sharing::Fleet {
            Subnet::new(self.asker.address.ip(), 128).write(&mut bytes);
        }
        QuestionId(bytes.into(), self.purge_mark)
    }
}

impl Hash for QuestionId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}
