//! Runs a batch of work that is spread over several shards, with one lock for each of them.
//!
//! Both protocols and the load of a snapshot use it. The items of one shard run in their order.

use std::ops::Deref;

use arrayvec::ArrayVec;
use pith_cache::Shard;

use super::{ShardGuard, Shards};

/// The most items in a batch: one for each bit of [`Done`].
pub const BATCH: usize = u64::BITS as usize;

pub struct Batch<T>(ArrayVec<Queued<T>, BATCH>);

pub struct Queued<T> {
    pub item: T,
    shard: u16,
    position: u8,
}

/// Which items of a batch have run. Keep it to go on with a batch that was cut short.
#[derive(Clone, Copy, Default)]
pub struct Done(u64);

impl<T> Batch<T> {
    #[inline]
    pub fn new() -> Self {
        Self(ArrayVec::new())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// # Panics
    /// If the batch is full.
    #[inline]
    pub fn push(&mut self, shard: usize, item: T) {
        self.0.push(Queued { item, shard: shard as u16, position: self.0.len() as u8 });
    }

    /// Runs the items that are not `done`, and returns whether none is left.
    ///
    /// `run` gets a shard and all of its items that are left, and returns how many of them it has
    /// run, from the first on. The shard is the first item's, unless another core has that one.
    /// Returning 0 for the first item's shard cuts the batch short.
    #[inline]
    pub fn run(
        &self,
        shards: &Shards,
        done: &mut Done,
        mut run: impl FnMut(&mut Shard, &[&Queued<T>]) -> usize,
    ) -> bool {
        let mut may_skip_ahead = true;
        while let Some(oldest) = self.0.get(done.0.trailing_ones() as usize) {
            let free = may_skip_ahead.then(|| self.first_with_free_shard(shards, *done)).flatten();
            let (chosen, mut shard) = free.unwrap_or_else(|| (oldest, shards.lock(oldest.shard())));
            let (mut group, mut members) = (ArrayVec::<_, BATCH>::new(), 0);
            for queued in &self.0[chosen.position()..] {
                let bit = 1 << queued.position;
                if queued.shard == chosen.shard && done.0 & bit == 0 {
                    group.push(queued);
                    members |= bit;
                }
            }
            let count = run(&mut shard, &group);
            if count == 0 && chosen.position == oldest.position {
                return false;
            }
            may_skip_ahead &= count > 0;
            let before_the_rest = group.get(count).map_or(!0, |unrun| (1 << unrun.position) - 1);
            done.0 |= members & before_the_rest;
        }
        true
    }

    /// Tries each shard once, for its first item that is left.
    #[inline]
    fn first_with_free_shard<'s>(
        &self,
        shards: &'s Shards,
        done: Done,
    ) -> Option<(&Queued<T>, ShardGuard<'s>)> {
        let mut busy = ArrayVec::<_, BATCH>::new();
        for queued in self.0.iter().filter(|queued| done.0 >> queued.position & 1 == 0) {
            if !busy.contains(&queued.shard) {
                match shards.try_lock(queued.shard()) {
                    Some(shard) => return Some((queued, shard)),
                    None => busy.push(queued.shard),
                }
            }
        }
        None
    }
}

impl<T> Deref for Batch<T> {
    type Target = [Queued<T>];

    #[inline]
    fn deref(&self) -> &[Queued<T>] {
        &self.0
    }
}

impl<T> Queued<T> {
    #[inline]
    pub fn shard(&self) -> usize {
        self.shard.into()
    }

    /// How many items of the batch come before this one.
    #[inline]
    pub fn position(&self) -> usize {
        self.position.into()
    }
}

#[cfg(test)]
mod tests {
    use pith_cache::Config;

    use super::*;

    fn three_shards() -> Shards {
        let shard = |_| Shard::new(Config::new(Config::MIN_MEMORY)).unwrap();
        Shards::new((0..3).map(shard).collect(), crate::shards::Clock::start())
    }

    #[test]
    fn each_item_runs_once_and_in_its_shard_s_order_however_often_the_batch_is_cut_short() {
        let shards = three_shards();
        let mut batch = Batch::new();
        (0..BATCH).for_each(|number| batch.push(number * number % 7 % 3, number));
        for allowance in [1, 5, BATCH] {
            let (mut done, mut ran, mut locks) = (Done::default(), Vec::new(), 0);
            let mut attempt = || {
                let mut left = allowance;
                batch.run(&shards, &mut done, |_, group| {
                    let count = group.len().min(left);
                    (left, locks) = (left - count, locks + 1);
                    ran.extend(group[..count].iter().map(|queued| (queued.shard(), queued.item)));
                    count
                })
            };
            while !attempt() {}
            ran.sort_by_key(|&(shard, _)| shard);
            assert!(ran.len() == BATCH && ran.is_sorted_by(|a, b| a < b), "{ran:?}");
            assert!(allowance < BATCH || locks == 3);
        }
    }

    #[test]
    fn a_free_shard_s_items_run_before_a_busy_one_s_if_they_can() {
        let shards = three_shards();
        let mut batch = Batch::new();
        [0, 1, 0, 2].into_iter().for_each(|shard| batch.push(shard, ()));
        for (can_run_early, want) in [(true, [1, 0, 2, 3]), (false, [0, 2, 1, 3])] {
            let (mut busy, mut ran) = (Some(shards.lock(0)), Vec::new());
            assert!(batch.run(&shards, &mut Done::default(), |_, group| {
                if busy.take().is_some() && !can_run_early {
                    return 0;
                }
                ran.extend(group.iter().map(|queued| queued.position()));
                group.len()
            }));
            assert_eq!(ran, want);
        }
    }
}
