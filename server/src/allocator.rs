//! Three allocators in one binary.
//!
//! Memory must go back to the allocator that it came from, so the choice is latched from the
//! environment before the first allocation, and the flag works by executing the program again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::os::unix::process::CommandExt;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fmt};

use anyhow::Context;
use clap::ValueEnum;
use mimalloc::MiMalloc;
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};
use tikv_jemalloc_ctl::{epoch, stats};
use tikv_jemallocator::Jemalloc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Allocator {
    Mimalloc,
    #[default]
    Jemalloc,
    System,
}

/// What an allocator says of itself, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Handed out to the program.
    pub allocated: u64,
    /// Taken from the system and not given back.
    pub resident: u64,
}

/// An index into [`Allocator::ALL`], once the choice is made.
static LATCHED: AtomicU8 = AtomicU8::new(u8::MAX);

const VARIABLE: &CStr = c"PITH_ALLOCATOR";

const MIMALLOC_THP: &str = "MIMALLOC_ALLOW_THP";
const MIMALLOC_THP_OFF: &str = "off";

impl Allocator {
    pub const ALL: [Self; 3] = [Self::Mimalloc, Self::Jemalloc, Self::System];

    /// The environment variable that makes the choice.
    pub const VARIABLE: &str = match VARIABLE.to_str() {
        Ok(name) => name,
        Err(_) => unreachable!(),
    };

    /// The one that [`Selectable`] uses in this process.
    #[inline]
    pub fn current() -> Self {
        Self::ALL.get(usize::from(LATCHED.load(Relaxed))).copied().unwrap_or_else(Self::latch)
    }

    pub fn name(self) -> &'static str {
        ["mimalloc", "jemalloc", "system"][self as usize]
    }

    /// Asks this allocator, whether or not it is the current one.
    pub fn usage(self) -> Usage {
        match self {
            Self::Mimalloc => mimalloc_usage(),
            Self::Jemalloc => jemalloc_usage().unwrap_or_default(),
            Self::System => system_usage(),
        }
    }

    /// Returns if this is the current allocator, and otherwise starts the program over with it.
    pub(crate) fn ensure(self) -> anyhow::Result<()> {
        // mimalloc asks for huge pages for all of its heap, which costs a dozen MiB that `--memory`
        // does not have. Told not to, it turns them off for the whole process, shards included.
        let mimalloc_thp = env::var_os(MIMALLOC_THP);
        let must_tell = self == Self::Mimalloc
            && mimalloc_thp.is_none()
            && !transparent_huge_pages_are_disabled()?;
        if self == Self::current() && !must_tell {
            if mimalloc_thp.is_some_and(|value| value == MIMALLOC_THP_OFF) {
                disable_transparent_huge_pages(false)?;
            }
            return Ok(());
        }
        let mut program = pith_daemon::flags::restart()?;
        program.env(Self::VARIABLE, self.name());
        program.envs(must_tell.then_some((MIMALLOC_THP, MIMALLOC_THP_OFF)));
        Err(program.exec())
            .with_context(|| format!("cannot restart under {self}; set {} instead", Self::VARIABLE))
    }

    /// Runs inside the first allocation, so it must not allocate.
    #[cold]
    fn latch() -> Self {
        // SAFETY: the result is null or a C string, and nothing here changes the environment.
        let value =
            unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|start| CStr::from_ptr(start)) };
        let is_named = |choice: &Self| {
            value.is_some_and(|value| {
                value.to_bytes().eq_ignore_ascii_case(choice.name().as_bytes())
            })
        };
        let choice = Self::ALL.into_iter().find(is_named).unwrap_or_default();
        LATCHED.store(choice as u8, Relaxed);
        choice
    }
}

impl fmt::Display for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The global allocator of a program that offers the choice.
pub struct Selectable;

macro_rules! forward {
    ($method:ident($($argument:ident),*)) => {
        // SAFETY: the caller keeps the method's contract, and the choice never changes.
        unsafe {
            match Allocator::current() {
                Allocator::Mimalloc => MiMalloc.$method($($argument),*),
                Allocator::Jemalloc => Jemalloc.$method($($argument),*),
                Allocator::System => System.$method($($argument),*),
            }
        }
    };
}

// SAFETY: every call goes to one and the same allocator, which keeps the contract.
unsafe impl GlobalAlloc for Selectable {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        forward!(alloc(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        forward!(alloc_zeroed(layout))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        forward!(realloc(block, layout, size))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        forward!(dealloc(block, layout))
    }
}

/// A release build of mimalloc counts only the memory that it has committed.
fn mimalloc_usage() -> Usage {
    let (mut committed, unused) = (0, std::ptr::null_mut());
    // SAFETY: each argument is null, which it allows, or points to a `usize`.
    unsafe {
        libmimalloc_sys::mi_process_info(
            unused,
            unused,
            unused,
            unused,
            unused,
            &mut committed,
            unused,
            unused,
        )
    };
    Usage { allocated: committed as u64, resident: committed as u64 }
}

fn jemalloc_usage() -> tikv_jemalloc_ctl::Result<Usage> {
    epoch::advance()?;
    Ok(Usage {
        allocated: stats::allocated::read()? as u64,
        resident: stats::resident::read()? as u64,
    })
}

/// Only glibc keeps statistics, and only from version 2.33. So the function is looked up here, and
/// the program still starts on an older system.
#[cfg(target_env = "gnu")]
fn system_usage() -> Usage {
    type Mallinfo2 = extern "C" fn() -> libc::mallinfo2;
    // SAFETY: the name is a C string. The result is null, or glibc's function of this signature.
    let mallinfo2: Option<Mallinfo2> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr())) };
    let Some(info) = mallinfo2.map(|call| call()) else { return Usage::default() };
    Usage {
        allocated: (info.uordblks + info.hblkhd) as u64,
        resident: (info.arena + info.hblkhd) as u64,
    }
}

#[cfg(not(target_env = "gnu"))]
fn system_usage() -> Usage {
    Usage::default()
}
