//! `pith purge`

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use clap::Args;
use pith_client::Client;
use pith_protocol::{Purge, PurgeBuf, Purged};
use serde_json::json;

use crate::output::{Output, counted, with_spinner};
use crate::report::{Facts, report};
use crate::zone_list::{self, Typed};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// Entries that have one of these names as their question, as an alias target, or as the owner
    /// of any record. For a zone's own name, that includes its negative answers
    #[arg(long, num_args = 1.., value_parser = Typed::parse)]
    name: Vec<Typed>,

    /// The same, for these names and every name under them
    #[arg(long, num_args = 1.., value_parser = Typed::parse)]
    zone: Vec<Typed>,

    /// The same, for the zone on each line of a file; - for standard input
    #[arg(long, value_name = "FILE")]
    zones_from: Option<PathBuf>,

    /// Every entry, Redis values of any kind too
    #[arg(long)]
    all: bool,
}

impl Target {
    pub fn read(&self) -> anyhow::Result<Vec<PurgeBuf>> {
        let typed = || self.name.iter().chain(&self.zone);
        // `--zone example. com` or `--name a.test AAAA` would purge far more than was meant.
        if let (Some(word), 2..) = (typed().find(|typed| typed.is_bare_word), typed().count()) {
            bail!(
                "nothing was purged: among several names, a top-level domain needs its dot, as in {}",
                word.name
            );
        }
        let listed = self.zones_from.as_deref().map(zone_list::read).transpose()?;
        let names = self.name.iter().map(|typed| Purge::Name(typed.name.as_name()));
        let zones = self.zone.iter().map(|typed| &typed.name).chain(listed.iter().flatten());
        let zones = zones.map(|zone| Purge::Zone(zone.as_name()));
        Ok(names.chain(zones).chain(self.all.then_some(Purge::All)).map(Purge::to_buf).collect())
    }
}

pub async fn run(client: &Client, targets: &[PurgeBuf], output: Output) -> anyhow::Result<()> {
    let targets: Vec<_> = targets.iter().map(PurgeBuf::as_purge).collect();
    let results = with_spinner("purging", client.purge_many(&targets)).await;
    let mut total = Purged::default();
    results.iter().flat_map(|node| &node.result).for_each(|&purged| total += purged);
    let reported = report(client, &results, describe(&total), describe, output, "the purge missed");
    let reached = results.iter().filter(|node| node.result.is_ok()).count();
    match reported {
        Err(error) if (1..results.len()).contains(&reached) => {
            Err(anyhow!("{error}; clients hand a node the purges that it lacks when it returns"))
        }
        reported => reported,
    }
}

fn describe(purged: &Purged) -> Facts {
    let kept = match purged.opaque {
        0 => String::new(),
        1 => "; kept 1 Redis value that is not a DNS message".into(),
        count => format!("; kept {count} Redis values that are not DNS messages"),
    };
    (format!("removed {}{kept}", counted(purged.removed, "entry")), json!(purged))
}
