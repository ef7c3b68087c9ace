//! Runs many calls with a window of them under way.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use futures_util::future::join_all;

use crate::error::Error;
use crate::policy::Asked;

/// A batch has this many calls, or bytes, under way, so that each meets its deadline.
const WINDOW: usize = 512;
const WINDOW_BYTES: usize = 1 << 20;

/// `start` sends an item's request and gives its size, and `finish` makes the result from there.
///
/// Half of the window is collected at a time, while the nodes have the rest. The items that then
/// need another node are finished together.
pub async fn in_window<'k, I, T, F: Future<Output = T>>(
    items: &'k [I],
    start: impl Fn(&'k I) -> (Result<Asked<'k>, Error>, usize),
    finish: impl Fn(&'k I, Result<Asked<'k>, Error>) -> F,
) -> Vec<T> {
    let mut results: Vec<Option<T>> = Vec::with_capacity(items.len());
    let (mut window, mut bytes) = (VecDeque::with_capacity(items.len().min(WINDOW)), 0);
    // One allocation serves all the items that finish at once.
    let mut spare: Option<Pin<Box<F>>> = None;
    while results.len() < items.len() {
        while window.len() < WINDOW
            && bytes < WINDOW_BYTES
            && let Some(item) = items.get(results.len() + window.len())
        {
            let (asked, size) = start(item);
            window.push_back((asked, size));
            bytes += size;
        }
        let mut unfinished = Vec::new();
        for (mut asked, size) in window.drain(..window.len().div_ceil(2)) {
            bytes -= size;
            if let Ok(asked) = &mut asked {
                asked.call.arrival().await;
            }
            let (index, future) = (results.len(), finish(&items[results.len()], asked));
            let mut future = match spare.take() {
                Some(mut place) => {
                    place.set(future);
                    place
                }
                None => Box::pin(future),
            };
            match poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await {
                Poll::Ready(result) => {
                    results.push(Some(result));
                    spare = Some(future);
                }
                Poll::Pending => {
                    results.push(None);
                    unfinished.push(async move { (index, future.await) });
                }
            }
        }
        for (index, result) in join_all(unfinished).await {
            results[index] = Some(result);
        }
    }
    results.into_iter().map(|result| result.expect("every item was finished")).collect()
}
