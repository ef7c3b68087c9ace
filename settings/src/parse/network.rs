//! Ranges of IP addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::invalid::{Invalid, invalid};

/// The bits of `::ffff:0:0/96`, under which IPv6 spells IPv4 addresses.
const MAPPED_BITS: u8 = 96;

/// Reads `192.0.2.0/24`, `2001:db8::/32` or one address.
pub fn network(text: &str) -> Result<IpNet, Invalid> {
    let network = client_network(text)?;
    if network != network.trunc() {
        return Err(invalid(format_args!(
            "the address has bits past its prefix; write {} for the network, or {} alone",
            network.trunc(),
            network.addr()
        )));
    }
    Ok(network)
}

/// A [`network`] that may be named by any address in it, as a client's subnet is: `192.0.2.7/24`.
pub fn client_network(text: &str) -> Result<IpNet, Invalid> {
    let malformed = || invalid("give an address, or a network such as 192.0.2.0/24");
    let (address, bits) = text.trim().split_once('/').unzip();
    // Not `IpNet`'s own parser, which takes 010 for ten where other programs read eight.
    let address: IpAddr = address.unwrap_or(text.trim()).parse().map_err(|_| malformed())?;
    let canonical = address.to_canonical();
    let Some(bits) = bits else { return Ok(canonical.into()) };
    let mapped_bits = if canonical == address { 0 } else { MAPPED_BITS };
    let bits = bits.parse::<u8>().ok().and_then(|bits| bits.checked_sub(mapped_bits));
    bits.and_then(|bits| IpNet::new(canonical, bits).ok()).ok_or_else(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::invalid::assert_reads;

    #[test]
    fn a_network_is_a_prefix_or_one_address() {
        assert_reads(
            |text| network(text).map(|network| network.to_string()),
            &[
                (" 192.0.2.0/24", "192.0.2.0/24"),
                ("192.0.2.7", "192.0.2.7/32"),
                ("2001:DB8::/32", "2001:db8::/32"),
                ("::/0", "::/0"),
                ("::ffff:192.0.2.0/120", "192.0.2.0/24"),
            ],
            &[
                ("203.0.113.7/2", "192.0.0.0/2 for the network, or 203.0.113.7 alone"),
                ("10.0.0.0/33", "a network such as"),
                ("010.0.0.0/8", "a network such as"),
                ("10/8", "a network such as"),
                ("", "a network such as"),
            ],
        );
    }
}
