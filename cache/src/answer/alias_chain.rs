//! Checks that every answer record belongs to the question, or to a name that its aliases lead to.

use std::collections::{HashMap, HashSet};

use pith_protocol::dns::{Message, Name, NameBuf, Record, Section, rtype};

use crate::pack::{MAX_POINTER_TARGET, QUESTION_POINTER, pointer_to};

/// Follows the usual chain as its records go by, without expanding a name: each owner is a pointer
/// to the question, or to the target of the CNAME before it.
pub struct AliasChain {
    expected_owner: [u8; 2],
    is_usual: bool,
}

impl AliasChain {
    #[inline]
    pub fn new() -> Self {
        Self { expected_owner: QUESTION_POINTER, is_usual: true }
    }

    #[inline]
    pub fn add(&mut self, message: &Message<'_>, answer: &Record) {
        self.is_usual &= message.as_bytes()[answer.owner_span()] == self.expected_owner;
        if answer.rtype == rtype::CNAME {
            let at = answer.data_span().start;
            self.expected_owner = pointer_to(message.data(answer), at);
            self.is_usual &= at <= MAX_POINTER_TARGET;
        }
    }

    /// Call it once all the answer records have been added.
    #[inline]
    pub fn holds_all(&self, message: &Message<'_>) -> bool {
        self.is_usual || are_all_related(*message)
    }
}

/// The same for records in any order and spelling.
#[cold]
fn are_all_related(message: Message<'_>) -> bool {
    let answers = message.records().iter().filter(|record| record.section == Section::Answer);
    let answers: Vec<(&Record, NameBuf, Option<NameBuf>)> = answers
        .filter(|record| !record.repeats)
        .map(|record| {
            let target = (record.rtype == rtype::CNAME).then(|| message.target(record));
            (record, message.owner(record), target.flatten())
        })
        .collect();
    let mut targets: HashMap<Name<'_>, Vec<Name<'_>>> = HashMap::new();
    for (_, owner, target) in &answers {
        targets.entry(owner.as_name()).or_default().extend(target.as_ref().map(NameBuf::as_name));
    }
    let (mut chain, mut waiting) = (HashSet::new(), vec![message.question().name]);
    while let Some(name) = waiting.pop() {
        chain.insert(name);
        waiting.extend(targets.remove(&name).unwrap_or_default());
    }

    // A DNAME stands above the name that it redirects, and comes with a CNAME (RFC 6672, 3.1).
    let mut above = None;
    answers.iter().all(|(record, owner, _)| {
        let signs_dname = || message.data(record).starts_with(&rtype::DNAME.to_be_bytes());
        let is_dname =
            record.rtype == rtype::DNAME || (record.rtype == rtype::RRSIG && signs_dname());
        let ancestors = || chain.iter().flat_map(|name| name.ancestors()).collect::<HashSet<_>>();
        chain.contains(&owner.as_name())
            || (is_dname && above.get_or_insert_with(ancestors).contains(&owner.as_name()))
    })
}
