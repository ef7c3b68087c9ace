//! `generate`: writes a mix as a message file, for `pith import` or another tool.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use pith_protocol::message_file;
use pith_settings::parse;

use crate::files;
use crate::traffic::{Mix, Model};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The file to write. It must not exist yet. - is standard output
    file: PathBuf,
    #[arg(long, value_enum, default_value_t = Mix::Resolver)]
    mix: Mix,
    /// How many answers to write. With --mix flood, every other one is for a random subdomain
    #[arg(long, default_value = "1M", value_parser = parse::count)]
    entries: u64,
    /// The same seed gives the same file
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(Arguments { file, mix, entries, seed }: Arguments) -> Result<()> {
    let write = || {
        let mut out = BufWriter::new(files::create_new(&file)?);
        let (model, mut scratch, mut framed) = (Model::new(mix, seed), Vec::new(), Vec::new());
        for place in 0..entries {
            let number =
                if mix == Mix::Flood { place / 2 + place % 2 * Model::FLOOD } else { place };
            framed.clear();
            message_file::write(model.entry(number, &mut scratch).response, &mut framed);
            out.write_all(&framed)?;
        }
        out.flush()
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
