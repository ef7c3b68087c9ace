//! `pith import` and `pith export`

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use pith_client::{Client, Error};
use pith_protocol::dns::{Header, Name, Parser, Question};
use pith_protocol::{Key, Refusal, message_file};
use serde_json::json;

use crate::output::{Output, progress};

/// How much of the file is stored at a time.
const CHUNK: usize = 256 << 10;

#[derive(Default)]
struct Imported {
    stored: u64,
    refused: BTreeMap<Refusal, u64>,
}

pub async fn import(
    client: &Client,
    namespace: u32,
    path: &Path,
    output: Output,
) -> anyhow::Result<()> {
    let (input, length): (Box<dyn Read>, _) = if path == "-" {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        let length = file.metadata()?.len();
        (Box::new(file), Some(length))
    };
    let bar = progress(length, "{bar:30} {bytes} of {total_bytes}, {eta} left");
    let mut reader = message_file::Reader::new(BufReader::with_capacity(CHUNK, input));
    let (mut imported, mut chunk) = (Imported::default(), Vec::new());
    loop {
        let read = reader
            .next_message()
            .map(|message| message.map(|message| message_file::write(message, &mut chunk)));
        if chunk.len() < CHUNK && matches!(read, Ok(Some(()))) {
            continue;
        }
        let stored = imported.store(client, namespace, &chunk).await;
        let stopped = || {
            format!("the import of {path:?} stopped after storing {} responses", imported.stored)
        };
        stored.with_context(stopped)?;
        if read.with_context(stopped)?.is_none() {
            break;
        }
        chunk.clear();
        bar.set_position(reader.offset());
    }
    drop(bar);

    let Imported { stored, refused } = imported;
    let total: u64 = refused.values().sum();
    let mut text = format!("stored {stored} of {} responses; refused {total}\n", stored + total);
    text.extend(
        refused
            .iter()
            .map(|(refusal, count)| format!("{count:>9}  {}: {refusal}\n", refusal.label())),
    );
    let reasons: BTreeMap<_, _> =
        refused.iter().map(|(refusal, count)| (refusal.label(), count)).collect();
    Ok(output.print(&text, json!({ "messages": stored + total, "stored": stored, "refused": total, "refusals": reasons }))?)
}

impl Imported {
    async fn store(&mut self, client: &Client, namespace: u32, chunk: &[u8]) -> Result<(), Error> {
        let mut parser = Parser::new();
        let keyed = message_file::messages(chunk)
            .map(|message| (key_of(&mut parser, message, namespace), message));
        for result in client.put_many(&keyed.collect::<Vec<_>>()).await {
            match result {
                Ok(()) => self.stored += 1,
                Err(Error::Refused(refusal)) => *self.refused.entry(refusal).or_default() += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A message that gives no key goes to the server all the same, which knows best why to refuse it.
fn key_of<'a>(parser: &mut Parser, message: &'a [u8], namespace: u32) -> Key<'a> {
    let question = Question::read(message, Header::LEN).unwrap_or(Question::new(Name::ROOT, 0));
    match parser.parse(message).map(|parsed| Key::of(&parsed, namespace)) {
        Ok(Ok(key)) => Key { question, ..key },
        _ => Key { namespace, ..question.into() },
    }
}

pub async fn export(
    client: &Client,
    namespace: u32,
    path: &Path,
    output: Output,
) -> anyhow::Result<()> {
    let context = || format!("cannot write {path:?}");
    if path == "-" {
        ensure!(!output.json, "--json and an export to standard output would mix");
        return copy(client, namespace, &mut io::stdout()).await.map(drop);
    }
    let count = if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        copy(client, namespace, &mut File::create(path).with_context(context)?).await?
    } else {
        let target =
            fs::canonicalize(path).or_else(|_| std::path::absolute(path)).with_context(context)?;
        let mode = fs::metadata(path)
            .map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
        let file = tempfile::Builder::new()
            .permissions(mode)
            .tempfile_in(target.parent().with_context(context)?);
        let mut file = file.with_context(context)?;
        let count = copy(client, namespace, &mut file).await?;
        file.persist(target).with_context(context)?;
        count
    };
    Ok(output.print(&format!("exported {count} responses"), json!({ "exported": count }))?)
}

async fn copy(client: &Client, namespace: u32, file: &mut impl Write) -> anyhow::Result<u64> {
    let (mut export, bar) =
        (client.export(namespace)?, progress(None, "{spinner} {human_pos} responses, {elapsed}"));
    while let Some(part) = export.next_part().await? {
        file.write_all(&part)?;
        bar.inc(message_file::messages(&part).count() as u64);
    }
    file.flush()?;
    Ok(bar.position())
}
