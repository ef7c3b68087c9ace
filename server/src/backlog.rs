//! The bytes that a core's connections hold between turns, and the limit on all of them.
//!
//! Most connections hold nothing. When those that do pass the limit, the one that has been stuck
//! the longest is closed, so a peer that never reads costs only itself.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::task::Waker;

/// What others on the core can reach of a connection.
pub struct Link {
    /// Unique in the process.
    pub id: u64,
    pub held: RefCell<Held>,
    pub is_shed: Cell<bool>,
    waker: Waker,
    /// Its place among the stuck connections, and the bytes that it was last charged for.
    charged: Cell<(u64, usize)>,
}

#[derive(Default)]
pub struct Held {
    /// Requests that are unfinished, or are waiting for earlier replies to be sent.
    pub input: Vec<u8>,
    /// Replies that the socket has not taken.
    pub output: Vec<u8>,
}

pub struct Backlog {
    links: HashMap<u64, Rc<Link>>,
    stuck: BTreeMap<u64, Rc<Link>>,
    /// Serves as both the next id and the next place in `stuck`.
    next: u64,
    bytes: usize,
    limit: usize,
}

impl Backlog {
    pub fn new(limit: usize, first_id: u64) -> Self {
        Self { links: HashMap::new(), stuck: BTreeMap::new(), next: first_id, bytes: 0, limit }
    }

    pub fn open(&mut self, waker: Waker) -> Rc<Link> {
        self.next += 1;
        let link = Rc::new(Link {
            id: self.next,
            held: RefCell::default(),
            is_shed: Cell::new(false),
            waker,
            charged: Cell::default(),
        });
        self.links.insert(link.id, Rc::clone(&link));
        link
    }

    pub fn close(&mut self, link: &Link) {
        self.discharge(link);
        self.links.remove(&link.id);
    }

    /// Queues a reply that no request of this turn asked for, if the connection is still open.
    pub fn send(&self, connection: u64, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(link) = self.links.get(&connection) {
            write(&mut link.held.borrow_mut().output);
            link.waker.wake_by_ref();
        }
    }

    /// Charges a connection for what it holds after its turn. Returns how many were shed for it.
    #[inline]
    pub fn settle(&mut self, link: &Rc<Link>) -> u64 {
        let held = link.held.borrow();
        let bytes = held.input.capacity() + held.output.capacity();
        drop(held);
        if bytes == 0 && link.charged.get().1 == 0 { 0 } else { self.charge(link, bytes) }
    }

    fn charge(&mut self, link: &Rc<Link>, bytes: usize) -> u64 {
        self.discharge(link);
        if bytes > 0 {
            self.next += 1;
            self.bytes += bytes;
            link.charged.set((self.next, bytes));
            self.stuck.insert(self.next, Rc::clone(link));
        }
        let mut shed = 0;
        // One connection alone is bounded by its protocol's limits.
        while self.bytes > self.limit && self.stuck.len() > 1 {
            let (_, oldest) = self.stuck.pop_first().expect("there are two");
            self.discharge(&oldest);
            oldest.held.take();
            oldest.is_shed.set(true);
            oldest.waker.wake_by_ref();
            shed += 1;
        }
        shed
    }

    fn discharge(&mut self, link: &Link) {
        let (place, bytes) = link.charged.take();
        self.stuck.remove(&place);
        self.bytes -= bytes;
    }
}
