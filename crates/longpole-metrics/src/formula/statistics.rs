//! One figure from the values of many dispatches.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    Min,
    Max,
    /// Of a sample, so divided by one less than their number.
    StdDev,
    /// Interpolated linearly.
    Quantile(f64),
}

impl Statistic {
    /// `values` must hold no NaN, and may be reordered. Gives NaN if they are too few.
    pub fn of(self, values: &mut [f64]) -> f64 {
        if values.is_empty() {
            return f64::NAN;
        }
        let count = values.len() as f64;
        let least =
            |values: &[f64]| values.iter().fold(f64::INFINITY, |a, &b| if b < a { b } else { a });
        match self {
            Self::Mean => values.iter().sum::<f64>() / count,
            Self::Min => least(values),
            Self::Max => values.iter().fold(f64::NEG_INFINITY, |a, &b| if b > a { b } else { a }),
            Self::StdDev => {
                let mean = Self::Mean.of(values);
                (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0))
                    .sqrt()
            }
            Self::Quantile(share) => {
                let place = share * (count - 1.0);
                let (_, &mut low, above) =
                    values.select_nth_unstable_by(place as usize, f64::total_cmp);
                if place.fract() == 0.0 { low } else { low + (least(above) - low) * place.fract() }
            }
        }
    }
}
