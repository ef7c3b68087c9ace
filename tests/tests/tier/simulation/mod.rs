//! Real clients and real nodes, with no sockets or sleeps, through seeded schedules of faults.
//!
//! No answer may outlive its TTL. None that a purge covers may be served by a client that has
//! reached a witness of that purge.

mod network;
mod oracle;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use network::{Network, State};
use oracle::{Oracle, PurgeSet, ZONES, any_name};
use pith_client::{Client, Config, Source};
use pith_protocol::dns::rtype;
use pith_protocol::{Key, PurgeBuf, RedisKey, Value};
use pith_server::offline::OfflineNode;
use pith_tests::messages::name;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{Instant, sleep};

const SCHEDULES: u64 = 2000;
const EVENTS: usize = 10;
const CLIENTS: usize = 2;
const MAX_HOSTS: usize = 4;

/// Longer than a client takes to hand a purge to a node that it has a session with.
const TICK: Duration = Duration::from_millis(250);
/// Longer than a client takes to give up on a connection, and to make a new one.
const RECONNECTION: Duration = Duration::from_millis(3500);

#[test]
fn even_schedules_serve_nothing_expired_or_purged() {
    run_schedules(0);
}

#[test]
fn odd_schedules_serve_nothing_expired_or_purged() {
    run_schedules(1);
}

