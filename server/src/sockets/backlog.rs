//! What a core's connections hold between turns, and the limit on all of it.
//!
//! Most connections hold nothing. When those that do pass the limit, the one that has been stuck
//! the longest is closed, so a peer that never reads costs only itself.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::task::Waker;

use crate::shards::{ConnectionId, Notice};

/// The part of a connection that the rest of its core can reach.
pub struct Link {
    id: ConnectionId,
    pub held: RefCell<Held>,
    /// Set when the connection must close, to make room.
    pub is_shed: Cell<bool>,
    waker: Waker,
    charge: Cell<Charge>,
}

#[derive(Default)]
pub struct Held {
    /// Requests that are unfinished, or are waiting for earlier replies to be sent.
    pub input: Vec<u8>,
    /// Replies that the socket has not taken.
    pub output: Vec<u8>,
    /// News that the session has yet to hear.
    pub notices: Vec<Notice>,
}

#[derive(Clone, Copy, Default)]
struct Charge {
    bytes: usize,
    /// Its key in [`Backlog::stuck`].
    serial: u64,
}

pub struct Backlog {
    links: HashMap<ConnectionId, Rc<Link>>,
    /// The connections that hold bytes, in the order of their last turns.
    stuck: BTreeMap<u64, Rc<Link>>,
    last_serial: u64,
    bytes: usize,
    limit: usize,
}

impl Backlog {
    pub fn new(limit: usize) -> Self {
        Self { links: HashMap::new(), stuck: BTreeMap::new(), last_serial: 0, bytes: 0, limit }
    }

    pub fn open(&mut self, id: ConnectionId, waker: Waker) -> Rc<Link> {
        let (held, is_shed, charge) = Default::default();
        let link = Rc::new(Link { id, held, is_shed, waker, charge });
        self.links.insert(id, Rc::clone(&link));
        link
    }

    pub fn close(&mut self, link: &Link) {
        self.discharge(link);
        self.links.remove(&link.id);
    }

    /// Gives a connection a notice and a turn, if it is still open.
    pub fn deliver(&self, id: ConnectionId, notice: Notice) {
        if let Some(link) = self.links.get(&id) {
            link.held.borrow_mut().notices.push(notice);
            link.waker.wake_by_ref();
        }
    }

    /// Notes how many bytes a connection holds after its turn. Returns whether that is any.
    #[inline]
    pub fn charge(&mut self, link: &Rc<Link>, bytes: usize) -> bool {
        if link.charge.get().bytes > 0 {
            self.discharge(link);
        }
        if bytes > 0 {
            self.last_serial += 1;
            self.bytes += bytes;
            link.charge.set(Charge { bytes, serial: self.last_serial });
            self.stuck.insert(self.last_serial, Rc::clone(link));
        }
        bytes > 0
    }

    /// Closes connections until the rest fit beside `reserved` bytes, and returns how many.
    pub fn shed(&mut self, reserved: usize) -> u64 {
        let mut count = 0;
        // One connection alone is bounded by its protocol's limits.
        while self.bytes + reserved > self.limit && self.stuck.len() > 1 {
            let (_, oldest) = self.stuck.pop_first().expect("there are two");
            self.discharge(&oldest);
            oldest.held.take();
            oldest.is_shed.set(true);
            oldest.waker.wake_by_ref();
            count += 1;
        }
        count
    }

    fn discharge(&mut self, link: &Link) {
        let Charge { bytes, serial } = link.charge.take();
        self.stuck.remove(&serial);
        self.bytes -= bytes;
    }
}
