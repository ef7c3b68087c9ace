//! Repeated measurements: their middle, their spread, and whether two of them differ.

use std::fmt;

/// The median of repeated measurements, and their range.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub count: usize,
}

impl Spread {
    /// `None` if there is no finite value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        values.sort_by(f64::total_cmp);
        let (min, max, count) = (*values.first()?, *values.last()?, values.len());
        Some(Self { median: values[(count - 1) / 2].midpoint(values[count / 2]), min, max, count })
    }

    /// Divides round by round, so that a slow spell of the machine cancels out.
    pub fn of_ratios(above: &[f64], below: &[f64]) -> Option<Self> {
        Self::of(above.iter().zip(below).map(|(above, below)| above / below))
    }

    /// Whether the medians are further apart than both ranges together, and than 1%. Fewer than
    /// three rounds say too little about the noise to tell.
    pub fn differs_from(&self, other: &Self) -> bool {
        let noise = (self.max - self.min) + (other.max - other.min);
        let gap = (self.median - other.median).abs();
        self.count.min(other.count) >= 3 && gap > noise.max(0.01 * self.median.abs())
    }

    /// The median, then the range in brackets if there is one.
    pub fn show(&self, format: impl Fn(f64) -> String) -> String {
        match (format(self.median), format(self.min), format(self.max)) {
            (median, min, max) if min == max => median,
            (median, min, max) => format!("{median} ({min}–{max})"),
        }
    }
}

/// As a ratio.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.show(|ratio| format!("{ratio:.2}×")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_must_exceed_the_noise() {
        let base = Spread::of([99.0, 100.0, 101.0]).unwrap();
        let cases: [(&[f64], _); _] = [
            (&[104.0, 105.0, 106.0], true),
            (&[102.0, 103.0, 104.0], false),
            (&[101.5, 120.0, 150.0], false),
            (&[200.0, 200.0], false),
        ];
        for (values, want) in cases {
            assert_eq!(
                Spread::of(values.iter().copied()).unwrap().differs_from(&base),
                want,
                "{values:?}"
            );
        }
    }

    #[test]
    fn ratios_pair_the_rounds() {
        let ratio = Spread::of_ratios(&[2.0, 30.0, 8.0, 5.0], &[1.0, 10.0, 2.0, 1.0]).unwrap();
        assert_eq!(ratio.to_string(), "3.50× (2.00×–5.00×)");
    }
}
