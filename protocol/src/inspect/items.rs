//! Reads items that follow one another up to the end of a frame.

use crate::frame::{Body, FrameError};

type Read<'a, T> = fn(&mut Body<'a>) -> Result<T, FrameError>;

/// The rest of the body, if it is a whole number of valid items.
pub fn checked<'a, T>(body: &mut Body<'a>, read: Read<'a, T>) -> Result<&'a [u8], FrameError> {
    let bytes = body.0;
    while !body.0.is_empty() {
        read(body)?;
    }
    Ok(bytes)
}

/// The items up to the first that is not valid.
pub fn each<'a, T>(bytes: &'a [u8], read: Read<'a, T>) -> impl Iterator<Item = T> {
    let mut body = Body(bytes);
    std::iter::from_fn(move || read(&mut body).ok())
}
