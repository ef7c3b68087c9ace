//! Redis's patterns: `*`, `?`, `[a-c]`, `[^a]` and `\`, over bytes.
//!
//! Libraries for globs match paths or text, and read odd patterns otherwise than Redis does.

use pith_cache::MAX_REDIS_KEY;
use pith_resp::Error;

pub struct Glob(Box<[u8]>);

impl Glob {
    pub fn new(pattern: &[u8]) -> Result<Self, Error<'static>> {
        match pattern.len() {
            ..=MAX_REDIS_KEY => Ok(Self(pattern.into())),
            len => Err(Error::TooLong { what: "pattern", len, limit: MAX_REDIS_KEY }),
        }
    }

    /// Only the last star is ever retried, so no pattern takes exponential time.
    pub fn matches(&self, mut text: &[u8]) -> bool {
        let (mut pattern, mut retry) = (&*self.0, None);
        loop {
            (pattern, text) = match (pattern, text) {
                ([b'*'], _) | ([], []) => return true,
                ([b'*', rest @ ..], _) => *retry.insert((rest, text)),
                (_, [byte, text @ ..]) if let Some(rest) = take(pattern, *byte) => (rest, text),
                _ => match retry {
                    Some((rest, [_, text @ ..])) => *retry.insert((rest, text)),
                    _ => return false,
                },
            };
        }
    }
}

/// The rest of the pattern, if its first element accepts `byte`.
fn take(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => take_class(class, byte, false),
        [b'[', class @ ..] => take_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

fn take_class(mut class: &[u8], byte: u8, should_contain: bool) -> Option<&[u8]> {
    let mut contains = false;
    loop {
        let (first, last, rest) = match class {
            [b']', rest @ ..] | rest @ [] => return (contains == should_contain).then_some(rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [first, b'-', last, rest @ ..] => (first.min(last), first.max(last), rest),
            [only, rest @ ..] => (only, only, rest),
        };
        contains |= (first..=last).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        let (stars, run) = ("a*".repeat(100) + "b", "a".repeat(200));
        for (pattern, yes, no) in [
            ("", "", "a"),
            ("a*", "a", "ba"),
            ("*ab*c", "aaabbcc", "aabcb"),
            ("a?c", "abc", "ac"),
            ("[c-a]x", "bx", "dx"),
            ("[^ab]", "c", "b"),
            ("[\\]]", "]", "\\"),
            ("[ab", "b", "[ab"),
            ("\\*", "*", "a"),
            ("a\\", "a\\", "a"),
            (&stars, &format!("{run}b"), &run),
        ] {
            let glob = Glob::new(pattern.as_bytes()).unwrap();
            assert!(glob.matches(yes.as_bytes()) && !glob.matches(no.as_bytes()), "{pattern}");
        }
    }
}
