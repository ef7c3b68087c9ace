//! The shard's memory: equal pages, cut from large chunks of the global allocator.
//!
//! The index and the log draw on one pool, so memory moves between them without going back to the
//! allocator, and the budget holds whichever allocator is in use.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

/// Large enough for a packed 65,535-byte message, whatever its shape.
pub const PAGE: usize = 128 << 10;

const HUGE_PAGE: usize = 2 << 20;

/// A huge page is resident as a whole, which a nearly empty shard should not pay for.
const SMALL_PAGES_UP_TO: usize = HUGE_PAGE;

pub struct Pool {
    free: Vec<Page>,
    /// The newest chunk, and how many of its bytes have become pages.
    chunk: Option<(Arc<Chunk>, usize)>,
    created: usize,
    limit: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { free: Vec::new(), chunk: None, created: 0, limit }
    }

    #[inline]
    pub fn available(&self) -> usize {
        self.free.len() + self.limit - self.created
    }

    pub fn in_use(&self) -> usize {
        self.created - self.free.len()
    }

    /// Pages that have been touched but are not in use.
    pub fn idle(&self) -> usize {
        self.free.len()
    }

    /// A page with any content. The caller has checked that one is available.
    pub fn take(&mut self) -> Page {
        self.free.pop().unwrap_or_else(|| self.create())
    }

    pub fn take_zeroed(&mut self) -> Page {
        let Some(mut page) = self.free.pop() else { return self.create() };
        page.fill(0);
        page
    }

    pub fn give_back(&mut self, page: Page) {
        self.free.push(page);
    }

    fn create(&mut self) -> Page {
        assert!(self.created < self.limit, "the store keeps pages in reserve");
        let (chunk, cut) = match self.chunk.take() {
            Some((chunk, cut)) if cut < chunk.layout.size() => (chunk, cut),
            _ => (Arc::new(self.next_chunk()), 0),
        };
        // SAFETY: a chunk is a whole number of pages, so the one at `cut` lies inside it, and
        // `cut` only grows, so no other `Page` overlaps this one.
        let bytes = unsafe {
            let start = chunk.start.add(cut);
            start.write_bytes(0, PAGE);
            start.cast()
        };
        self.created += 1;
        self.chunk = Some((chunk.clone(), cut + PAGE));
        Page { bytes, _chunk: chunk }
    }

    fn next_chunk(&self) -> Chunk {
        let (used, budget) = (self.created * PAGE, self.limit * PAGE);
        // Chunks grow with the shard, so that a large one stays under the kernel's mapping limit.
        let size = (used / 64).next_multiple_of(HUGE_PAGE).max(HUGE_PAGE).min(budget - used);
        Chunk::new(size, used >= SMALL_PAGES_UP_TO)
    }
}

/// Sole owner of [`PAGE`] initialised bytes, aligned to their size.
pub struct Page {
    bytes: NonNull<[u8; PAGE]>,
    _chunk: Arc<Chunk>,
}

// SAFETY: a page owns its bytes as a `Box` would.
unsafe impl Send for Page {}

impl Deref for Page {
    type Target = [u8; PAGE];

    #[inline]
    fn deref(&self) -> &[u8; PAGE] {
        // SAFETY: the bytes are initialised and ours alone, and `_chunk` keeps them allocated.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Page {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8; PAGE] {
        // SAFETY: as for `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

struct Chunk {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a chunk never reads or writes its bytes. It only frees them, after its last page is gone.
unsafe impl Send for Chunk {}
// SAFETY: as for `Send`.
unsafe impl Sync for Chunk {}

impl Chunk {
    fn new(size: usize, huge: bool) -> Self {
        let layout = Layout::from_size_align(size, HUGE_PAGE).expect("chunks are small");
        // SAFETY: the pool asks for at least one page.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // Huge pages spare most lookups a page-table walk. Where they are refused, nothing changes.
        #[cfg(target_os = "linux")]
        if huge {
            // An allocator may have touched the start, which would keep that part in small pages.
            for advice in [libc::MADV_HUGEPAGE, libc::MADV_DONTNEED] {
                // SAFETY: the range is ours, and nothing in it has been initialised yet.
                unsafe { libc::madvise(start.as_ptr().cast(), size, advice) };
            }
        }
        #[cfg(not(target_os = "linux"))]
        let _ = huge;
        Self { start, layout }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout, and each page holds the chunk alive.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// Starts loading the cache line that holds `bytes[at]`, which need not exist.
#[inline]
pub fn prefetch(bytes: &[u8], at: usize) {
    let address = bytes.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint, and cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
