//! Describes one entry of a list. Whatever text comes from the entry is escaped.

use std::time::Duration;

use domain::base::iana::{Class, Rcode, Rtype};
use humantime::format_duration;
use pith_protocol::dns::{CLASS_IN, ClientSubnet, Message, Parser, Section, rtype};
use pith_protocol::{EntryPlace, Freshness, Key, ListedEntry};
use serde_json::json;

use crate::dig::record_line;
use crate::report::{Facts, NodeNames};

pub fn describe(entry: ListedEntry<'_>, node: &str, names: &NodeNames) -> anyhow::Result<Facts> {
    let mut parser = Parser::new();
    let message = parser.parse(entry.message)?;
    let (question, status) = (message.question(), message.header().flags.rcode());
    let (name, status) = (question.name.to_lowercase(), Rcode::masked_from_int(status));
    let (class, qtype) = (Class::from_int(question.qclass), Rtype::from_int(question.qtype));
    let (place, mut object) = describe_place(entry.place, &message)?;
    let (freshness, seconds_left, seconds_stale) = describe_freshness(entry.freshness);

    let unusual_class = if question.qclass == CLASS_IN { "".into() } else { format!(" {class}") };
    let mut text = format!(
        "{name}{unusual_class} {qtype}: {status}, {freshness}\n  on {}, {place}\n",
        names.label(node)
    );
    for (section, field) in Section::ALL.into_iter().zip(["answer", "authority", "additional"]) {
        let records = message.records().iter();
        let records =
            records.filter(|record| record.section == section && record.rtype != rtype::OPT);
        let lines = records.map(|record| record_line(&message, record));
        let lines = lines.collect::<anyhow::Result<Vec<_>>>()?;
        let remark = if section == Section::Answer { "".into() } else { format!("\t; {field}") };
        text.extend(lines.iter().map(|line| format!("  {line}{remark}\n")));
        object[field] = json!(lines);
    }
    for (field, value) in [
        ("node", json!(node)),
        ("node_name", json!(names.name(node))),
        ("name", json!(name.to_string())),
        ("class", json!(class.to_string())),
        ("type", json!(qtype.to_string())),
        ("status", json!(status.to_string())),
        ("stale", json!(seconds_stale.is_some())),
        ("seconds_left", json!(seconds_left)),
        ("seconds_stale", json!(seconds_stale)),
    ] {
        object[field] = value;
    }
    Ok((text, object))
}

/// All of the entry's key but its question.
fn describe_place(place: EntryPlace<'_>, message: &Message<'_>) -> anyhow::Result<Facts> {
    let namespace = match place {
        EntryPlace::Namespace(namespace) => namespace,
        EntryPlace::Redis(key) => {
            let (database, key) = (key.database, key.bytes.escape_ascii().to_string());
            let text = format!("Redis database {database}, key \"{key}\"");
            return Ok((text, json!({ "kind": "redis", "database": database, "key": key })));
        }
    };
    let Key { dnssec_ok, checking_disabled, .. } = Key::of(message, namespace)?;
    // A scope that is longer than its source serves that source alone (RFC 7871, section 7.3.1).
    let (subnet, is_exact) = match message.edns().map_or(Ok(None), |edns| edns.client_subnet())? {
        Some(ClientSubnet { source, scope }) if scope > source.prefix() => (Some(source), true),
        option => (option.map(|option| option.source.truncate(option.scope)), false),
    };
    let mut text = format!("namespace {namespace}");
    text += if dnssec_ok { ", DO" } else { "" };
    text += if checking_disabled { ", CD" } else { "" };
    if let Some(subnet) = subnet {
        text += &format!(", {} {subnet}", if is_exact { "subnet" } else { "subnets within" });
    }
    let object = json!({
        "kind": "native",
        "namespace": namespace,
        "dnssec": dnssec_ok,
        "cd": checking_disabled,
        "subnet": subnet.map(|subnet| subnet.to_string()),
        "subnet_is_exact": is_exact,
    });
    Ok((text, object))
}

/// With the seconds that are left, or those since it became stale.
fn describe_freshness(freshness: Freshness) -> (String, Option<u32>, Option<u32>) {
    let time = |seconds: u32| format_duration(Duration::from_secs(seconds.into()));
    match freshness {
        Freshness::SecondsLeft(left) => (format!("{} left", time(left)), Some(left), None),
        Freshness::SecondsStale(age) => (format!("stale for {}", time(age)), None, Some(age)),
        Freshness::NoExpiry => ("no expiry".into(), None, None),
    }
}
