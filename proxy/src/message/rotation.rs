//! Varies the order of cached addresses, since many askers use only the first.

use arrayvec::ArrayVec;
use pith_protocol::dns::{POINTER, rtype};

use super::outline::{Located, Outline};

/// Moves the addresses of each unsigned set of the answer `turn` places. Owners and TTLs stay put.
#[inline]
pub fn rotate(response: &Outline<'_>, turn: usize, reply: &mut [u8]) {
    let wire = response.wire;
    let (mut sets, mut signed) = (ArrayVec::<AddressSet, 4>::new(), [false; 2]);
    for record in response.answers() {
        if record.rtype == rtype::RRSIG {
            let covers = |rtype: u16| wire[record.data_span()].starts_with(&rtype.to_be_bytes());
            signed = [signed[0] || covers(rtype::A), signed[1] || covers(rtype::AAAA)];
        } else if matches!(record.rtype, rtype::A | rtype::AAAA)
            && !sets.last_mut().is_some_and(|set| set.extend(&record, wire))
        {
            // An answer has one set of each type, so any more may as well keep their order.
            let _ = sets.try_push(AddressSet { first: record, last: record, count: 1 });
        }
    }
    for set in sets.iter().filter(|set| !signed[usize::from(set.first.rtype == rtype::AAAA)]) {
        set.rotate(turn, wire, reply);
    }
}

/// Neighbouring address records of one owner. All but the first have the same size.
struct AddressSet {
    first: Located,
    last: Located,
    count: usize,
}

impl AddressSet {
    /// Adds the record, if it is the next of this set.
    #[inline]
    fn extend(&mut self, record: &Located, wire: &[u8]) -> bool {
        let (last, owner) = (&self.last, &wire[record.owner_span()]);
        let to_first = (u16::from(POINTER) << 8 | self.first.start as u16).to_be_bytes();
        let belongs = record.start == last.end
            && (record.rtype, record.class) == (last.rtype, last.class)
            && record.data_span().len() == last.data_span().len()
            && (owner == &wire[last.owner_span()] || (self.count == 1 && owner == to_first));
        if belongs {
            (self.last, self.count) = (*record, self.count + 1);
        }
        belongs
    }

    #[inline]
    fn rotate(&self, turn: usize, wire: &[u8], reply: &mut [u8]) {
        let (size, len) = (self.last.end - self.last.start, self.last.data_span().len());
        let data_at = |index: usize| self.first.end + index * size - len;
        let shift = turn % self.count;
        for (place, source) in (shift..self.count).chain(0..shift).enumerate() {
            reply[data_at(place)..][..len].copy_from_slice(&wire[data_at(source)..][..len]);
        }
    }
}
