//! `pith get`

use std::process::ExitCode;

use clap::Args;
use domain::base::iana::{Class, Rtype};
use pith_client::Client;
use pith_protocol::dns::{self, NameBuf};
use pith_protocol::{GetOptions, Key, Subnet};
use serde_json::json;

use crate::dig;
use crate::output::Output;

#[derive(Args)]
pub struct Question {
    name: NameBuf,

    /// Such as AAAA, TYPE65 or 65
    #[arg(value_name = "TYPE", default_value = "A", value_parser = parse_type)]
    rtype: Rtype,

    #[arg(long, default_value = "IN")]
    class: Class,

    /// Ask with the DO bit, for the entry that has signatures
    #[arg(long, visible_alias = "do")]
    dnssec: bool,

    /// Ask with the CD bit, for the entry that was not validated
    #[arg(long)]
    cd: bool,

    /// Ask for a client's subnet, such as 192.0.2.0/24
    #[arg(long)]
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
    let question = dns::Question {
        name: asked.name.as_name(),
        qtype: asked.rtype.to_int(),
        qclass: asked.class.to_int(),
    };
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
        eprintln!(
            "pith: miss for {} {}; an expired answer needs --stale, one fetched with DO, CD or a subnet needs --dnssec, --cd or --subnet, and Redis entries are never shown",
            asked.name, asked.rtype
        );
        output.print("", json!({ "hit": false }))?;
        return Ok(ExitCode::FAILURE);
    };
    let dig = dig::format(&wire)?;
    let hex: String = wire.iter().map(|byte| format!("{byte:02x}")).collect();
    let text = format!("{dig}{}", if found.stale { ";; STALE" } else { "" });
    output.print(&text, json!({ "hit": true, "stale": found.stale, "text": dig, "hex": hex }))?;
    Ok(ExitCode::SUCCESS)
}

fn parse_type(text: &str) -> Result<Rtype, &'static str> {
    text.parse()
        .map(Rtype::from_int)
        .or_else(|_| text.parse())
        .map_err(|_| "not a record type, such as AAAA, TYPE65 or 65")
}
