//! The rows that move or search a whole cache: `pith` against `redis-cli`, and a restart.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pith_protocol::message_file;

use super::{Entrant, Row, Turn};
use crate::dialect::{Dialect, Form, Resp};
use crate::driver::Plan;
use crate::figures::Metric;
use crate::process::{self, Scratch};
use crate::target::{ABSENT_ZONE, Measured, Server, Setup, Target};

pub struct SavingTurn<'a> {
    setup: Setup<'a>,
    server: Server,
    /// Holds what is imported and exported.
    files: Scratch,
}

impl<'a> SavingTurn<'a> {
    pub fn begin(entrant: Entrant<'a>, rows: &[Row]) -> Result<Self> {
        let Entrant { arguments, workload, target, label, .. } = entrant;
        let setup = Setup {
            shards: arguments.shards,
            allocator: arguments.allocator,
            snapshots: Some(Arc::new(Scratch::new()?)),
            ..Setup::new(&workload.answers)
        };
        let mut server = Server::start(target, &setup)?;
        server.label = label;
        if !rows.contains(&Row::Import) {
            server.measure("fill", &workload.pool().fill(), Plan::whole(arguments.shape()))?;
        }
        Ok(Self { setup, server, files: Scratch::new()? })
    }

    fn is_pith(&self) -> bool {
        self.server.target == Target::Pith
    }

    /// Every entry, as a message file for pith and as commands for Redis.
    fn write_input(&self) -> Result<File> {
        let path = self.files.path().join("input");
        let mut file = BufWriter::new(File::create(&path)?);
        let (mut resp, mut bytes) = (Resp::new(Form::Native, false), Vec::new());
        for entry in self.setup.answers.iter() {
            bytes.clear();
            match self.is_pith() {
                true => message_file::write(entry.response, &mut bytes),
                false => resp.put(0, &entry, &mut bytes),
            }
            file.write_all(&bytes)?;
        }
        // Or the kernel would write it out while the import is timed.
        file.into_inner()?.sync_all()?;
        Ok(File::open(path)?)
    }

    fn time_command(&self, row: Row) -> Result<Duration> {
        let pattern = format!("*{ABSENT_ZONE}*");
        let words: [&[&str]; 2] = match row {
            Row::Import => [&["import", "input"], &["--pipe"]],
            Row::Snapshot => [&["snapshot"], &["SAVE"]],
            Row::Export => [&["export", "output"], &["--rdb", "output"]],
            _ => [
                &["purge", "--zone", ABSENT_ZONE],
                &["--scan", "--count", "10000", "--pattern", &pattern],
            ],
        };
        let name = if self.is_pith() { "pith" } else { "redis-cli" };
        let path =
            process::find_program(name).with_context(|| format!("{name} is not on the PATH"));
        let (mut command, address) = (Command::new(path?), self.server.addresses()?[0]);
        if self.is_pith() {
            command.env_clear().args(["--timeout", "10m", "--server", &address.to_string()]);
        } else {
            command.args(["-e", "-p", &address.port().to_string()]);
        }
        command.args(words[usize::from(!self.is_pith())]).current_dir(self.files.path());
        if row == Row::Import {
            command.stdin(self.write_input()?);
        }
        let (started, output) = (Instant::now(), command.output()?);
        ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(started.elapsed())
    }

    /// The snapshot is read first, so that the page cache has it.
    fn time_restart(&mut self) -> Result<Duration> {
        self.server.control()?.snapshot()?;
        let saved = self.server.counter("entries")?;
        self.server.stop();
        let directory = self.setup.snapshots.as_ref().context("there is no snapshot")?;
        for file in std::fs::read_dir(directory.path())? {
            io::copy(&mut File::open(file?.path())?, &mut io::sink())?;
        }
        let started = Instant::now();
        self.server = Server::start(self.server.target, &self.setup)?;
        while self.server.counter("snapshot_loading")? > 0 {
            std::thread::sleep(started.elapsed() / 50);
        }
        let (time, loaded) = (started.elapsed(), self.server.counter("entries")?);
        ensure!(loaded == saved, "it loaded {loaded} entries of {saved}");
        Ok(time)
    }
}

impl Turn for SavingTurn<'_> {
    fn play(&mut self, row: Row) -> Result<Measured> {
        let time = if row == Row::Restart { self.time_restart()? } else { self.time_command(row)? };
        let entries = self.server.counter("entries")? as f64;
        Ok(Measured::of([
            (Metric::Milliseconds, 1e3 * time.as_secs_f64()),
            (Metric::Entries, entries),
        ]))
    }

    fn server(&self) -> &Server {
        &self.server
    }
}
