//! IEEE 802.11 data frames.

use super::layer::{Inner, Layer, NOT_DNS, byte_at, optional, u16_at, unsupported};

/// How an LLC header starts when an EtherType follows.
pub const SNAP: [u8; 3] = [0xAA, 0xAA, 3];
/// Two addresses and a length.
const SUBFRAME_HEADER: usize = 14;

pub fn unwrap(data: &[u8]) -> Inner<'_> {
    let (kind, flags) = (byte_at(data, 0)?, byte_at(data, 1)?);
    let is_data_with_body = kind & 0x4F == 0x08;
    if !is_data_with_body {
        return Err(NOT_DNS.into());
    }
    let (has_qos, is_protected) = (kind & 0x80 != 0, flags & 0x40 != 0);
    if flags & 4 != 0 || byte_at(data, 22)? & 0x0F != 0 {
        return Err(unsupported("fragment of an 802.11 frame"));
    }
    let addresses_end = if flags & 3 == 3 { 30 } else { 24 };
    let len = if has_qos { addresses_end + 2 + optional(flags, 0x80, 4) } else { addresses_end };
    let (layer, llc_at) = match has_qos && byte_at(data, addresses_end)? & 0x80 != 0 {
        true => (Layer::Subframes, SUBFRAME_HEADER),
        false => (Layer::LLC, 0),
    };
    // Nothing says for sure where the body starts. A driver may pad the header, one that decrypts
    // may leave 4 or 8 bytes of the cipher's header, and a mesh adds 6, 12 or 18.
    let mut starts = (len..=len + 20).step_by(2);
    match starts.find(|at| data.get(at + llc_at..).is_some_and(|llc| llc.starts_with(&SNAP))) {
        Some(start) => layer.after(start, data),
        None if is_protected => Err(unsupported("encrypted 802.11")),
        None => Err(NOT_DNS.into()),
    }
}

/// The LLC frames of an A-MSDU.
pub fn subframes(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = SUBFRAME_HEADER + usize::from(u16_at(data, SUBFRAME_HEADER - 2).ok()?);
        let subframe = &data[SUBFRAME_HEADER..end.min(data.len())];
        data = data.get(end.next_multiple_of(4)..).unwrap_or_default();
        Some(subframe)
    })
}
