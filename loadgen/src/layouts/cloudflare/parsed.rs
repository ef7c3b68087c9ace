//! Records as structs with an enum of parsed data: the layouts before the last step.

use std::borrow::Borrow;

use pith_protocol::dns::{self, Message, Section, rtype, spelled_len};

use super::fields::{Boxed, Exact, Fields, Growable};
use super::{Records, Response, counts, with_owner};
use crate::layouts::records;

pub struct ThreeLists<F: Fields>([F::List<Record<F>>; 3]);

pub struct OneList<F: Fields, const OMITS_OWNER: bool> {
    records: F::List<Record<F>>,
    authority_at: u16,
    additional_at: u16,
}

pub struct Record<F: Fields> {
    /// `None` for the queried name. It is no larger than the list alone.
    owner: Option<F::List<u8>>,
    class: u16,
    ttl: u32,
    rtype: u16,
    data: Data<F>,
}

enum Data<F: Fields> {
    A([u8; 4]),
    Aaaa([u8; 16]),
    Mx {
        preference: u16,
        exchange: F::List<u8>,
    },
    Soa(F::Large<Soa<F>>),
    Naptr(F::Large<Naptr>),
    /// One name, the strings of a TXT record, or data of an unknown type.
    Bytes(F::List<u8>),
}

struct Soa<F: Fields> {
    names: [F::List<u8>; 2],
    times: [u32; 5],
}

struct Naptr {
    order_and_preference: [u8; 4],
    /// Flags, service, expression and replacement.
    parts: [Box<[u8]>; 4],
    /// Brings it to the published size, which comes from Cloudflare's own string and name types.
    _padding: [u8; 68],
}

const _: () = assert!(size_of::<Data<Growable>>() == 144 && size_of::<Data<Exact>>() == 144);
const _: () = assert!(size_of::<Data<Boxed>>() == 24);

impl<F: Fields> Records for ThreeLists<F> {
    #[inline]
    fn new(message: &Message<'_>, scratch: &mut Vec<u8>) -> Self {
        let (counts, mut rest) = (counts(message), records(message));
        Self(Section::ALL.map(|section| {
            let count = counts[section as usize].into();
            let section = rest.by_ref().take(count);
            F::list(count, section.map(|record| Record::new(message, record, false, scratch)))
        }))
    }

    #[inline]
    fn write(&self, response: &mut Response<'_>) -> [u16; 3] {
        self.0.each_ref().map(|section| {
            section.iter().for_each(|record| record.write(response));
            section.len() as u16
        })
    }
}

impl<F: Fields, const OMITS_OWNER: bool> Records for OneList<F, OMITS_OWNER> {
    #[inline]
    fn new(message: &Message<'_>, scratch: &mut Vec<u8>) -> Self {
        let [answers, authorities, additionals] = counts(message);
        let all = records(message).map(|record| Record::new(message, record, OMITS_OWNER, scratch));
        let records = F::list((answers + authorities + additionals).into(), all);
        Self { records, authority_at: answers, additional_at: answers + authorities }
    }

    #[inline]
    fn write(&self, response: &mut Response<'_>) -> [u16; 3] {
        self.records.iter().for_each(|record| record.write(response));
        let (second, third) = (self.authority_at, self.additional_at);
        [second, third - second, self.records.len() as u16 - third]
    }
}

impl<F: Fields> Record<F> {
    #[inline]
    fn new(message: &Message<'_>, record: &dns::Record, omit: bool, scratch: &mut Vec<u8>) -> Self {
        let &dns::Record { rtype, class, ttl, .. } = record;
        let queried = (!omit).then(|| message.question().name.as_bytes());
        let owner = with_owner(message, record, |owner| owner.or(queried).map(F::bytes));
        let data = match rtype {
            rtype::A | rtype::AAAA | rtype::TXT => message.data(record),
            _ => {
                scratch.clear();
                message.expand_data(record, scratch);
                scratch
            }
        };
        let data = Data::parse(rtype, data).unwrap_or_else(|| Data::Bytes(F::bytes(data)));
        Self { owner, class, ttl, rtype, data }
    }

    #[inline]
    fn write(&self, response: &mut Response<'_>) {
        let kind = (self.rtype, self.class);
        response.record(self.owner.as_deref(), kind, self.ttl, |out| self.data.write(out));
    }
}

impl<F: Fields> Data<F> {
    /// `None` if the type has no fields of its own.
    #[inline]
    fn parse(rtype: u16, mut data: &[u8]) -> Option<Self> {
        Some(match rtype {
            rtype::A => Self::A(data.try_into().ok()?),
            rtype::AAAA => Self::Aaaa(data.try_into().ok()?),
            rtype::MX => {
                let (preference, exchange) = data.split_first_chunk()?;
                Self::Mx {
                    preference: u16::from_be_bytes(*preference),
                    exchange: F::bytes(exchange),
                }
            }
            rtype::SOA => {
                let (names, times) = data.split_last_chunk::<20>()?;
                let names = <[_; 2]>::from(names.split_at(spelled_len(names))).map(F::bytes);
                let times = std::array::from_fn(|at| u32::from_be_bytes(times.as_chunks().0[at]));
                Self::Soa(Soa { names, times }.into())
            }
            rtype::NAPTR => {
                let order_and_preference = data.split_off(..4)?.try_into().ok()?;
                let mut string = || data.split_off(..=usize::from(*data.first()?));
                let parts = [string()?, string()?, string()?, data].map(Box::from);
                Self::Naptr(Naptr { order_and_preference, parts, _padding: [0; _] }.into())
            }
            _ => return None,
        })
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::A(address) => out.extend_from_slice(address),
            Self::Aaaa(address) => out.extend_from_slice(address),
            Self::Mx { preference, exchange } => {
                out.extend(preference.to_be_bytes());
                out.extend_from_slice(exchange);
            }
            Self::Soa(soa) => {
                let Soa::<F> { names, times } = soa.borrow();
                names.iter().for_each(|name| out.extend_from_slice(name));
                out.extend_from_slice(times.map(u32::to_be_bytes).as_flattened());
            }
            Self::Naptr(naptr) => {
                let Naptr { order_and_preference, parts, .. } = naptr.borrow();
                out.extend_from_slice(order_and_preference);
                parts.iter().for_each(|part| out.extend_from_slice(part));
            }
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
    }
}
