//! The containers that a layout is made of.

use std::borrow::Borrow;
use std::ops::Deref;

pub trait Fields {
    type List<T>: Deref<Target = [T]> + From<Vec<T>>;
    /// Holds a large variant of record data.
    type Large<T>: Borrow<T> + From<T>;

    /// Whether a list is given its size before it is filled.
    const IS_SIZED: bool = true;

    #[inline]
    fn list<T>(len: usize, items: impl Iterator<Item = T>) -> Self::List<T> {
        let mut list = Vec::with_capacity(if Self::IS_SIZED { len } else { 0 });
        items.for_each(|item| list.push(item));
        list.into()
    }

    #[inline]
    fn bytes(bytes: &[u8]) -> Self::List<u8> {
        bytes.to_vec().into()
    }
}

/// `Vec`s that keep the unused capacity which the first step removes.
pub struct Growable;
pub struct Exact;
pub struct Boxed;

impl Fields for Growable {
    type List<T> = Vec<T>;
    type Large<T> = T;
    const IS_SIZED: bool = false;
}

impl Fields for Exact {
    type List<T> = Box<[T]>;
    type Large<T> = T;
}

impl Fields for Boxed {
    type List<T> = Box<[T]>;
    type Large<T> = Box<T>;
}
