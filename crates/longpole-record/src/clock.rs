//! Turns the runtime's ticks into nanoseconds of `CLOCK_BOOTTIME`.
//!
//! Events are converted as they arrive, so the mapping of past ticks must never change. It is
//! piecewise linear: each comparison with the system clock adds a piece that removes the error
//! over the next moments, and one that goes on at the measured rate.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use longpole_trace::HostClock;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::procfs;

const RATE_ONE: u64 = 1 << 32;
const FIRST_INTERVAL_NS: i64 = 2_000_000;
const LONGEST_INTERVAL_NS: i64 = 2_000_000_000;
const MOST_PIECES: usize = 1024;
/// Where a damaged time ends up. A sum of a few such is still a time that a recording can hold.
const DAMAGED_NS: i64 = 1 << 59;

/// For a time that a vendor's library gives in nanoseconds already.
pub fn bounded(time_ns: u64) -> i64 {
    time_ns.min(DAMAGED_NS as u64) as i64
}

pub fn read_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

pub fn now_ns() -> i64 {
    read_ns(ClockId::Boottime)
}

/// How far our time namespace's clock is ahead of the host's.
pub fn namespace_offset_ns() -> i64 {
    let offsets = procfs::text_of("/proc/self/timens_offsets");
    let offset = offsets.lines().find_map(|line| {
        let mut numbers = line.strip_prefix("boottime")?.split_whitespace().map(str::parse::<i64>);
        numbers.next()?.ok()?.checked_mul(1_000_000_000)?.checked_add(numbers.next()?.ok()?)
    });
    offset.unwrap_or(0)
}

/// What tells our clock from other hosts', and where it stands against the wall clock.
pub fn host_clock() -> HostClock {
    let attempts = [(); 8].map(|()| (now_ns(), read_ns(ClockId::Realtime), now_ns()));
    let tightest = attempts.into_iter().min_by_key(|(before, _, after)| after - before);
    let (before, wall_ns, after) = tightest.unwrap_or_default();
    HostClock {
        boot_id: HostClock::own_boot_id(),
        namespace_offset_ns: namespace_offset_ns(),
        boot_ns: before.midpoint(after),
        wall_ns,
    }
}

/// Why the TSC cannot serve as a clock here, if it cannot.
pub fn tsc_problem() -> Option<&'static str> {
    const INVARIANT: u32 = 1 << 8;
    let sources =
        fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    match sources {
        Ok(sources) if !sources.split_whitespace().any(|source| source == "tsc") => {
            Some("the kernel found the TSC unstable")
        }
        _ if std::arch::x86_64::__cpuid(0x8000_0007).edx & INVARIANT == 0 => {
            Some("the TSC's rate is not constant")
        }
        _ => None,
    }
}

/// It is the same in every process.
pub fn vdso_image() -> Option<Vec<u8>> {
    let maps = procfs::mappings("/proc/self/maps").ok()?;
    let Range { start, end } = maps.into_iter().find(|it| it.path == Path::new("[vdso]"))?.range;
    let mut image = vec![0; (end - start) as usize];
    fs::File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    Some(image)
}

/// Where `clock_gettime` is in the vDSO.
pub fn vdso_clock_offset() -> Option<u64> {
    let image = vdso_image()?;
    longpole_patch::symbol_address(&image, "__vdso_clock_gettime")
        .filter(|&offset| offset < image.len() as u64)
}

/// The two clocks at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    tick: u64,
    ns: i64,
}

impl Reading {
    pub fn now() -> Self {
        // SAFETY: every x86-64 processor has both instructions.
        let tsc = || unsafe {
            std::arch::x86_64::_mm_lfence();
            std::arch::x86_64::_rdtsc()
        };
        let attempts = [(); 8].map(|()| (tsc(), now_ns(), tsc()));
        let tightest =
            attempts.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        let (before, ns, after) = tightest.unwrap_or_default();
        Self { tick: before.midpoint(after), ns }
    }

