//! What the settings say about one query: whether it is answered, and with whom its answer is shared.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use anyhow::bail;
use ipnet::IpNet;
use pith_protocol::dns::{CLASS_IN, Flags, Name, NameBuf, Parser};
use pith_protocol::{Key, Purge, Subnet};

use crate::message::query::Query;
use crate::options::{Options, Prefixes, View};

/// In the near cache, this namespace holds the answers that are for one address alone.
const PRIVATE_NAMESPACE: u32 = u32::MAX;

/// Who may be given the answer to a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Every asker in the same namespace, through any sidecar.
    Fleet,
    /// Upstream sees the asker's address, and no view says who else it treats alike.
    SameAddress,
    /// It is not cached.
    Never,
}

pub struct Policy {
    /// An open resolver would be used to flood others.
    allowed: Networks<()>,
    forwarders: Networks<()>,
    views: Networks<u32>,
    namespace: u32,
    /// In lower case.
    bypassed: HashSet<Vec<u8>, foldhash::fast::RandomState>,
    add_subnet: Option<Prefixes>,
    strip_subnet: bool,
    pub upstream_sees_askers: bool,
}

/// Finds the narrowest network that holds an address.
struct Networks<T> {
    values: HashMap<IpNet, T, foldhash::fast::RandomState>,
    /// The lengths in use, longest first, for IPv4 and for IPv6.
    lengths: [Vec<u8>; 2],
}

impl Policy {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let views = options.view.iter().map(|view| (view.network, view.namespace));
        let views = Networks::new(views);
        for &View { network, namespace } in &options.view {
            if views.values[&network.trunc()] != namespace {
                bail!("--view gives the network {network} two namespaces");
            }
            if namespace == PRIVATE_NAMESPACE {
                bail!("--view {network}={namespace}: a view's namespace must be under {namespace}");
            }
        }
        let set_of = |networks: &[IpNet]| Networks::new(networks.iter().map(|&net| (net, ())));
        let lowercase = |zone: &NameBuf| zone.as_name().with_lowercase(<[u8]>::to_vec);
        Ok(Self {
            allowed: set_of(&options.allow),
            forwarders: set_of(&options.proxy_protocol_from),
            views,
            namespace: options.namespace,
            bypassed: options.bypass.iter().map(lowercase).collect(),
            add_subnet: options.add_subnet,
            strip_subnet: options.strip_subnet,
            upstream_sees_askers: options.upstream_proxy_protocol,
        })
    }

    /// Loopback, private and link-local addresses, and those of `--allow`.
    #[inline]
    pub fn admits(&self, asker: IpAddr) -> bool {
        let is_private = match asker {
            IpAddr::V4(ip) => ip.is_private() || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
        };
        asker.is_loopback() || is_private || self.allowed.get(asker).is_some()
    }

    /// Whether all that comes from this address starts with a PROXY protocol header.
    #[inline]
    pub fn is_forwarder(&self, peer: IpAddr) -> bool {
        self.forwarders.get(peer).is_some()
    }

    /// Gives the query's key its namespace, and the subnet that may go upstream.
    #[inline]
    pub fn apply(&self, query: &mut Query<'_>, asker: IpAddr) -> Sharing {
        let (key, view) = (&mut query.key, self.views.get(asker));
        key.namespace = view.unwrap_or(self.namespace);
        if self.strip_subnet {
            key.subnet = None;
        } else if let Some(prefixes) = self.add_subnet {
            key.subnet = Some(prefixes.cut(key.subnet.unwrap_or_else(|| Subnet::new(asker, 128))));
        }
        let is_ordinary = query.flags.has(Flags::RD) && key.question.qclass == CLASS_IN;
        if !is_ordinary || self.is_bypassed(key.question.name) {
            Sharing::Never
        } else if view.is_some() || !self.upstream_sees_askers {
            Sharing::Fleet
        } else if key.subnet.is_none() {
            Sharing::SameAddress
        } else {
            // A key has no room for both the address and a subnet.
            Sharing::Never
        }
    }

    /// Whether a response holds anything from a zone of `--bypass`, as one for an alias may.
    pub fn forbids_caching(&self, response: &[u8]) -> bool {
        !self.bypassed.is_empty()
            && (Parser::new().parse(response))
                .is_ok_and(|message| Purge::any_name(&message, |name| self.is_bypassed(name)))
    }

    #[inline]
    fn is_bypassed(&self, name: Name<'_>) -> bool {
        !self.bypassed.is_empty()
            && (name.to_lowercase().as_name().ancestors())
                .any(|zone| self.bypassed.contains(zone.as_bytes()))
    }
}

impl Sharing {
    /// What the near cache holds the answer under, if it may hold it.
    #[inline]
    pub fn near_key<'a>(self, key: &Key<'a>, asker: IpAddr) -> Option<Key<'a>> {
        match self {
            Self::Fleet => Some(*key),
            Self::SameAddress => {
                let subnet = Some(Subnet::new(asker, 128));
                Some(Key { namespace: PRIVATE_NAMESPACE, subnet, ..*key })
            }
            Self::Never => None,
        }
    }
}

impl<T: Copy> Networks<T> {
    fn new(networks: impl Iterator<Item = (IpNet, T)>) -> Self {
        let values: HashMap<_, _, _> = networks.map(|(net, value)| (net.trunc(), value)).collect();
        let lengths = [false, true].map(|is_v6| {
            let family = values.keys().filter(|net| net.addr().is_ipv6() == is_v6);
            family.map(IpNet::prefix_len).collect::<BTreeSet<_>>().into_iter().rev().collect()
        });
        Self { values, lengths }
    }

    #[inline]
    fn get(&self, ip: IpAddr) -> Option<T> {
        let mut lengths = self.lengths[usize::from(ip.is_ipv6())].iter();
        lengths.find_map(|&len| self.values.get(&IpNet::new(ip, len).ok()?.trunc()).copied())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser as _;

    use super::*;

    fn policy(flags: &str) -> anyhow::Result<Policy> {
        let line = format!("pith-proxy --listen 127.0.0.1 --upstream 127.0.0.2 {flags}");
        Policy::new(&Options::parse_from(line.split_whitespace()))
    }

    #[test]
    fn public_addresses_are_answered_only_when_listed() {
        let (default, wider) = (
            policy("").unwrap(),
            policy("--allow 2001:db8::/48,198.51.100.7,192.0.2.0/24").unwrap(),
        );
        for (asker, by_default, when_listed) in [
            ("127.9.9.9", true, true),
            ("::1", true, true),
            ("172.31.255.255", true, true),
            ("fd00::1", true, true),
            ("172.32.0.0", false, false),
            ("192.0.2.255", false, true),
            ("198.51.100.7", false, true),
            ("198.51.100.8", false, false),
            ("2001:db8::1", false, true),
            ("2001:db8:1::", false, false),
        ] {
            let ip = asker.parse().unwrap();
            assert_eq!(
                (default.admits(ip), wider.admits(ip)),
                (by_default, when_listed),
                "{asker}"
            );
        }
    }

    #[test]
    fn the_narrowest_view_counts_and_a_network_has_one() {
        let views = policy("--view 10.1.0.0/16=2,10.0.0.0/8=1 --view ::/0=3").unwrap().views;
        for (asker, want) in
            [("10.1.2.3", Some(2)), ("10.2.0.0", Some(1)), ("11.0.0.0", None), ("::1", Some(3))]
        {
            assert_eq!(views.get(asker.parse().unwrap()), want, "{asker}");
        }
        assert!(policy("--view 10.0.0.0/8=1,10.0.0.0/8=2").is_err());
    }
}
