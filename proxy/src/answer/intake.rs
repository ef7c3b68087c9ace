//! Takes queries in, whichever transport they came by, and gives their replies out.
//!
//! A near hit is answered on the spot, with no task, allocation or system call of its own.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrayvec::ArrayVec;
use pith_protocol::Key;
use pith_protocol::dns::{Flags, Parser, rcode};

use super::flight::Flight;
use super::flights::{Boarding, Delivery, Mailbox, Waiter, Waiting};
use super::question::Question;
use super::state::{Live, Worker};
use crate::asker::Asker;
use crate::datagrams::{BATCH, Peer};
use crate::message::query::Query;
use crate::message::reply::Outcome;
use crate::policy::Sharing;

/// A message, with no PROXY protocol header.
pub struct Incoming<'a> {
    pub wire: &'a [u8],
    pub asker: Asker,
    /// Where the reply goes. It is not the asker if a forwarder stands between.
    pub peer: Peer,
}

/// Replies that are ready to send.
#[derive(Default)]
pub struct Replies {
    /// Each reply after its 2-byte length, as on TCP.
    pub framed: Vec<u8>,
    pub each: Vec<(Range<usize>, Peer)>,
    parser: Parser,
}

/// A query that deserves an answer.
struct Admitted<'a> {
    query: Query<'a>,
    sharing: Sharing,
    incoming: &'a Incoming<'a>,
}

/// What the queries of one batch have in common.
struct Batch<'a> {
    worker: &'a Arc<Worker>,
    live: &'a Arc<Live>,
    mailbox: &'a Mailbox,
    arrived: Instant,
}

impl Worker {
    /// Adds the replies that need no waiting, for at most [`BATCH`] messages. Returns how many other
    /// queries there are. Each of those comes to `mailbox` later, to be [finished](Self::finish).
    pub fn take_in(
        self: &Arc<Self>,
        messages: &[Incoming<'_>],
        live: &Arc<Live>,
        mailbox: &Mailbox,
        replies: &mut Replies,
    ) -> usize {
        let batch = Batch { worker: self, live, mailbox, arrived: Instant::now() };
        let (ready_before, mut admitted) = (replies.each.len(), ArrayVec::<_, BATCH>::new());
        for incoming in messages {
            admitted.extend(batch.admit(incoming, replies));
        }
        let missed = batch.answer_from_near_cache(&admitted, replies);
        missed.iter().for_each(|missed| batch.board(missed));
        let ready = replies.each.len() - ready_before;
        self.counts.latency.record(batch.arrived.elapsed(), ready as u64);
        missed.len()
    }

    /// Adds the reply to a query that has waited.
    pub fn finish(&self, delivery: &Delivery, now: Instant, replies: &mut Replies) {
        let Delivery { waiting, outcome, response } = delivery;
        let (query, turn) = (waiting.query(), random_turn());
        let write = |out: &mut _| query.reply(*outcome, response.as_deref(), turn, out);
        self.add_reply(*outcome, &waiting.asker, &waiting.peer, replies, write);
        self.counts.latency.record(now - waiting.arrived, 1);
    }

    #[inline]
    fn add_reply(
        &self,
        outcome: Outcome,
        asker: &Asker,
        peer: &Peer,
        Replies { framed, each, .. }: &mut Replies,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        self.counts.count_query(outcome);
        framed.extend([0; 2]);
        let start = framed.len();
        write(framed);
        let (before, reply) = framed.split_at_mut(start);
        if reply.is_empty() {
            return framed.truncate(start - 2);
        }
        before[start - 2..].copy_from_slice(&(reply.len() as u16).to_be_bytes());
        self.counts.count_reply(outcome, reply);
        self.shared.dnstap.as_ref().inspect(|dnstap| dnstap.log_reply(asker, reply));
        each.push((start..framed.len(), *peer));
    }
}

impl Batch<'_> {
    /// Reads a query, or turns it away.
    #[inline]
    fn admit<'a>(&self, incoming: &'a Incoming<'a>, replies: &mut Replies) -> Option<Admitted<'a>> {
        let (Incoming { wire, asker, peer }, policy) = (incoming, &self.live.policy);
        self.worker.shared.dnstap.as_ref().inspect(|dnstap| dnstap.log_query(asker, wire));
        let is_allowed = policy.admits(asker.address.ip());
        let rejection = match Query::read(wire, asker.transport, &mut replies.parser) {
            Ok(mut query) if is_allowed => {
                let sharing = policy.apply(&mut query, asker.address.ip());
                return Some(Admitted { query, sharing, incoming });
            }
            Ok(query) => query.reject(rcode::REFUSED),
            Err(rejection) => rejection,
        };
        let outcome = if is_allowed { Outcome::Rejected } else { Outcome::Denied };
        self.worker.add_reply(outcome, asker, peer, replies, |out| rejection.write(out));
        None
    }

