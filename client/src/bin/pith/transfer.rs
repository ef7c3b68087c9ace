//! `pith import` and `pith export`

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use pith_client::{Client, Error};
use pith_protocol::dns::{Header, Name, Parser, Question};
use pith_protocol::{Key, Refusal, message_file};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::{Output, counted, progress};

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
            format!(
                "the import of {path:?} stopped after storing {}",
                counted(imported.stored, "response")
            )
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
    let mut text =
        format!("stored {stored} of {}; refused {total}\n", counted(stored + total, "response"));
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
        // Second copies are sent behind, and would be lost if the command ended first.
        client.flush().await;
        Ok(())
    }
}

/// A message that gives no key goes to the server all the same, which knows best why to refuse it.
fn key_of<'a>(parser: &mut Parser, message: &'a [u8], namespace: u32) -> Key<'a> {
    Key::of_unchecked(message, namespace, parser).unwrap_or_else(|| {
        let question = Question::read(message, Header::LEN).unwrap_or(Question::new(Name::ROOT, 0));
        Key { namespace, ..question.into() }
    })
}

pub async fn export(
    client: &Client,
    namespace: u32,
    path: &Path,
    output: Output,
) -> anyhow::Result<()> {
    let context = || format!("cannot write {path:?}");
    if path == "-" || path == "/dev/stdout" {
        ensure!(!output.json, "--json and an export to standard output would mix");
        return copy(client, namespace, &mut io::stdout(), path).await.map(drop);
    }
    let existing = fs::metadata(path).ok();
    let count = if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        copy(client, namespace, &mut File::create(path).with_context(context)?, path).await?
    } else {
        // Caught from before the temporary file is made, so that it is not left behind.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let stop = async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        };
        let mut file = Replacement::begin(path, existing).with_context(context)?;
        let count = tokio::select! {
            count = copy(client, namespace, &mut file.temporary, path) => count?,
            () = stop => bail!("the export was interrupted, so {path:?} is as it was"),
        };
        file.commit().with_context(context)?;
        count
    };
    Ok(output
        .print(&format!("exported {}", counted(count, "response")), json!({ "exported": count }))?)
}

struct Replacement {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    fn begin(path: &Path, existing: Option<Metadata>) -> io::Result<Self> {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let kept = existing.map(|existing| existing.permissions());
        let temporary = tempfile::Builder::new()
            .permissions(kept.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(target.parent().unwrap_or(&target))?;
        // The umask is for new files only.
        kept.map(|kept| temporary.as_file().set_permissions(kept)).transpose()?;
        Ok(Self { temporary, target })
    }

    fn commit(self) -> io::Result<()> {
        self.temporary.as_file().sync_all()?;
        Ok(self.temporary.persist(self.target).map(drop)?)
    }
}

async fn copy(
    client: &Client,
    namespace: u32,
    file: &mut impl Write,
    path: &Path,
) -> anyhow::Result<u64> {
    let context = || format!("cannot write {path:?}");
    let (mut export, bar) =
        (client.export(namespace)?, progress(None, "{spinner} {human_pos} responses, {elapsed}"));
    while let Some(part) = export.next_part().await? {
        file.write_all(&part).with_context(context)?;
        bar.inc(message_file::messages(&part).count() as u64);
    }
    file.flush().with_context(context)?;
    Ok(bar.position())
}
