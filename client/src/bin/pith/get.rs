//! `pith get`

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use domain::base::iana::{Class, Rtype};
use pith_client::Client;
use pith_protocol::dns::{self, NameBuf};
use pith_protocol::{GetOptions, Key, Subnet};
use pith_settings::parse;
use serde_json::json;

use crate::dig;
use crate::output::Output;

#[derive(Args)]
#[command(override_usage = "pith get [OPTIONS] <NAME> [TYPE]\n       pith get [OPTIONS] -x <ADDR>")]
pub struct Question {
    /// The name, which may be in Unicode
    #[arg(required_unless_present = "reverse", value_parser = parse::name)]
    name: Option<NameBuf>,

    /// Ask for the PTR record of an IP address, in place of NAME and TYPE
    #[arg(short = 'x', long, value_name = "ADDR", conflicts_with = "name")]
    reverse: Option<IpAddr>,

    /// Such as AAAA, TYPE65 or 65
    #[arg(value_name = "TYPE", default_value = "A", value_parser = parse_type)]
    rtype: Rtype,

    /// The class, such as IN or CH
    #[arg(long, default_value = "IN")]
    class: Class,

    /// Ask with the DO bit, for the entry that has signatures
    #[arg(long, visible_alias = "do")]
    dnssec: bool,

    /// Ask with the CD bit, for the entry that was not validated
    #[arg(long)]
    cd: bool,

    /// Ask for a client's subnet, such as 192.0.2.0/24
    #[arg(long, value_name = "NETWORK", value_parser = parse_subnet)]
    subnet: Option<Subnet>,

    /// Accept an expired answer
    #[arg(long)]
    stale: bool,
}

pub async fn run(
    client: &Client,
    namespace: u32,
    asked: &Question,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let (name, rtype) = match (asked.reverse, &asked.name) {
        (Some(address), _) => (reverse_name(address)?, Rtype::PTR),
        (None, name) => (name.clone().context("give a name")?, asked.rtype),
    };
    let question =
        dns::Question { name: name.as_name(), qtype: rtype.to_int(), qclass: asked.class.to_int() };
    let key = Key {
        namespace,
        question,
        dnssec_ok: asked.dnssec,
        checking_disabled: asked.cd,
        subnet: asked.subnet,
    };
    let found =
        client.lookup(&key, GetOptions { allow_stale: asked.stale, want_lease: false }).await?;
    let Some(wire) = found.answer else {
        eprintln!("pith: miss for {name} {rtype}; {}", hint_for_miss(asked));
        output.print("", json!({ "hit": false }))?;
        return Ok(ExitCode::FAILURE);
    };
    let dig = dig::format(&wire)?;
    let hex: String = wire.iter().map(|byte| format!("{byte:02x}")).collect();
    let text = format!("{dig}{}", if found.stale { ";; STALE" } else { "" });
    output.print(&text, json!({ "hit": true, "stale": found.stale, "text": dig, "hex": hex }))?;
    Ok(ExitCode::SUCCESS)
}

fn hint_for_miss(asked: &Question) -> String {
    let typed = asked.name.as_ref().map(ToString::to_string).unwrap_or_default();
    if let Ok(address) = typed.trim_end_matches('.').parse::<IpAddr>() {
        return format!("for an address's PTR record, use `pith get -x {address}`");
    }
    format!(
        "{}an answer that was fetched with DO, CD or a subnet needs --dnssec, --cd or --subnet; `pith list --name` shows every entry for a name, Redis entries too",
        if asked.stale { "" } else { "an expired answer needs --stale; " }
    )
}

fn reverse_name(address: IpAddr) -> anyhow::Result<NameBuf> {
    Ok(domain::base::Name::<Vec<u8>>::reverse_from_addr(address)?.to_string().parse()?)
}

fn parse_subnet(text: &str) -> Result<Subnet, parse::Invalid> {
    parse::client_network(text).map(|network| Subnet::new(network.addr(), network.prefix_len()))
}

fn parse_type(text: &str) -> Result<Rtype, &'static str> {
    text.parse()
        .map(Rtype::from_int)
        .or_else(|_| text.parse())
        .map_err(|_| "not a record type, such as AAAA, TYPE65 or 65")
}
