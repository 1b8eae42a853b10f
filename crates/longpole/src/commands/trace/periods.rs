//! When GPU work and markers are collected.

use clap::ValueEnum;
use longpole_spool::gpu_options::Period;

use crate::flags::with_switches;

with_switches! {
    #[command(next_help_heading = "When to collect GPU work and markers")]
    struct Periods {
        /// Only from roctxProfilerResume(0) or cudaProfilerStart, to roctxProfilerPause(0) or cudaProfilerStop
        switch selected_regions,
        ;
        /// Wait for DELAY, collect for TIME, and do so N times, or for ever if N is 0
        #[arg(short = 'P', long, value_name = "DELAY:TIME:N", num_args = 1.., value_parser = period)]
        collection_period: Vec<(f64, f64, u64)>,
        /// The unit of DELAY and TIME
        #[arg(long, value_name = "UNIT", default_value = "sec")]
        collection_period_unit: Unit,
        /// The form that the variable has
        #[arg(long, hide = true, value_parser = period)]
        collection_period_ns: Vec<(f64, f64, u64)>,
    }
}

/// In nanoseconds.
#[derive(Clone, Copy, ValueEnum)]
#[repr(u64)]
enum Unit {
    Hour = 3_600_000_000_000,
    Min = 60_000_000_000,
    Sec = 1_000_000_000,
    Msec = 1_000_000,
    Usec = 1_000,
    Nsec = 1,
}

fn period(text: &str) -> Result<(f64, f64, u64), &'static str> {
    let time = |word: &str| word.parse().ok().filter(|time: &f64| time.is_finite() && *time >= 0.0);
    let parsed = match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [delay, duration, repeats] => time(delay).zip(time(duration)).zip(repeats.parse().ok()),
        _ => None,
    };
    let ((delay, duration), repeats) =
        parsed.ok_or("write three numbers from 0 up, DELAY:TIME:N, as in 10:0.5:3")?;
    Ok((delay, duration, repeats))
}

impl Periods {
    pub fn begins_paused(&self) -> bool {
        self.selected_regions == Some(true)
    }

    pub fn periods(&self) -> Vec<Period> {
        let (periods, unit) = match self.collection_period.is_empty() {
            true => (&self.collection_period_ns, Unit::Nsec),
            false => (&self.collection_period, self.collection_period_unit),
        };
        let ns = |time: f64| (time * unit as u64 as f64).round() as u64;
        let period = |&(delay, duration, repeats): &_| Period {
            delay_ns: ns(delay),
            duration_ns: ns(duration),
            repeats,
        };
        periods.iter().map(period).collect()
    }
}
