//! Sends requests in batches over many connections from one thread.
//!
//! A connection carries one batch of up to `depth` requests at a time. Requests wait in their lane
//! until one of its connections is free. The clock is read once a batch.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use pith_settings::parse::Socket;

use super::connection::Connection;
use super::lanes::Lanes;
use super::session::{Session, TICK};
use super::stores::Stores;
use super::{Endpoint, Observer, Plan, Script, Tally, link};
use crate::dialect::Dialect;

/// How many batches may wait for each connection. A paced request that finds no room is drawn
/// later, and its latency still counts from when it was due.
const BACKLOG: usize = 8;

/// Open connections to the servers.
pub struct Driver<D> {
    poll: Poll,
    /// Each with the number of its lane.
    connections: Vec<(Connection<D>, usize)>,
    lanes: Lanes,
    stores: Stores,
    plan: Plan,
    /// How many connections have a batch in flight.
    busy: usize,
}

impl<D: Dialect> Driver<D> {
    /// Opens the plan's number of connections to each endpoint.
    pub fn connect(endpoints: &[Endpoint], dialect: &D, plan: Plan) -> Result<Self> {
        let (poll, count) = (Poll::new()?, plan.shape.connections as usize);
        let (mut connections, mut lanes) = (Vec::new(), Lanes::default());
        for endpoint in endpoints {
            let (first, shards) = endpoint.connect(0)?;
            let (own_lanes, mut first) = (lanes.add(endpoint.node, shards, count), Some(first));
            for (place, lane) in own_lanes.cycle().take(count).enumerate() {
                let link = match first.take() {
                    Some(link) => link,
                    None => endpoint.connect(place % shards)?.0,
                };
                link.socket().set_nonblocking(true)?;
                // These never fill up, and would wake the thread each time that they are drained.
                let is_unix = matches!(endpoint.address, Socket::Unix(_));
                let interest = match endpoint.is_udp || (is_unix && plan.shape.depth == 1) {
                    true => Interest::READABLE,
                    false => Interest::READABLE | Interest::WRITABLE,
                };
                let (socket, token) = (link.socket().as_raw_fd(), Token(connections.len()));
                poll.registry().register(&mut SourceFd(&socket), token, interest)?;
                lanes.all[lane].free.push_back(connections.len());
                connections.push((Connection::new(link, dialect.clone()), lane));
            }
        }
        let stores = Stores::new(BACKLOG * plan.shape.depth as usize * connections.len());
        Ok(Self { poll, connections, lanes, stores, plan, busy: 0 })
    }

    /// Runs the script until it ends or time is up, and waits for the last replies. A wrong answer
    /// is an error.
    pub fn run<'a>(&mut self, script: &'a mut impl Script, observe: Observer<'a>) -> Result<Tally> {
        let mut session = Session::new(script, self.plan, observe);
        let mut events = Events::with_capacity(1024);
        let (mut last_heard, mut waited) = (Instant::now(), Duration::ZERO);
        loop {
            session.keep_time()?;
            let (began, busy_before) = (Instant::now(), self.busy);
            self.dispatch(&mut session)?;
            if session.next.is_none() && self.busy == 0 {
                return session.finish(self.plan.spin.then_some(waited));
            }
            let idle_from = if self.busy == busy_before { began } else { Instant::now() };
            match self.poll.poll(&mut events, Some(self.timeout(&session))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            if events.is_empty() && session.tally.is_warm {
                waited += idle_from.elapsed();
            }
            if !events.is_empty() || self.busy == 0 {
                last_heard = began;
            }
            ensure!(began - last_heard < link::PATIENCE, link::silence());
            for event in &events {
                self.serve(event.token().0, event.is_readable() || event.is_error(), &mut session)?;
                self.dispatch(&mut session)?;
            }
        }
    }

    /// Sleeps only through whole milliseconds, since a timeout is rounded up to one.
    fn timeout(&self, session: &Session<'_, impl Script>) -> Duration {
        let could_send = self.busy < self.connections.len() && self.room() > 0;
        match if could_send { session.until_due() } else { TICK }.as_millis() as u64 {
            millis if millis > 2 && self.busy == 0 => Duration::from_millis(millis - 2),
            _ if self.plan.spin => Duration::ZERO,
            millis => Duration::from_millis(millis),
        }
    }

    /// How many more requests the lanes may hold.
    fn room(&self) -> usize {
        let waiting = self.lanes.all.iter().map(|lane| lane.waiting.len()).sum();
        (BACKLOG * self.plan.shape.depth as usize * self.connections.len()).saturating_sub(waiting)
    }

    /// Gives each free connection a batch, as far as there are requests to send.
    fn dispatch(&mut self, session: &mut Session<'_, impl Script>) -> Result<()> {
        loop {
            for number in 0..self.lanes.all.len() {
                while let Some(&index) = self.lanes.all[number].free.front() {
                    self.draw(number, session);
                    let lane = &mut self.lanes.all[number];
                    if lane.waiting.is_empty() {
                        break;
                    }
                    lane.free.pop_front();
                    self.busy += 1;
                    self.connections[index].0.send(&mut lane.waiting, self.plan, session)?;
                }
            }
            // Drawing for one lane can fill another that has been passed.
            if self.lanes.all.iter().all(|lane| lane.waiting.is_empty() || lane.free.is_empty()) {
                return Ok(());
            }
        }
    }

    /// Moves ops that are due into their lanes, until lane `wanted` has a full batch.
    fn draw(&mut self, wanted: usize, session: &mut Session<'_, impl Script>) {
        let (horizon, depth) = (session.horizon(), self.plan.shape.depth as usize);
        if let [only] = &mut self.lanes.all[..] {
            let due = (only.waiting.len()..depth).map_while(|_| session.take_due(horizon));
            return due.for_each(|op| only.waiting.push_back(op));
        }
        let mut room = self.room();
        while self.lanes.all[wanted].waiting.len() < depth
            && room > 0
            && let Some(op) = session.take_due(horizon)
        {
            let lane = self.lanes.of(session.script.entry(op.number).key.question.name);
            self.lanes.all[lane].waiting.push_back(op);
            room -= 1;
        }
    }

    /// Sends and reads what a connection is ready for.
    fn serve(
        &mut self,
        index: usize,
        is_readable: bool,
        session: &mut Session<'_, impl Script>,
    ) -> Result<()> {
        let (connection, lane) = &mut self.connections[index];
        let (lane, was_busy) = (&mut self.lanes.all[*lane], connection.is_busy());
        connection.flush()?;
        if is_readable {
            connection.receive(session, &mut self.stores, &mut lane.waiting)?;
        }
        if was_busy && !connection.is_busy() {
            lane.free.push_back(index);
            self.busy -= 1;
        }
        Ok(())
    }
}
