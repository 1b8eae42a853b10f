//! `--from`, `--to` and `--range`.

use anyhow::{Result, bail};
use clap::Args;
use longpole_analysis::window;
use longpole_trace::{MemoryCurve, Trace, Window};

use crate::flags::nanoseconds;
use crate::print;

#[derive(Args)]
#[command(next_help_heading = "Window (records that reach into it are kept whole)")]
pub struct WindowFlags {
    /// With a unit (1.5s, 20ms, 5us, 0ns), from the start of the trace. Without, a timestamp in nanoseconds
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Time>,
    /// Likewise
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Time>,
    /// The marker ranges of that name, or only the Nth from 0, with the GPU work that they launched
    #[arg(long, value_name = "NAME[:N]", conflicts_with_all = ["from", "to"])]
    range: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Time {
    Offset(i64),
    Timestamp(i64),
}

fn parse_time(text: &str) -> Result<Time, &'static str> {
    const HELP: &str = "give a time with its unit, such as 1.5s, 20ms, 5us or 0ns, or a timestamp in whole nanoseconds";
    text.parse()
        .ok()
        .filter(|&time_ns| time_ns >= 0)
        .map(Time::Timestamp)
        .or(nanoseconds(text).map(Time::Offset))
        .ok_or(HELP)
}

pub struct Selection {
    window: Window,
    is_of_ranges: bool,
}

impl WindowFlags {
    pub fn resolve(&self, trace: &Trace) -> Result<Option<Selection>> {
        if let Some(range) = &self.range {
            let ranges = crate::ranges::find(trace, range)?;
            let window =
                Window::new(ranges.iter().map(|range| (range.start_ns, range.end_ns)).collect());
            return Ok(Some(Selection { window, is_of_ranges: true }));
        }
        if self.from.is_none() && self.to.is_none() {
            return Ok(None);
        }
        let (start_ns, end_ns) = trace.bounds().unwrap_or_default();
        let timestamp = |time| match time {
            Time::Offset(offset_ns) => start_ns.saturating_add(offset_ns),
            Time::Timestamp(time_ns) => time_ns,
        };
        let (from_ns, to_ns) =
            (self.from.map_or(0, timestamp), self.to.map_or(i64::MAX, timestamp));
        if from_ns > to_ns {
            bail!("--from is after --to. Swap them");
        } else if from_ns > end_ns || to_ns < start_ns {
            bail!(
                "the window lies outside the trace, which lasts {} from timestamp {start_ns}. \
                 For a time from its start, add a unit, as in 20ms",
                print::duration((end_ns - start_ns) as f64)
            );
        }
        Ok(Some(Selection { window: Window::new(vec![(from_ns, to_ns)]), is_of_ranges: false }))
    }
}

impl Selection {
    pub fn apply(&self, trace: &mut Trace, curves: &mut Vec<MemoryCurve>) -> Result<()> {
        let widened = window::cut(trace, &self.window, self.is_of_ranges)?;
        curves.iter_mut().for_each(|curve| window::cut_curve(curve, &widened));
        curves.retain(|curve| !curve.points.is_empty());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact() {
        let parsed = ["1.5s", ".25 ms", "0ns", "9007199.254740993s", "1700000000123456789"]
            .map(|text| parse_time(text).unwrap());
        let offsets = [1_500_000_000, 250_000, 0, 9_007_199_254_740_993].map(Time::Offset);
        assert_eq!(
            parsed[..],
            [&offsets[..], &[Time::Timestamp(1_700_000_000_123_456_789)]].concat()
        );
        assert!(
            ["", "s", "1.5", "-1s", "1.2.3s", "5 parsecs", "99999999999h"]
                .iter()
                .all(|text| parse_time(text).is_err())
        );
    }
}
