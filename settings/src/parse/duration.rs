//! Lengths of time.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

use super::invalid::{Invalid, invalid};

/// Longer ones would overflow a TTL, or a clock that they are added to.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// Reads `100ms`, `1.5s`, `1h30m` or `2D`. A bare number is seconds, as TTLs are.
pub fn duration(text: &str) -> Result<Duration, Invalid> {
    let text = text.trim();
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(invalid("M is minutes to BIND and months to systemd; write m for minutes"));
    }
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    // humantime would join the digits on both sides of a space.
    let words = || text.split_whitespace();
    if words()
        .zip(words().skip(1))
        .any(|(a, b)| a.ends_with(is_numeral) && b.starts_with(is_numeral))
    {
        return Err(invalid("each number needs its unit, as in 1h 30m"));
    }
    let unit = if text.chars().all(is_numeral) { "s" } else { "" };
    match humantime::parse_duration(&format!("{}{unit}", text.to_lowercase())) {
        Ok(time) if time <= LONGEST => Ok(time),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(invalid("it must be whole nanoseconds, and at most 136 years"))
        }
        Err(_) => Err(invalid("give a time such as 100ms, 30s, 5m, 1h30m or 1d")),
    }
}

/// A [`duration`] between two limits.
pub fn duration_in(
    range: RangeInclusive<Duration>,
) -> impl Fn(&str) -> Result<Duration, Invalid> + Clone {
    move |text| match duration(text)? {
        time if range.contains(&time) => Ok(time),
        time => Err(invalid(format_args!(
            "that is {}, but it must be from {} to {}",
            format_duration(time),
            format_duration(*range.start()),
            format_duration(*range.end()),
        ))),
    }
}

/// A [`duration`] to wait for. Zero would mean "at once" to some users and "for ever" to others.
pub fn timeout(text: &str) -> Result<Duration, Invalid> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| invalid("it must be over 0"))
}

/// A [`duration`] that is used as a TTL, where a fraction would be dropped.
pub fn whole_seconds(text: &str) -> Result<Duration, Invalid> {
    Some(duration(text)?)
        .filter(|time| time.subsec_nanos() == 0)
        .ok_or_else(|| invalid("it must be whole seconds"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::invalid::assert_reads;

    #[test]
    fn a_time_has_one_reading_or_is_refused() {
        assert_reads(
            |text| duration(text).map(|time| time.as_millis()),
            &[
                ("30", 30_000),
                (" 0 ", 0),
                ("0.5", 500),
                ("100ms", 100),
                ("1.5s", 1500),
                ("5m", 300_000),
                ("5 MIN", 300_000),
                ("1h 30m", 5_400_000),
                ("1W2D", 777_600_000),
            ],
            &[
                ("5M", "minutes to BIND"),
                ("1H30M", "minutes to BIND"),
                ("1 30m", "needs its unit"),
                ("1h30", "such as"),
                ("1,5s", "such as"),
                ("10k", "such as"),
                ("-1", "such as"),
                ("", "such as"),
                ("4294967296", "136 years"),
            ],
        );
    }

    #[test]
    fn limits_are_stated() {
        let second = Duration::from_secs(1);
        let within = duration_in(second..=second * 60);
        assert_reads(within, &[("1", second), ("1m", second * 60)], &[("100", "is 1m 40s")]);
        assert_reads(timeout, &[("1", second)], &[("0s", "over 0")]);
        assert_reads(whole_seconds, &[("1000ms", second)], &[("1500ms", "whole seconds")]);
    }
}
