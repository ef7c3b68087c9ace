//! Prints a response in dig's layout. Text from the response is escaped.

use std::fmt::Write;

use domain::base::iana::{Class, ExtendedErrorCode, Rcode, Rtype};
use domain::base::rdata::ParseAnyRecordData;
use domain::base::zonefile_fmt::{DisplayKind, ZonefileFmt};
use domain::base::{ParsedName, UnknownRecordData};
use domain::dep::octseq::Parser as Octets;
use domain::rdata::AllRecordData;
use pith_protocol::dns::{Edns, Flags, Header, Message, Parser, Record, Section, option, rtype};

const FLAGS: [(Flags, &str); 5] = [
    (Flags::QR, " qr"),
    (Flags::RD, " rd"),
    (Flags::RA, " ra"),
    (Flags::AD, " ad"),
    (Flags::CD, " cd"),
];

pub fn format(wire: &[u8]) -> anyhow::Result<String> {
    let mut parser = Parser::new();
    let message = parser.parse(wire)?;
    let Header { id, flags, records: [answers, authorities, additionals], .. } = message.header();
    let set: String =
        FLAGS.iter().filter(|(flag, _)| flags.has(*flag)).map(|(_, name)| *name).collect();
    let mut text = format!(
        ";; ->>HEADER<<- opcode: QUERY, status: {}, id: {id}\n",
        Rcode::masked_from_int(flags.rcode())
    );
    writeln!(
        text,
        ";; flags:{set}; QUERY: 1, ANSWER: {answers}, AUTHORITY: {authorities}, ADDITIONAL: {additionals}"
    )?;
    if let Some(edns) = message.edns() {
        write_edns(&edns, &mut text)?;
    }
    let question = message.question();
    let (class, qtype) = (Class::from_int(question.qclass), Rtype::from_int(question.qtype));
    writeln!(text, "\n;; QUESTION SECTION:\n;{}\t\t{class}\t{qtype}", question.name)?;

    let mut section = None;
    for record in message.records().iter().filter(|record| record.rtype != rtype::OPT) {
        if section.replace(record.section) != Some(record.section) {
            let name = match record.section {
                Section::Answer => "ANSWER",
                Section::Authority => "AUTHORITY",
                Section::Additional => "ADDITIONAL",
            };
            writeln!(text, "\n;; {name} SECTION:")?;
        }
        writeln!(text, "{}", record_line(&message, record)?)?;
    }
    writeln!(text, "\n;; MSG SIZE  rcvd: {}", wire.len())?;
    Ok(text)
}

/// The record as a zone file has it.
pub fn record_line(message: &Message<'_>, record: &Record) -> anyhow::Result<String> {
    let (owner, class, rtype) =
        (message.owner(record), Class::from_int(record.class), Rtype::from_int(record.rtype));
    Ok(format!("{owner}\t{}\t{class}\t{rtype}\t{}", record.ttl, data_text(message, record)?))
}

fn write_edns(edns: &Edns<'_>, text: &mut String) -> anyhow::Result<()> {
    let flags = if edns.dnssec_ok { " do" } else { "" };
    writeln!(
        text,
        "\n;; OPT PSEUDOSECTION:\n; EDNS: version: {}, flags:{flags}; udp: {}",
        edns.version, edns.udp_size
    )?;
    if let Some(subnet) = edns.client_subnet()? {
        writeln!(text, "; CLIENT-SUBNET: {}/{}", subnet.source, subnet.scope)?;
    }
    let errors = edns.iter().filter(|&(code, _)| code == option::EXTENDED_ERROR);
    for (&code, words) in errors.filter_map(|(_, value)| value.split_first_chunk()) {
        let code = u16::from_be_bytes(code);
        writeln!(
            text,
            "; EDE: {code} ({}): ({})",
            ExtendedErrorCode::from_int(code),
            words.escape_ascii()
        )?;
    }
    Ok(())
}

/// Zone-file form, or that of RFC 3597 for data that has no printable one.
fn data_text(message: &Message<'_>, record: &Record) -> anyhow::Result<String> {
    let (mut data, rtype, mut text) = (Vec::new(), Rtype::from_int(record.rtype), String::new());
    message.expand_data(record, &mut data);
    let mut octets = Octets::from_ref(&data[..]);
    if let Ok(parsed) =
        AllRecordData::<&[u8], ParsedName<&[u8]>>::parse_any_rdata(rtype, &mut octets)
        && octets.remaining() == 0
        && write!(text, "{}", parsed.display_zonefile(DisplayKind::Simple)).is_ok()
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    {
        return Ok(text);
    }
    Ok(UnknownRecordData::from_octets(rtype, &data[..])?.to_string())
}
