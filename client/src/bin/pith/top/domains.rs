//! Finds the registered domains of a name, by the Public Suffix List.

use pith_protocol::dns::Name;
use psl::{List, Psl, Type};

/// The domain that a name in lower case is registered under. A public suffix stands for itself.
///
/// Under a provider's suffix such as github.io there are two, the customer's and the provider's,
/// since a flood may be aimed at either.
pub fn registered(name: Name<'_>) -> Vec<Name<'_>> {
    // From the whole name down to its top-level domain, and then the root.
    let ancestors = Vec::from_iter(name.ancestors());
    let (mut domains, mut start) = (Vec::new(), 0);
    while start + 1 < ancestors.len() {
        let labels = ancestors[start..ancestors.len() - 1].iter().rev().map(first_label);
        let suffix = List.find(labels);
        // The list counts a dot between labels. Wire form has a length before each, and the root.
        let under_suffix = ancestors.partition_point(|name| name.as_bytes().len() > suffix.len + 2);
        domains.push(ancestors[under_suffix.saturating_sub(1)]);
        if suffix.typ != Some(Type::Private) {
            break;
        }
        start = under_suffix + 1;
    }
    domains.dedup();
    if domains.is_empty() { ancestors } else { domains }
}

fn first_label<'a>(name: &Name<'a>) -> &'a [u8] {
    let wire = name.as_bytes();
    &wire[1..=usize::from(wire[0])]
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::NameBuf;

    use super::*;

    #[test]
    fn a_name_counts_for_the_domains_that_someone_registered() {
        for (name, want) in [
            ("a.b.example.com", "example.com."),
            ("example.com", "example.com."),
            ("www.example.co.uk", "example.co.uk."),
            ("a.b.example.xn--55qx5d.cn", "example.xn--55qx5d.cn."),
            ("a.flood.test", "flood.test."),
            (r"a.b\.co.uk", r"b\.co.uk."),
            ("a.b.c.ck", "b.c.ck."),
            ("a.www.ck", "www.ck."),
            ("a.customer.github.io", "customer.github.io. github.io."),
            ("github.io", "github.io."),
            ("a.b.s3.amazonaws.com", "b.s3.amazonaws.com. amazonaws.com."),
            ("1.2.0.192.in-addr.arpa", "192.in-addr.arpa."),
            ("co.uk", "co.uk."),
            ("wpad", "wpad."),
            (".", "."),
        ] {
            let name: NameBuf = name.parse().unwrap();
            let domains = Vec::from_iter(registered(name.as_name()).iter().map(Name::to_string));
            assert_eq!(domains.join(" "), want);
        }
    }
}
