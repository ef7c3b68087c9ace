//! Fits memcached's slab classes to a workload, as an operator who knew it perfectly would.

use std::collections::BTreeMap;

use crate::dialect::Form;
use crate::traffic::Answers;

/// An item's header with CAS turned off, its key's terminator and its value's line end.
const OVERHEAD: usize = 48 + 1 + 2;
/// memcached has 63, and adds the last one itself.
const MAX_CLASSES: usize = 60;
/// Each class leaves, on average, half of a 1 MiB page unused.
const CLASS_COST: usize = 512 << 10;
/// memcached refuses classes that are closer.
const MIN_STEP: usize = 16;
const SAMPLE: usize = 500_000;

/// The value of memcached's `slab_sizes` option. Keys may grow by `slack` bytes.
pub(super) fn sizes(answers: &Answers, form: Form, slack: usize) -> String {
    let (mut counts, mut key, mut scratch) = (BTreeMap::new(), Vec::new(), Vec::new());
    // An odd step, so that the sample does not fall in with a period of the file.
    let step = (answers.len() / SAMPLE) | 1;
    for entry in (0..answers.len()).step_by(step).map(|number| answers.get(number)) {
        key.clear();
        form.write_key(&entry.key, &mut key);
        let size = OVERHEAD + key.len() + slack + form.value(&entry, &mut scratch).len();
        *counts.entry(size.next_multiple_of(8)).or_insert(0) += step;
    }
    let mut classes: Vec<(usize, usize)> = counts.into_iter().collect();
    let waste = |pair: &[(usize, usize)]| (pair[1].0 - pair[0].0) * pair[0].1;
    while let Some((cost, at)) = classes.windows(2).map(waste).zip(0..).min()
        && (cost < CLASS_COST || classes.len() > MAX_CLASSES)
    {
        let (_, count) = classes.remove(at);
        classes[at].1 += count;
    }
    let mut sizes: Vec<_> = classes.iter().rev().map(|&(size, _)| size).collect();
    sizes.dedup_by(|smaller, larger| *larger - *smaller < MIN_STEP);
    sizes.reverse();
    // For the entries that the sample missed.
    sizes.extend(sizes.last().map(|largest| 3 * largest));
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("-")
}