    fn rate_since(self, earlier: Self) -> u64 {
        let ticks = self.tick.saturating_sub(earlier.tick).max(1);
        (u128::from((self.ns - earlier.ns).max(1) as u64) * u128::from(RATE_ONE)
            / u128::from(ticks))
        .max(1) as u64
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Piece {
    from: u64,
    ticks: u64,
    ns: i64,
    /// Nanoseconds per tick, times [`RATE_ONE`].
    rate: u64,
}

impl Piece {
    #[inline]
    fn scale(&self, ticks: u64) -> i64 {
        (((u128::from(ticks) * u128::from(self.rate)) >> 32) as u64).min(DAMAGED_NS as u64) as i64
    }

    #[inline]
    fn at(&self, tick: u64) -> i64 {
        self.ns + self.scale(tick.saturating_sub(self.from))
    }
}

/// A stretch of a piece that is short enough for 64-bit arithmetic. The default is empty.
#[derive(Clone, Copy, Default)]
pub struct Window {
    from: u64,
    ticks: u64,
    ns: i64,
    /// What `ns` lost to rounding, so that the results equal the piece's.
    fraction: u64,
    rate: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TickClock {
    pieces: Vec<Piece>,
    /// `None` if ticks are nanoseconds already.
    last_reading: Option<Reading>,
    interval_ns: i64,
}

impl TickClock {
    pub fn identity() -> Self {
        Self {
            pieces: vec![Piece { from: 0, ticks: u64::MAX, ns: 0, rate: RATE_ONE }],
            last_reading: None,
            interval_ns: 0,
        }
    }

    /// `first` must be from before the first event.
    pub fn calibrate(first: Reading) -> Self {
        std::thread::sleep(Duration::from_nanos(
            (first.ns + FIRST_INTERVAL_NS - now_ns()).max(0) as u64
        ));
        Self::between(first, Reading::now())
    }

    fn between(first: Reading, second: Reading) -> Self {
        let piece = Piece {
            from: first.tick,
            ticks: u64::MAX,
            ns: first.ns,
            rate: second.rate_since(first),
        };
        Self { pieces: vec![piece], last_reading: Some(first), interval_ns: FIRST_INTERVAL_NS * 4 }
    }

    pub fn ns(&self, tick: u64) -> i64 {
        self.piece_at(tick).at(tick)
    }

    /// The same as [`Self::ns`], but quicker for runs of nearby ticks.
    #[inline]
    pub fn ns_near(&self, tick: u64, recent: &mut Window) -> i64 {
        let ticks = tick.wrapping_sub(recent.from);
        if ticks >= recent.ticks {
            *recent = self.window_from(tick);
            return recent.ns;
        }
        recent.ns + ((recent.fraction + ticks * recent.rate) >> 32) as i64
    }

    #[cold]
    fn window_from(&self, tick: u64) -> Window {
        let piece = self.piece_at(tick);
        let passed = tick.wrapping_sub(piece.from);
        Window {
            from: tick,
            ticks: piece.ticks.saturating_sub(passed).min(u64::MAX / 2 / piece.rate.max(1)),
            ns: piece.at(tick),
            fraction: passed.wrapping_mul(piece.rate) % RATE_ONE,
            rate: piece.rate,
        }
    }

    pub fn duration_ns(&self, ticks: u64) -> i64 {
        self.piece_at(u64::MAX).scale(ticks)
    }

    fn piece_at(&self, tick: u64) -> Piece {
        let index = self.pieces.partition_point(|piece| piece.from <= tick);
        self.pieces.get(index.saturating_sub(1)).copied().unwrap_or_default()
    }

    /// Compares with the system clock, if that is due.
    pub fn keep_in_step(&mut self) {
        if self.last_reading.is_some_and(|last| now_ns() >= last.ns + self.interval_ns) {
            self.correct(Reading::now());
        }
    }

    fn correct(&mut self, now: Reading) {
        let (Some(last), Some(&steady)) = (self.last_reading, self.pieces.last()) else { return };
        if now.tick <= steady.from {
            return;
        }
        self.interval_ns = (self.interval_ns * 2).min(LONGEST_INTERVAL_NS);
        // After a suspend the clocks differ by a step, which says nothing about their rates.
        let measured = now.rate_since(last);
        let rate =
            if measured.abs_diff(steady.rate) < steady.rate / 100 { measured } else { steady.rate };
        let ticks = (self.interval_ns as u64 / 2 * RATE_ONE / rate).max(1);
        let here = Reading { tick: now.tick, ns: steady.at(now.tick) };
        let goal = Reading { tick: now.tick + ticks, ns: now.ns + self.interval_ns / 2 };
        let correcting =
            Piece { from: now.tick, ticks, ns: here.ns, rate: goal.rate_since(here).max(rate / 2) };
        self.pieces.pop();
        self.pieces.extend([
            Piece { ticks: now.tick - steady.from, ..steady },
            correcting,
            Piece {
                from: goal.tick,
                ticks: u64::MAX - goal.tick,
                ns: correcting.at(goal.tick),
                rate,
            },
        ]);
        self.last_reading = Some(now);
        if self.pieces.len() > MOST_PIECES {
            self.coarsen_the_past();
        }
    }

    /// Only the start of a kernel that ran for minutes is ever looked up that far back.
    fn coarsen_the_past(&mut self) {
        let recent = self.pieces.split_off(MOST_PIECES / 2);
        let corner = |piece: &Piece| Reading { tick: piece.from, ns: piece.ns };
        let corners: Vec<_> =
            self.pieces.iter().step_by(2).chain(recent.first()).map(corner).collect();
        let joined = corners.array_windows().map(|[from, to]| Piece {
            from: from.tick,
            ticks: to.tick - from.tick,
            ns: from.ns,
            rate: to.rate_since(*from),
        });
        self.pieces = joined.chain(recent).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A 3 GHz TSC against a clock that NTP slews by 20 ppm one way, then the other.
    fn true_ns(tick: u64) -> i64 {
        let nominal = tick as f64 / 3.0;
        (5e9 + nominal + 2e-5 * 1e11 * (nominal / 1e11).sin()) as i64
    }

    fn reading(tick: u64) -> Reading {
        Reading { tick, ns: true_ns(tick) + (tick / 7 % 41) as i64 - 20 }
    }

    #[test]
    fn an_hour_of_drift_stays_within_microseconds_and_never_runs_backwards() {
        let mut clock = TickClock::between(reading(0), reading(6_000_000));
        let (mut previous, mut recent) = (0, Window::default());
        for tick in (1..36_000).map(|step| step * 300_000_000) {
            let before = clock.ns(tick);
            if clock.last_reading.is_some_and(|last| true_ns(tick) >= last.ns + clock.interval_ns) {
                clock.correct(reading(tick));
                recent = Window::default();
            }
            assert_eq!(clock.ns_near(tick, &mut recent), before, "a correction moved the past");
            assert!(
                before > previous && (before - true_ns(tick)).abs() < 3_000,
                "{} ns off at {tick}",
                before - true_ns(tick)
            );
            previous = before;
        }
        assert!(clock.pieces.len() <= MOST_PIECES);
        let twenty_minutes_ago = 40 * 60 * 3_000_000_000;
        assert!((clock.ns(twenty_minutes_ago) - true_ns(twenty_minutes_ago)).abs() < 3_000);
    }

    #[test]
    fn a_suspend_is_caught_up_with() {
        let mut clock = TickClock::between(
            Reading { tick: 0, ns: 0 },
            Reading { tick: 2_000_000, ns: 2_000_000 },
        );
        clock.correct(Reading { tick: 100_000_000, ns: 60_100_000_000 });
        assert!((clock.ns(200_000_000) - 60_200_000_000).abs() < 100);
    }
}