fn run_schedules(first: u64) {
    let (mut served, mut served_after_a_purge) = (0, 0);
    for seed in (first..SCHEDULES).step_by(2) {
        println!("schedule {seed}");
        fastrand::seed(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let oracle = LocalSet::new().block_on(&runtime.unwrap(), World::run());
        served += oracle.borrow().served;
        served_after_a_purge += oracle.borrow().served_after_a_purge;
    }
    assert!(
        served > 10 * SCHEDULES && served_after_a_purge > SCHEDULES,
        "{served}, {served_after_a_purge}"
    );
}

struct World {
    network: Rc<RefCell<Network>>,
    oracle: Rc<RefCell<Oracle>>,
    clients: Vec<Asker>,
    /// The purges that each host's node must have by now.
    witnessed: Vec<PurgeSet>,
    /// From when a client must be in touch with a host that it can reach.
    in_touch_from: BTreeMap<(usize, usize), Instant>,
    /// A copy of one host's disk, and the purges on it.
    backup: Option<(usize, OfflineNode, PurgeSet)>,
}

struct Asker {
    client: Client,
    /// The purges that it must know by now.
    known: PurgeSet,
    calls: JoinSet<()>,
}

impl World {
    async fn run() -> Rc<RefCell<Oracle>> {
        let mut world = Self {
            network: Network::start(),
            oracle: Rc::default(),
            clients: Vec::new(),
            witnessed: vec![0; fastrand::usize(2..MAX_HOSTS)],
            in_touch_from: BTreeMap::new(),
            backup: None,
        };
        world.witnessed.iter().for_each(|_| world.network.borrow_mut().add_host());
        for index in 0..CLIENTS {
            let asker = world.connect(index).await;
            world.clients.push(asker);
        }
        for _ in 0..EVENTS {
            for _ in 0..fastrand::u8(..8) {
                world.tick().await;
            }
            world.disturb().await;
            world.network.borrow_mut().wake();
            (0..CLIENTS).for_each(|index| world.start_calls(index, 3));
        }
        for asker in world.clients {
            asker.calls.join_all().await;
        }
        world.oracle
    }

    async fn connect(&mut self, index: usize) -> Asker {
        let mut config = Config::new(self.network.borrow().servers());
        (config.copies, config.dialer) =
            (fastrand::usize(1..=2), self.network.borrow().dialer(index));
        let (client, mut known) = (Client::connect(config).await.unwrap(), 0);
        for host in (0..self.witnessed.len())
            .filter(|&host| self.network.borrow().is_reachable(index, host))
        {
            known |= self.witnessed[host];
            self.in_touch_from.insert((index, host), Instant::now());
        }
        Asker { client, known, calls: JoinSet::new() }
    }

    /// Lets time pass, in which purges spread by one step between those who are in touch.
    async fn tick(&mut self) {
        (0..CLIENTS).for_each(|index| self.start_calls(index, 1));
        let (began_at, witnessed) = (Instant::now(), self.witnessed.clone());
        let known: Vec<_> = self.clients.iter().map(|asker| asker.known).collect();
        sleep(TICK).await;
        self.network.borrow_mut().wake();
        for (&(client, host), _) in self.in_touch_from.iter().filter(|(_, from)| **from <= began_at)
        {
            self.clients[client].known |= witnessed[host];
            self.witnessed[host] |= known[client];
        }
    }

    async fn disturb(&mut self) {
        let (client, host) = (fastrand::usize(..CLIENTS), fastrand::usize(..self.witnessed.len()));
        match fastrand::u8(..12) {
            0..=2 => self.purge(client).await,
            3 => {
                let new = self.connect(client).await;
                std::mem::replace(&mut self.clients[client], new).calls.join_all().await;
            }
            _ => self.disturb_network(client, host),
        }
        let servers = self.network.borrow().servers();
        for asker in &self.clients {
            asker.client.set_servers(&servers).await.unwrap();
        }
        for pair in
            (0..CLIENTS).flat_map(|client| (0..servers.len()).map(move |host| (client, host)))
        {
            if self.network.borrow().is_reachable(pair.0, pair.1) {
                self.in_touch_from.entry(pair).or_insert(Instant::now() + RECONNECTION);
            } else {
                self.in_touch_from.remove(&pair);
            }
        }
    }

    fn disturb_network(&mut self, client: usize, host: usize) {
        let mut network = self.network.borrow_mut();
        // A host that is out of order is the likeliest to be put right.
        let ailing = network.hosts.iter().position(|host| host.state != State::Running);
        let host = ailing.filter(|_| fastrand::u8(..3) > 0).unwrap_or(host);
        let node = match (network.hosts[host].state, fastrand::u8(..10)) {
            (State::Frozen, 0..8) => return network.set_state(host, State::Running),
            (State::Running, 0..3) => return network.set_state(host, State::Frozen),
            (State::Running, 3..5) => return network.set_state(host, State::Dead),
            (State::Running, 5..7) if !network.partitions.is_empty() => {
                return network.partitions.clear();
            }
            (State::Running, 5..7) => return network.partitions.extend([(client, host)]),
            (State::Running, 7) if network.hosts.len() < MAX_HOSTS => {
                self.witnessed.push(0);
                return network.add_host();
            }
            (State::Running, 8) => {
                let copy = network.new_node(host, Some(&network.hosts[host].node));
                self.backup = Some((host, copy, self.witnessed[host]));
                return;
            }
            (_, 0..3) => {
                let backup = self.backup.take_if(|(of, ..)| *of == host);
                self.witnessed[host] = backup.as_ref().map_or(0, |(.., purges)| *purges);
                network.new_node(host, backup.as_ref().map(|(_, node, _)| node))
            }
            _ => network.new_node(host, Some(&network.hosts[host].node)),
        };
        network.restart(host, node, fastrand::bool());
        self.in_touch_from.retain(|&(_, other), _| other != host);
    }

    async fn purge(&mut self, client: usize) {
        let purge = match fastrand::u8(..6) {
            0 => PurgeBuf::All,
            1 | 2 => PurgeBuf::Name(any_name()),
            _ => PurgeBuf::Zone(name(ZONES[fastrand::usize(..ZONES.len())])),
        };
        let bit = self.oracle.borrow_mut().add_purge(purge.clone());
        let results = self.clients[client].client.purge(purge.as_purge()).await;
        self.clients[client].known |= bit;
        for (host, server) in self.network.borrow().servers().iter().enumerate() {
            if results.iter().any(|reached| reached.node == *server && reached.result.is_ok()) {
                self.witnessed[host] |= bit;
            }
        }
    }

    fn start_calls(&mut self, index: usize, count: usize) {
        let asker = &mut self.clients[index];
        while let Some(ended) = asker.calls.try_join_next() {
            ended.unwrap();
        }
        for _ in 0..count {
            let (client, oracle, known) =
                (asker.client.clone(), Rc::clone(&self.oracle), asker.known);
            match fastrand::u8(..3) {
                0 => asker.calls.spawn_local(ask_as_unbound(client, oracle, known)),
                _ => asker.calls.spawn_local(ask(client, oracle, known)),
            };
        }
    }
}

fn any_delay() -> Duration {
    Duration::from_millis([0, 0, 30, 700][fastrand::usize(..4)])
}

async fn ask(client: Client, oracle: Rc<RefCell<Oracle>>, known: PurgeSet) {
    let (qname, asked_at) = (any_name(), Instant::now());
    let key = Key::new(qname.as_name(), rtype::A);
    let resolver = |_| {
        let delay = any_delay();
        let (wire, _) = oracle.borrow_mut().fetch(&key, delay);
        async move {
            sleep(delay).await;
            Ok::<_, Infallible>(wire)
        }
    };
    let answer = client.get_or_resolve(&key, resolver).await.unwrap();
    if answer.source != Source::Resolver {
        oracle.borrow_mut().check(&answer.message, answer.source == Source::Stale, asked_at, known);
    }
}

async fn ask_as_unbound(client: Client, oracle: Rc<RefCell<Oracle>>, known: PurgeSet) {
    let (qname, asked_at, mark) = (any_name(), Instant::now(), client.purge_mark());
    let key = RedisKey { database: 0, bytes: qname.as_name().as_bytes() };
    if let Ok(Some(value)) = client.get_value(key).await {
        return oracle.borrow_mut().check(&value.bytes, false, asked_at, known);
    }
    let delay = any_delay();
    let (wire, ttl) = oracle.borrow_mut().fetch(&Key::new(qname.as_name(), rtype::A), delay);
    sleep(delay).await;
    client.set_value(key, Value { bytes: &wire, seconds_left: Some(ttl) }, mark).unwrap();
}
