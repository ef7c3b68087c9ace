//! DNS names, and the names of nodes.

use std::borrow::Cow;

use idna::AsciiDenyList;
use pith_protocol::dns::NameBuf;

use super::invalid::{Invalid, invalid};

const MAX_NODE_NAME: usize = 253;

/// Reads one DNS name, in Unicode or with the escapes of a zone file. The last dot is optional.
pub fn name(text: &str) -> Result<NameBuf, Invalid> {
    one_name(&to_ascii(text.trim())?)
}

/// A [`name`] that selects entries. With a wildcard it would select next to none, and say nothing.
pub fn zone(text: &str) -> Result<NameBuf, Invalid> {
    let text = to_ascii(text.trim())?;
    if text.contains('*') {
        return Err(invalid(
            r"there are no wildcards; a zone such as example.com covers every name under it, and \042 is a literal *",
        ));
    }
    one_name(&text)
}

fn one_name(text: &str) -> Result<NameBuf, Invalid> {
    let is_odd = |c: char| !c.is_ascii_graphic() || ",;:\"'@".contains(c);
    // The zones of RFC 2317 have a slash, but in their first label.
    let has_path = text.split_once('/').is_some_and(|(host, _)| {
        text.ends_with('/') || (host.contains('.') && !text.to_lowercase().contains(".arpa"))
    });
    // A backslash makes the next character part of the label.
    let escaped = |at: usize| text[..at].ends_with('\\');
    let odd = text.char_indices().find(|&(at, c)| is_odd(c) && !escaped(at)).map(|(_, c)| c);
    if let Some(odd) = odd.or(has_path.then_some('/')) {
        return Err(invalid(format_args!(
            r"give one name, not a list or a URL; \{:03} is a literal {odd:?}",
            u32::from(odd)
        )));
    }
    if text.is_empty() {
        return Err(invalid("the name is empty; the root is ."));
    }
    text.parse().map_err(|error| invalid(format_args!("it is not a DNS name: {error}")))
}

/// Spells a Unicode name as DNS does (UTS 46), so that `bücher.test` is `xn--bcher-kva.test`.
pub(super) fn to_ascii(text: &str) -> Result<Cow<'_, str>, Invalid> {
    if text.is_ascii() {
        return Ok(text.into());
    }
    idna::domain_to_ascii_cow(text.as_bytes(), AsciiDenyList::new(true, "\\,;:/@\"'"))
        .map_err(|_| invalid("it is not one valid international name; give its xn-- form"))
}

/// Reads the name by which clients know a node.
pub fn node_name(text: &str) -> Result<String, Invalid> {
    let text = text.trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
    if text.is_empty() || text.len() > MAX_NODE_NAME || !text.bytes().all(is_plain) {
        return Err(invalid(format_args!(
            "a node's name is 1 to {MAX_NODE_NAME} letters, digits, dots, colons, - and _"
        )));
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::invalid::assert_reads;

    #[test]
    fn a_zone_is_one_name_in_any_script() {
        let same = |text: &str| text.parse::<NameBuf>().unwrap();
        assert_reads(
            zone,
            &[
                (" A.test. ", same("a.test")),
                (".", same(".")),
                ("_sip._udp.BÜCHER.test", same("_sip._udp.xn--bcher-kva.test")),
                ("bu\u{308}cher。test.", same("xn--bcher-kva.test")),
                ("faß.test", same("xn--fa-hia.test")),
                (r"a\ b\042.test", same(r"a\032b*.test")),
                ("5.0/25.2.0.192.in-addr.arpa", same("5.0/25.2.0.192.in-addr.arpa")),
            ],
            &[
                ("*.a.test", "no wildcards"),
                ("＊.a.test", "no wildcards"),
                ("a.test,b.test", "not a list"),
                ("a.test b.test", "not a list"),
                ("\"a.test\"", "not a list"),
                ("https://a.test", "URL"),
                ("a.test/page", "URL"),
                ("ü.test，b.test", "international"),
                ("a..test", "not a DNS name"),
                (" ", "empty"),
            ],
        );
        assert_eq!(name("*.a.test"), Ok(same("*.a.test")));
    }

    #[test]
    fn a_node_name_is_plain() {
        let refused = [("", "1 to 253"), ("a b", "letters"), ("$(POD)", "letters")];
        assert_reads(node_name, &[("pith-0.eu_1", "pith-0.eu_1")], &refused);
    }
}
