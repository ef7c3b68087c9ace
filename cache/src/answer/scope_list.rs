//! Lists the scope lengths that a question's answers have, for one address family.
//!
//! Each answer that depends on a subnet is an entry of its own. A lookup cuts the asker's subnet to
//! each listed length and looks that up, so its cost does not grow with the number of subnets.
//!
//! The list is an entry too, with a byte for each length after its name, the longest first. It is
//! only a hint: its answers may have been evicted, and so may the list.

use arrayvec::ArrayVec;
use pith_protocol::Subnet;

use super::audience::Audience;
use super::key_fields::KeyFields;
use crate::entry_kind::is_redis;
use crate::pack::Reader;

/// Stands for answers that serve exactly one subnet, which count as the longest.
const EXACT: u8 = u8::MAX;

#[derive(Clone, Default)]
pub struct ScopeList(ArrayVec<u8, 129>);

impl ScopeList {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.try_into().expect("no list is longer"))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns whether the list has changed. Length 0 is always tried, so it is never listed.
    pub fn add(&mut self, audience: Audience) -> bool {
        let length = match audience {
            Audience::Within(subnet) => subnet.prefix(),
            _ => EXACT,
        };
        let at = self.0.partition_point(|&listed| listed > length);
        let is_new = length > 0 && self.0.get(at) != Some(&length);
        if is_new {
            self.0.insert(at, length);
        }
        is_new
    }
}

/// The audiences that may have an answer for `source`, by a list's bytes, the narrowest first.
pub fn audiences(list: &[u8], source: Subnet) -> impl Iterator<Item = Audience> {
    list.iter().chain(&[0]).filter_map(move |&length| match length {
        EXACT => Some(Audience::Exactly(source)),
        _ => (length <= source.prefix()).then(|| Audience::Within(source.truncate(length))),
    })
}

#[inline]
pub fn is_scope_list(body: &[u8]) -> bool {
    !is_redis(body) && KeyFields::read(&mut Reader(body)).0.audience.len() == 1
}
