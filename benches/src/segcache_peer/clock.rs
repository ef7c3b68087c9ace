//! Lets Segcache run on simulated time.
//!
//! It reads the coarse monotonic clock itself. This program's `clock_gettime` takes the place of
//! the C library's, and answers for that clock while a call into Segcache is under way.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use libc::{clockid_t, timespec};

type ReadClock = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;

thread_local! {
    static SIMULATED: Cell<Option<u32>> = const { Cell::new(None) };
}

static REAL: LazyLock<ReadClock> = LazyLock::new(|| {
    // SAFETY: the next symbol of this name is the C library's function, or else null.
    let found = unsafe {
        let symbol = libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr());
        std::mem::transmute::<*mut c_void, Option<ReadClock>>(symbol)
    };
    found.expect("the C library is linked dynamically")
});

/// Runs `work` with this thread's coarse clock stopped at `now`.
#[inline]
pub fn at<T>(now: u32, work: impl FnOnce() -> T) -> T {
    SIMULATED.set(Some(now));
    let result = work();
    SIMULATED.set(None);
    result
}

/// # Safety
/// `time` must be valid for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    match SIMULATED.get() {
        Some(now) if clock == libc::CLOCK_MONOTONIC_COARSE => {
            // SAFETY: the caller's promise.
            unsafe { time.write(timespec { tv_sec: now.into(), tv_nsec: 0 }) };
            0
        }
        // SAFETY: the caller's promise is the one that the real function needs.
        _ => unsafe { REAL(clock, time) },
    }
}
