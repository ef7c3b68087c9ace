//! Runs one script on each of several threads, and adds up what they count.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use super::{Observer, Script, Tally};

/// Calls `drive` with each script, the first on this thread. `observe` sees the sum of their tallies.
/// When one fails, all stop.
pub fn on_threads<S: Script>(
    scripts: &mut [S],
    drive: impl Fn(&mut S, Observer<'_>) -> Result<Tally> + Sync,
    observe: Observer<'_>,
) -> Result<Tally> {
    let (first, others) = scripts.split_first_mut().expect("there is a script");
    if others.is_empty() {
        return drive(first, observe);
    }
    let latest: Vec<_> = others.iter().map(|_| Mutex::new(Tally::default())).collect();
    let (has_failed, cause) = (AtomicBool::new(false), Mutex::new(None));
    let work = |script: &mut S, observe: Observer<'_>| {
        let driven = drive(script, &mut |tally| {
            ensure!(!has_failed.load(Relaxed), "another thread has failed");
            observe(tally)
        });
        script.stop();
        driven.unwrap_or_else(|error| {
            cause.lock().expect("no panic").get_or_insert(error);
            has_failed.store(true, Relaxed);
            Tally::default()
        })
    };
    let total = std::thread::scope(|scope| {
        let threads = others.iter_mut().zip(&latest).map(|(script, latest)| {
            scope.spawn(|| {
                work(script, &mut |tally| {
                    latest.lock().expect("no panic").clone_from(tally);
                    Ok(())
                })
            })
        });
        let threads: Vec<_> = threads.collect();
        let mut total = work(first, &mut |own| {
            let mut sum = own.clone();
            let others = latest.iter().map(|other| other.lock().expect("no panic"));
            others.filter(|other| other.is_warm == own.is_warm).for_each(|other| sum.add(&other));
            observe(&sum)
        });
        threads.into_iter().for_each(|thread| total.add(&thread.join().expect("no panic")));
        total
    });
    cause.into_inner().expect("no panic").map_or(Ok(total), Err)
}