    /// Looks in each shard once, so that its waits for memory overlap. Returns the queries that miss.
    #[inline]
    fn answer_from_near_cache<'a>(
        &self,
        queries: &'a [Admitted<'a>],
        replies: &mut Replies,
    ) -> ArrayVec<&'a Admitted<'a>, BATCH> {
        let (worker, near_cache) = (self.worker, &self.worker.shared.near_cache);
        let (mut missed, mut sought) = (ArrayVec::new(), ArrayVec::<_, BATCH>::new());
        for admitted in queries {
            let Admitted { query, sharing, incoming } = admitted;
            let key = sharing.near_key(&query.key, incoming.asker.address.ip());
            match key.and_then(|key| Some((near_cache.shard_of(&key)?, key, admitted))) {
                Some(lookup) => sought.push(lookup),
                None => missed.push(admitted),
            }
        }
        sought.sort_unstable_by_key(|&(shard, ..)| shard);

        let (now, mut turn, missed_before) = (near_cache.now(), random_turn(), missed.len());
        let mut popularity = worker.popularity.lock();
        let had_report = !popularity.report.is_empty();
        for lookups in sought.chunk_by(|one, other| one.0 == other.0) {
            let keys: ArrayVec<Key<'_>, BATCH> = lookups.iter().map(|&(_, key, _)| key).collect();
            let mut askers = lookups.iter().map(|&(.., admitted)| admitted);
            near_cache.shards[lookups[0].0].lock().get_many(&keys, now, |hit| {
                let admitted = askers.next().expect("each key has a query");
                let Admitted { query, sharing, incoming: Incoming { asker, peer, .. } } = admitted;
                if hit.is_none() {
                    return missed.push(admitted);
                }
                turn += 1;
                let write = |out: &mut _| query.reply(Outcome::Hit, hit, turn, out);
                worker.add_reply(Outcome::Hit, asker, peer, replies, write);
                if *sharing == Sharing::Fleet && popularity.wants(&query.key, now) {
                    popularity.report.push(self.question(admitted));
                }
            });
        }
        if !had_report && !popularity.report.is_empty() {
            worker.has_report.notify_one();
        }
        worker.counts.near_hits.add((sought.len() + missed_before - missed.len()) as u64);
        missed
    }

    /// Lets a query wait for its question's flight, and starts that if there is none.
    #[inline(never)]
    fn board(&self, admitted: &Admitted<'_>) {
        let (question, Incoming { asker, peer, .. }) = (self.question(admitted), admitted.incoming);
        let id = question.id(self.live.policy.upstream_sees_askers);
        let waiting = Waiting::new(&admitted.query, *asker, *peer, self.arrived);
        let waiter = Waiter(waiting, self.mailbox.clone());
        let boarding = self.worker.shared.flights.lock().board(id.clone(), waiter);
        match boarding {
            Boarding::First => {
                let (worker, live) = (Arc::clone(self.worker), Arc::clone(self.live));
                let flight = Box::new(Flight { worker, live, question, id, began: self.arrived });
                tokio::spawn(async move { flight.run().await });
            }
            Boarding::Joined => {}
            Boarding::Ended(waiter, outcome, response) => waiter.deliver(outcome, response),
        }
    }

    fn question(&self, Admitted { query, sharing, incoming }: &Admitted<'_>) -> Question {
        let (recurse, purge_mark) = (query.flags.has(Flags::RD), self.worker.client.purge_mark());
        Question::new(&query.key, recurse, *sharing, incoming.asker, purge_mark)
    }
}

impl Replies {
    pub fn clear(&mut self) {
        self.framed.clear();
        self.each.clear();
    }
}

/// How far cached addresses are rotated. A counter could fall into step with askers who take turns.
#[inline]
fn random_turn() -> usize {
    rand::random::<u32>() as usize
}
