//! The two ends of the benchmark: stub resolvers that check each reply, and an upstream that counts.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pith_loadgen::traffic::{Answers, Entry};
use pith_protocol::dns::{Builder, Edns, Flags, Header, Parser, Question, Record};

use crate::check::records;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Upstream {
    pub address: SocketAddr,
    queries: Arc<AtomicU64>,
}

pub struct Asker {
    /// Each with the first entry of its open window, and how many that has.
    sockets: Vec<(UdpSocket, usize, usize)>,
    depth: usize,
    /// Goes on from round to round, so that no name comes again soon.
    next: usize,
    parsers: [Parser; 2],
}

impl Upstream {
    pub fn start(answers: Arc<Answers>) -> Result<Self> {
        let (socket, queries) = (UdpSocket::bind("127.0.0.1:0")?, Arc::new(AtomicU64::new(0)));
        let upstream = Self { address: socket.local_addr()?, queries: Arc::clone(&queries) };
        std::thread::spawn(move || {
            let responses = answers.iter().map(|entry| (entry.key.question, entry.response));
            let (responses, mut query): (HashMap<_, _>, _) = (responses.collect(), [0; 512]);
            while let Ok((len, peer)) = socket.recv_from(&mut query) {
                queries.fetch_add(1, Relaxed);
                let question = Question::read(&query[..len], Header::LEN).ok();
                if let Some(response) = question.and_then(|question| responses.get(&question)) {
                    // The asker notices a reply that is lost.
                    let _ = socket.send_to(&[&query[..2], &response[2..]].concat(), peer);
                }
            }
        });
        Ok(upstream)
    }

    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }
}

impl Asker {
    pub fn new(server: SocketAddr, sockets: u16, depth: u16) -> Result<Self> {
        let open = |_| {
            let socket = UdpSocket::bind("127.0.0.1:0")?;
            socket.connect(server)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Ok((socket, 0, 0))
        };
        let sockets = (0..sockets).map(open).collect::<Result<_>>()?;
        Ok(Self { sockets, depth: depth.into(), next: 0, parsers: Default::default() })
    }

    /// Asks for the next `count` entries. Each socket in turn takes its replies and sends more.
    pub fn ask(&mut self, answers: &Answers, count: usize) -> Result<()> {
        let (end, mut query, mut reply) = (self.next + count, Vec::new(), [0; 2048]);
        let entry = |number: usize| answers.get(number % answers.len());
        while self.next < end || self.sockets.iter().any(|&(_, _, open)| open > 0) {
            for (socket, first, open) in &mut self.sockets {
                for _ in 0..*open {
                    let len = socket.recv(&mut reply).context("a query was lost")?;
                    let asked = entry(*first + usize::from(Header::read(&reply[..len])?.id));
                    check(&mut self.parsers, asked, &reply[..len])?;
                }
                (*first, *open) = (self.next, self.depth.min(end - self.next));
                self.next += *open;
                for id in 0..*open {
                    query.clear();
                    let mut builder = Builder::new(
                        &mut query,
                        id as u16,
                        Flags::RD,
                        entry(*first + id).key.question,
                    );
                    builder.edns(&Edns::new(false, &[])).finish()?;
                    socket.send(&query)?;
                }
            }
        }
        Ok(())
    }
}

/// The records may come in any order, since both sides rotate them.
fn check([first, second]: &mut [Parser; 2], entry: Entry<'_>, reply: &[u8]) -> Result<()> {
    let (want, got) = (first.parse(entry.response)?, second.parse(reply)?);
    let is_given =
        |wanted: &Record| records(&got).any(|record| got.data(record) == want.data(wanted));
    let is_right = got.question() == want.question()
        && got.header().flags == want.header().flags
        && records(&got).count() == records(&want).count()
        && records(&want).all(is_given);
    ensure!(is_right, "wrong answer for {}", entry.key.question.name);
    Ok(())
}
