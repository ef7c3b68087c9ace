//! Counts, rates and sizes.

use std::fmt::Display;
use std::ops::RangeInclusive;

use bytesize::ByteSize;

use super::invalid::{Invalid, invalid};

/// Up to here, an `f64` holds every whole number.
const LARGEST: f64 = (1_u64 << 53) as f64;

/// Reads `0.9`, `20_000`, `10k`, `1.5M` or `2G`, where k is 1,000.
pub fn number(text: &str) -> Result<f64, Invalid> {
    let text = text.trim().replace('_', "").to_lowercase();
    // As an exponent, the suffix scales a fraction such as 1.1 exactly.
    let scaled = [('k', 3), ('m', 6), ('g', 9)].into_iter().find_map(|(suffix, exponent)| {
        Some(format!("{}e{exponent}", text.strip_suffix(suffix)?.trim_end()))
    });
    match scaled.unwrap_or(text).parse::<f64>() {
        Ok(value) if value.is_sign_positive() && value < LARGEST => Ok(value),
        Ok(value) if value.is_finite() && value > 0.0 => Err(invalid("it is too large")),
        _ => Err(invalid("give a number such as 500, 10k or 1.5M, with no sign or commas")),
    }
}

/// A [`number`] between two limits.
pub fn number_in(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, Invalid> + Clone {
    move |text| within(&range, Some(number(text)?))
}

/// A whole [`number`].
pub fn count(text: &str) -> Result<u64, Invalid> {
    let value = number(text)?;
    // 10.000 is ten thousand in much of the world.
    let ends_in_fraction =
        text.trim().split_once('.').is_some_and(|(_, rest)| rest.parse::<u64>().is_ok());
    if value.fract() != 0.0 || ends_in_fraction {
        return Err(invalid("give a whole number such as 500, 10k or 1.5M"));
    }
    Ok(value as u64)
}

/// A [`count`] between two limits, as the type of those limits.
pub fn count_in<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, Invalid> + Clone
where
    T: TryFrom<u64> + PartialOrd + Display + Clone,
{
    move |text| within(&range, count(text)?.try_into().ok())
}

fn within<T: PartialOrd + Display>(
    range: &RangeInclusive<T>,
    value: Option<T>,
) -> Result<T, Invalid> {
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        invalid(format_args!("it must be from {} to {}", range.start(), range.end()))
    })
}

/// Reads `512MiB`, `8Gi`, `1.5GB` or a number of bytes.
pub fn size(text: &str) -> Result<ByteSize, Invalid> {
    let text = text.trim();
    let amount = text.trim_end_matches(char::is_alphabetic);
    let (unit, amount) = (text[amount.len()..].to_uppercase(), amount.trim_end());
    if matches!(&*unit, "K" | "M" | "G" | "T") {
        return Err(invalid(format_args!(
            "{unit} is a power of 1024 to Unbound and of 1000 to Kubernetes; write {amount}{unit}iB or {amount}{unit}B"
        )));
    }
    match text.parse::<ByteSize>() {
        Ok(size) if size.0 as f64 >= LARGEST => Err(invalid("it is too large")),
        Ok(size) => Ok(size),
        Err(_) => Err(invalid("give a size such as 512MiB, 8GiB or 1.5GB")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::invalid::assert_reads;

    #[test]
    fn a_count_is_whole_and_within_its_limits() {
        assert_reads(
            count_in(1..=u32::MAX),
            &[("1", 1), (" 10K", 10_000), ("1.1k", 1100), ("2_000", 2000), ("1.5M", 1_500_000)],
            &[
                ("0", "from 1 to 4294967295"),
                ("5G", "from 1 to 4294967295"),
                ("1.5", "whole"),
                ("10.000", "whole"),
                ("10,000", "no sign or commas"),
                ("-1", "no sign"),
                ("nan", "such as"),
                ("10kB", "such as"),
                ("", "such as"),
                ("1e30", "too large"),
            ],
        );
        assert_reads(number_in(0.0..=1.0), &[("0.25", 0.25)], &[("1k", "from 0 to 1")]);
    }

    #[test]
    fn a_size_says_which_unit_it_means() {
        assert_reads(
            |text| size(text).map(|size| size.0),
            &[("8GiB", 8 << 30), ("64 mi", 64 << 20), ("1.5GB", 1_500_000_000), ("4096", 4096)],
            &[
                ("512m", "512MiB or 512MB"),
                ("4 G", "4GiB or 4GB"),
                ("1,5GiB", "such as"),
                ("1 024MiB", "such as"),
                ("-1GiB", "such as"),
                ("80%", "such as"),
                ("", "such as"),
                ("99999999PiB", "too large"),
            ],
        );
    }
}
