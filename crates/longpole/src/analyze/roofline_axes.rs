//! The geometry of a roofline plot, for the terminal and for SVG alike.

use std::ops::RangeInclusive;

use longpole_metrics::report::{Ceiling, DataType, Roofline};

use super::numbers::compact;

/// Counters that are wildly wrong must not make the plot endless.
const MOST_DECADE: f64 = 12.0;

/// A logarithmic axis of whole decades.
#[derive(Clone, Copy)]
pub struct Axis {
    low: i32,
    high: i32,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone) -> Self {
        let logs = values.map(|value| value.log10().clamp(-MOST_DECADE, MOST_DECADE));
        let low = logs.clone().reduce(f64::min).map_or(0, |log| (log - 0.1).floor() as i32);
        Self { low, high: logs.reduce(f64::max).map_or(1, |log| (log + 0.1).ceil() as i32) }
    }

    /// From 0 at the axis's start to 1 at its end.
    pub fn share(self, value: f64) -> f64 {
        (value.log10() - f64::from(self.low)) / f64::from(self.high - self.low)
    }

    pub fn value(self, share: f64) -> f64 {
        10f64.powf(f64::from(self.low) + share * f64::from(self.high - self.low))
    }

    /// Each decade's share and label.
    pub fn ticks(self) -> impl Iterator<Item = (f64, String)> {
        let label = |decade: i32| match decade {
            -3..=3 => 10f64.powi(decade).to_string(),
            _ => format!("1e{decade}"),
        };
        (self.low..=self.high).map(move |decade| (self.share(10f64.powi(decade)), label(decade)))
    }
}

pub struct Axes {
    pub intensity: Axis,
    pub rate: Axis,
    /// The highest ceilings.
    top_rate: Option<f64>,
    top_bandwidth: Option<f64>,
}

impl Axes {
    pub fn new(roofline: &Roofline, data_type: &DataType) -> Self {
        let top = |ceilings: &[Ceiling]| {
            ceilings.iter().filter_map(|ceiling| ceiling.rate).reduce(f64::max)
        };
        let top_rate = top(&data_type.pipes);
        let ridges = roofline.memories.iter().filter_map(|memory| Some(top_rate? / memory.rate?));
        let intensities =
            data_type.points.iter().flat_map(|point| point.intensities.iter().flatten().copied());
        let rates = data_type
            .points
            .iter()
            .map(|point| point.rate)
            .chain(data_type.pipes.iter().filter_map(|pipe| pipe.rate));
        Self {
            // There is to be room for the slopes below the ridges, and for the flat roofs beyond them.
            intensity: Axis::around(
                intensities.chain(ridges.flat_map(|ridge| [ridge / 10.0, ridge * 2.0])),
            ),
            rate: Axis::around(rates.chain(top_rate.map(|rate| rate / 10.0))),
            top_rate,
            top_bandwidth: top(&roofline.memories),
        }
    }

    /// The intensities over which a memory's slope is inside the plot and under the roof.
    pub fn slope(&self, bandwidth: f64) -> RangeInclusive<f64> {
        let top = self.top_rate.unwrap_or(self.rate.value(1.0));
        self.intensity.value(0.0).max(self.rate.value(0.0) / bandwidth)
            ..=self.intensity.value(1.0).min(top / bandwidth)
    }

    /// The intensities over which a pipe's ceiling is drawn.
    pub fn flat(&self, rate: f64) -> RangeInclusive<f64> {
        self.intensity.value(0.0).max(self.top_bandwidth.map_or(0.0, |bandwidth| rate / bandwidth))
            ..=self.intensity.value(1.0)
    }
}

/// Such as `HBM 1389 GB/s (measured)`.
pub fn describe(ceiling: &Ceiling, unit: &str) -> String {
    match ceiling.rate {
        Some(rate) => format!(
            "{} {} {unit} ({})",
            ceiling.name,
            compact(rate),
            if ceiling.is_measured { "measured" } else { "peak" }
        ),
        None => format!("{} unknown", ceiling.name),
    }
}
