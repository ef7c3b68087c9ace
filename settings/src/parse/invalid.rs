//! The error that every parser gives.

use std::fmt;

/// Why a value is refused, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

pub fn invalid(reason: impl fmt::Display) -> Invalid {
    Invalid(reason.to_string())
}

/// Checks that each text gives its value, and that each other one is refused with its words.
#[cfg(test)]
#[track_caller]
pub fn assert_reads<T: PartialEq<U> + fmt::Debug, U: fmt::Debug>(
    parse: impl Fn(&str) -> Result<T, Invalid>,
    accepted: &[(&str, U)],
    refused: &[(&str, &str)],
) {
    for (text, want) in accepted {
        let got = parse(text);
        assert!(got.as_ref().is_ok_and(|got| got == want), "{text:?} gave {got:?}, not {want:?}");
    }
    for (text, words) in refused {
        let got = parse(text);
        assert!(got.as_ref().is_err_and(|error| error.0.contains(words)), "{text:?} gave {got:?}");
    }
}
