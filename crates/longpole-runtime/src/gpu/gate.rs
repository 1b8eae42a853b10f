//! Whether it is time to collect: `--collection-period`, `--selected-regions`, and the program's own pauses.
//!
//! A call counts if it begins while the gate is open, and so does all the work that it launches.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use longpole_spool::gpu_options::{GpuOptions, Period};

use crate::{clock, lock, sys};

/// Until this is set, the gate has been open all along.
static MAY_CLOSE: AtomicBool = AtomicBool::new(false);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: AtomicBool = AtomicBool::new(false);
static START_NS: AtomicU64 = AtomicU64::new(0);
/// The ticks at which it was found closed, then open, and so on.
static TURNS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn prepare(options: &GpuOptions) {
    START_NS.store(sys::boot_time_ns(), Relaxed);
    IS_PAUSED.store(options.selected_regions, Relaxed);
    MAY_CLOSE.store(options.selected_regions || !options.periods.is_empty(), Relaxed);
    is_open(0);
}

pub fn pause(is_paused: bool) {
    IS_PAUSED.store(is_paused, Relaxed);
    MAY_CLOSE.store(true, Relaxed);
    is_open(clock::now());
}

/// `now` is the tick of the call that asks.
#[inline]
pub fn is_open(now: u64) -> bool {
    !MAY_CLOSE.load(Relaxed) || look(now)
}

#[cold]
fn look(now: u64) -> bool {
    let periods = &super::options().periods;
    let is_due = || is_within(periods, sys::boot_time_ns().saturating_sub(START_NS.load(Relaxed)));
    let is_closed = IS_PAUSED.load(Relaxed) || !periods.is_empty() && !is_due();
    if WAS_CLOSED.load(Relaxed) != is_closed {
        let mut turns = lock(&TURNS);
        if WAS_CLOSED.swap(is_closed, Relaxed) != is_closed {
            let latest = turns.last().copied().unwrap_or(0);
            turns.push(now.max(latest));
        }
    }
    !is_closed
}

/// What [`is_open`] said at that tick.
pub fn was_open(time: u64) -> bool {
    !MAY_CLOSE.load(Relaxed) || lock(&TURNS).partition_point(|&turn| turn <= time).is_multiple_of(2)
}

fn is_within(periods: &[Period], mut elapsed_ns: u64) -> bool {
    for &Period { delay_ns, duration_ns, repeats } in periods {
        let round = delay_ns.saturating_add(duration_ns);
        if repeats == 0 || elapsed_ns < round.saturating_mul(repeats) {
            return elapsed_ns.checked_rem(round).is_some_and(|within| within >= delay_ns);
        }
        elapsed_ns -= round * repeats;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_one_another() {
        let period = |delay_ns, duration_ns, repeats| Period { delay_ns, duration_ns, repeats };
        let open =
            |periods: &[Period]| (0..16).filter(|&at| is_within(periods, at)).collect::<Vec<_>>();
        assert_eq!(open(&[period(2, 1, 2), period(1, 3, 1)]), [2, 5, 7, 8, 9]);
        assert_eq!(open(&[period(4, 1, 0), period(0, 9, 1)]), [4, 9, 14]);
        assert_eq!(open(&[period(0, 0, 0)]), []);
    }
}
