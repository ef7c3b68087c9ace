//! Reads one word of a request as a keyword or a number.

use crate::error::Error;

/// Whether a word is this one, in any letter case. `lower` must be letters only.
#[inline]
pub fn is(word: &[u8], lower: &str) -> bool {
    word.len() == lower.len() && word.iter().zip(lower.bytes()).all(|(a, b)| a | 0x20 == b)
}

/// As in Redis, a number has one spelling: no `+` and no leading zeros.
#[inline]
pub fn integer(word: &[u8]) -> Result<i64, Error<'static>> {
    let (sign, digits) = match word {
        b"0" => return Ok(0),
        [b'1'..=b'9', ..] => (1, word),
        [b'-', b'1'..=b'9', ..] => (-1, &word[1..]),
        _ => return Err(Error::NotInteger),
    };
    let append = |number: i64, &digit: &u8| {
        number.checked_mul(10)?.checked_add(sign * i64::from(char::from(digit).to_digit(10)?))
    };
    digits.iter().try_fold(0, append).ok_or(Error::NotInteger)
}
