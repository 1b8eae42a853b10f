//! One counter's values for all dispatches.

use std::borrow::Cow;

/// Nearly all counts fit into half the room of an `f64`, and a large workload has a billion.
#[derive(Clone, Debug)]
pub enum Values {
    Counts(Vec<u32>),
    /// NaN stands for no value.
    Reals(Vec<f64>),
}

impl Values {
    pub fn with_capacity(rows: usize) -> Self {
        Self::Counts(Vec::with_capacity(rows))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Counts(counts) => counts.len(),
            Self::Reals(reals) => reals.len(),
        }
    }

    pub fn at(&self, row: usize) -> f64 {
        match self {
            Self::Counts(counts) => counts[row].into(),
            Self::Reals(reals) => reals[row],
        }
    }

    pub fn reals(&self) -> Cow<'_, [f64]> {
        match self {
            Self::Counts(counts) => counts.iter().map(|&count| f64::from(count)).collect(),
            Self::Reals(reals) => reals.into(),
        }
    }

    pub fn has_gaps(&self) -> bool {
        matches!(self, Self::Reals(reals) if reals.iter().any(|real| real.is_nan()))
    }

    pub fn extend(&mut self, more: &[f64]) {
        match self {
            Self::Reals(reals) => reals.extend(more),
            Self::Counts(counts)
                if more.iter().fold(true, |fit, &real| fit & (f64::from(real as u32) == real)) =>
            {
                counts.extend(more.iter().map(|&real| real as u32))
            }
            Self::Counts(counts) => {
                let mut reals = Vec::with_capacity(counts.capacity());
                reals.extend(
                    counts.iter().map(|&count| f64::from(count)).chain(more.iter().copied()),
                );
                *self = Self::Reals(reals);
            }
        }
    }

    pub fn extend_with_counts(&mut self, more: &[u32]) {
        match self {
            Self::Counts(counts) => counts.extend_from_slice(more),
            Self::Reals(reals) => reals.extend(more.iter().copied().map(f64::from)),
        }
    }

    /// Adds rows with no value, up to that many in all.
    pub fn pad(&mut self, rows: usize) {
        self.extend(&vec![f64::NAN; rows.saturating_sub(self.len())]);
    }

    pub fn of_rows(&self, rows: &[usize]) -> Self {
        match self {
            Self::Counts(counts) => Self::Counts(rows.iter().map(|&row| counts[row]).collect()),
            Self::Reals(reals) => Self::Reals(rows.iter().map(|&row| reals[row]).collect()),
        }
    }
}

impl FromIterator<f64> for Values {
    fn from_iter<I: IntoIterator<Item = f64>>(reals: I) -> Self {
        Self::Reals(reals.into_iter().collect())
    }
}
