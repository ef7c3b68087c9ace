//! Whom the proxy answers. An open resolver would be used to flood others.

use std::net::IpAddr;

use ipnet::IpNet;

pub struct Allowed(Vec<IpNet>);

impl Allowed {
    /// Loopback, private and link-local addresses, and `others`.
    pub fn new(others: &[IpNet]) -> Self {
        Self(IpNet::aggregate(&others.to_vec()))
    }

    #[inline]
    pub fn admits(&self, asker: IpAddr) -> bool {
        let asker = asker.to_canonical();
        let is_private = match asker {
            IpAddr::V4(ip) => ip.is_private() || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
        };
        // The networks are sorted and apart, so only one can hold the address.
        let candidate = || self.0.get(self.0.partition_point(|net| net.broadcast() < asker));
        asker.is_loopback() || is_private || candidate().is_some_and(|net| net.contains(&asker))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_addresses_are_answered_only_when_listed() {
        let listed = ["2001:db8::/48", "198.51.100.7/32", "192.0.2.77/24"];
        let wider = Allowed::new(&listed.map(|net| net.parse().unwrap()));
        for (asker, by_default, when_listed) in [
            ("127.9.9.9", true, true),
            ("::1", true, true),
            ("172.31.255.255", true, true),
            ("::ffff:10.0.0.1", true, true),
            ("fd00::1", true, true),
            ("172.32.0.0", false, false),
            ("192.0.2.0", false, true),
            ("::ffff:192.0.2.255", false, true),
            ("198.51.100.7", false, true),
            ("198.51.100.8", false, false),
            ("2001:db8::1", false, true),
            ("2001:db8:1::", false, false),
        ] {
            let ip = asker.parse().unwrap();
            let admitted = (Allowed::new(&[]).admits(ip), wider.admits(ip));
            assert_eq!(admitted, (by_default, when_listed), "{asker}");
        }
    }
}
