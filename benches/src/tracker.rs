//! Counts what passes through the global allocator, while asked to.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static IS_ON: AtomicBool = AtomicBool::new(false);
static IS_KEEPING: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

pub struct Tracking<A>(pub A);

/// Bytes are those asked for. A reallocation frees the old size and allocates the new.
pub struct Counts {
    pub allocations: usize,
    pub allocated: usize,
    pub freed: usize,
}

/// What all threads allocate while `work` runs. Its result is dropped only afterwards.
pub fn track<T>(work: impl FnOnce() -> T) -> (T, Counts) {
    IS_ON.store(true, Relaxed);
    let result = work();
    IS_ON.store(false, Relaxed);
    let [allocations, allocated, freed] =
        [&ALLOCATIONS, &ALLOCATED, &FREED].map(|count| count.swap(0, Relaxed));
    (result, Counts { allocations, allocated, freed })
}

/// Runs `work` and never frees what it drops, so that no later allocation can reuse that memory
/// without making the process grow.
pub fn without_freeing<T>(work: impl FnOnce() -> T) -> T {
    IS_KEEPING.store(true, Relaxed);
    let result = work();
    IS_KEEPING.store(false, Relaxed);
    result
}

#[inline]
fn count(allocated: usize, freed: usize) {
    if IS_ON.load(Relaxed) {
        ALLOCATIONS.fetch_add(usize::from(allocated > 0), Relaxed);
        ALLOCATED.fetch_add(allocated, Relaxed);
        FREED.fetch_add(freed, Relaxed);
    }
}

// SAFETY: each call is passed on unchanged or only leaks, and counting does not allocate.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tracking<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller's promises are those that the inner allocator needs.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: as for `alloc`.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        // SAFETY: as for `alloc`.
        unsafe { self.0.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        if !IS_KEEPING.load(Relaxed) {
            // SAFETY: as for `alloc`.
            unsafe { self.0.dealloc(block, layout) }
        }
    }
}
