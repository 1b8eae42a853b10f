//! Corrects all clocks, one at a time, each against the others that it meets.
//!
//! Beside its correction, each clock has an envelope that the true one must lie in. Bounds taken
//! from the neighbours' envelopes give its own, so errors add up along a chain of hosts.

use std::collections::BinaryHeap;

use longpole_trace::Shift;

use super::bounds::{Bound, Bounds, Line, TOLERANCE_NS};
use super::fit::{self, USUAL_DRIFT};
use super::meetings::{Meetings, Visit};

const INFINITY: f64 = f64::INFINITY;

/// Its lines are over the time since `first`.
#[derive(Clone, Copy, Debug)]
pub struct Solution {
    /// When it first met another clock, and for how long they went on meeting.
    first: f64,
    length: f64,
    correction: Line,
    /// The envelope, for that time. A side that is not known is infinite.
    least: Line,
    greatest: Line,
    /// The least and the greatest drift.
    slopes: (f64, f64),
    /// Whether other clocks may be set by it.
    is_settled: bool,
}

impl Solution {
    pub fn shift(&self, start_ns: i64) -> Shift {
        Shift {
            origin_ns: start_ns.saturating_add(self.first as i64),
            offset_ns: self.correction.offset.round() as i64,
            drift: self.correction.slope,
        }
    }

    /// The most that the correction is off, from the trace's start until `end`.
    pub fn error_ns(&self, end: f64) -> Option<u64> {
        let off_at = |time| {
            let value = self.correction.at(time);
            (self.greatest.at(time) - value).max(value - self.least.at(time))
        };
        let slope = self.correction.slope;
        let doubt = (self.slopes.1 - slope).max(slope - self.slopes.0);
        let before = off_at(0.0) + doubt * self.first.max(0.0);
        let after = off_at(self.length) + doubt * (end - self.first - self.length).max(0.0);
        Some(before.max(after)).filter(|error| error.is_finite()).map(|error| error.ceil() as u64)
    }

    fn forget(&mut self) {
        (self.least, self.greatest) = (Line::level(-INFINITY), Line::level(INFINITY));
        (self.correction, self.is_settled) = (Line::default(), false);
    }

    fn enclose(&mut self, bounds: &Bounds, slack: f64) {
        let corridor = bounds.corridor(|bound| bound.certain);
        let limit = USUAL_DRIFT + 2.0 * self.correction.slope.abs();
        let slack = slack + TOLERANCE_NS;
        self.slopes = corridor.slopes(limit, slack).unwrap_or((-limit, limit));
        // The lines that start lowest and highest are the steepest, and they end the other way round.
        let (falling, rising) = (corridor.offsets(self.slopes.0), corridor.offsets(self.slopes.1));
        let chord = |start: f64, end: f64| match (end - start) / self.length {
            slope if slope.is_finite() => Line { offset: start, slope },
            _ => Line::level(start),
        };
        self.least = chord(rising.0 - slack, falling.0 - slack + self.slopes.0 * self.length);
        self.greatest = chord(falling.1 + slack, rising.1 + slack + self.slopes.1 * self.length);
    }
}

/// A meeting's latest entry and earliest exit among some clocks, corrected.
#[derive(Clone, Copy)]
struct Others {
    entry: f64,
    exit: f64,
    /// As early, and as late, as those can truly have been.
    certain_entry: f64,
    certain_exit: f64,
}

impl Others {
    const NONE: Self =
        Self { entry: -INFINITY, exit: INFINITY, certain_entry: -INFINITY, certain_exit: INFINITY };

    fn of(visit: &Visit, solution: &Solution) -> Self {
        let moved = |time: f64, line: Line| {
            if time.is_finite() { time + line.at(time - solution.first) } else { time }
        };
        Self {
            entry: moved(visit.entry, solution.correction),
            exit: moved(visit.exit, solution.correction),
            certain_entry: moved(visit.entry, solution.least),
            certain_exit: moved(visit.exit, solution.greatest),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            entry: self.entry.max(other.entry),
            exit: self.exit.min(other.exit),
            certain_entry: self.certain_entry.max(other.certain_entry),
            certain_exit: self.certain_exit.min(other.certain_exit),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    /// Corrects nothing.
    Check,
    /// The likeliest correction, even where none would do: a later clock may show the need.
    Estimate,
    /// No correction where none will do.
    Spare,
}

struct Solver<'a> {
    meetings: &'a Meetings,
    /// For each clock.
    visits: Vec<Vec<Visit>>,
    solutions: Vec<Solution>,
    /// The first of each group of clocks that meet. These stay as they are.
    is_root: Vec<bool>,
}

/// For each clock. Clock 0 is the reference.
pub fn solve(meetings: &Meetings) -> Vec<Solution> {
    let mut solver = Solver::new(meetings);
    let order = solver.order();
    solver.reset();
    let aim = if solver.sweep(&order, Aim::Check) {
        Aim::Check
    } else {
        solver.reset();
        solver.sweep(&order, Aim::Estimate);
        Aim::Spare
    };
    // What the last clocks know reaches the first, which a ring of one-way messages needs.
    solver.sweep(&order.iter().rev().copied().collect::<Vec<_>>(), aim);
    if meetings.clocks > 2 {
        solver.sweep(&order, aim);
    }
    solver.solutions
}

impl<'a> Solver<'a> {
    fn new(meetings: &'a Meetings) -> Self {
        let mut visits = vec![Vec::new(); meetings.clocks];
        meetings.visits.iter().for_each(|visit| visits[visit.clock as usize].push(*visit));
        let blank = |visits: &Vec<Visit>| {
            let times = visits.iter().flat_map(|visit| [visit.entry, visit.exit]);
            let range = times.filter(|time| time.is_finite()).map(|time| (time, time));
            let (first, last) =
                range.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
            let (correction, least, greatest, slopes, is_settled) = Default::default();
            Solution {
                first,
                length: last - first,
                correction,
                least,
                greatest,
                slopes,
                is_settled,
            }
        };
        let solutions = visits.iter().map(blank).collect();
        Self { meetings, visits, solutions, is_root: vec![false; meetings.clocks] }
    }

    fn reset(&mut self) {
        for (solution, &is_root) in self.solutions.iter_mut().zip(&self.is_root).skip(1) {
            solution.forget();
            solution.is_settled = is_root;
        }
        self.solutions.iter_mut().take(1).for_each(|reference| reference.is_settled = true);
    }

    /// Next comes the clock that those before it bound most often, from both sides if possible.
    fn order(&mut self) -> Vec<usize> {
        let clocks = self.meetings.clocks;
        let (mut order, mut is_placed) = (Vec::new(), vec![false; clocks]);
        let mut counts = vec![[0u64; 2]; clocks];
        let mut is_counted = vec![[false; 2]; self.meetings.count()];
        let mut waiting: BinaryHeap<_> = (0..clocks).map(|clock| (0, 0, clocks - clock)).collect();
        while let Some((_, bounds, key)) = waiting.pop() {
            let clock = clocks - key;
            if std::mem::replace(&mut is_placed[clock], true) {
                continue;
            }
            order.push(clock);
            self.is_root[clock] = bounds == 0;
            for (visit, side) in
                self.visits[clock].iter().flat_map(|visit| [(visit, 0), (visit, 1)])
            {
                let is_counted = &mut is_counted[visit.meeting as usize][side];
                if ![visit.entry, visit.exit][side].is_finite()
                    || std::mem::replace(is_counted, true)
                {
                    continue;
                }
                let members = self.meetings.members(visit.meeting).iter();
                for other in members.filter(|other| [other.exit, other.entry][side].is_finite()) {
                    let count = &mut counts[other.clock as usize];
                    count[side] += 1;
                    if count[side].is_power_of_two() {
                        let key = clocks - other.clock as usize;
                        waiting.push((count[0].min(count[1]), count[0] + count[1], key));
                    }
                }
            }
        }
        order
    }

    /// Sets each clock against all that are settled. Returns whether all may stay as they are.
    fn sweep(&mut self, order: &[usize], aim: Aim) -> bool {
        let mut passed = vec![Others::NONE; self.meetings.count()];
        let mut ahead = Vec::new();
        for &clock in order.iter().rev() {
            let seen = self.visits[clock].iter().map(|visit| passed[visit.meeting as usize]);
            ahead.push(seen.collect::<Vec<_>>());
            self.announce(clock, &mut passed);
        }
        passed.fill(Others::NONE);
        let mut all_stay = true;
        for (&clock, mut others) in order.iter().zip(ahead.into_iter().rev()) {
            for (others, visit) in others.iter_mut().zip(&self.visits[clock]) {
                *others = others.and(passed[visit.meeting as usize]);
            }
            all_stay &= self.is_root[clock] || self.settle(clock, &others, aim);
            self.announce(clock, &mut passed);
        }
        all_stay
    }

    fn announce(&self, clock: usize, meetings: &mut [Others]) {
        let solution = &self.solutions[clock];
        for visit in self.visits[clock].iter().filter(|_| solution.is_settled) {
            let others = &mut meetings[visit.meeting as usize];
            *others = others.and(Others::of(visit, solution));
        }
    }

    /// Returns whether the clock may stay as it is.
    fn settle(&mut self, clock: usize, others: &[Others], aim: Aim) -> bool {
        let solution = &mut self.solutions[clock];
        let (mut bounds, exits) = gather(&self.visits[clock], others, solution.first);
        solution.forget();
        let Some(slack) = fit::drop_outliers(&mut bounds) else { return false };
        let may_stay = bounds.admit(Line::default());
        if aim == Aim::Estimate || (aim == Aim::Spare && !may_stay) {
            // Ranks leave a collective at nearly one moment, however long some have waited in it.
            let together = fit::through(&exits).filter(|&line| bounds.admit(line));
            solution.correction =
                together.unwrap_or_else(|| fit::within(&bounds, aim == Aim::Spare));
        }
        solution.enclose(&bounds, slack);
        solution.is_settled = true;
        may_stay
    }
}

/// A clock's bounds, and the corrections that would have it leave collectives with the others.
fn gather(visits: &[Visit], others: &[Others], first: f64) -> (Bounds, Vec<(f64, f64)>) {
    let (mut bounds, mut exits) = (Bounds::default(), Vec::new());
    for (&Visit { entry, exit, .. }, others) in visits.iter().zip(others) {
        let (lower, upper) = (others.entry - exit, entry - others.exit);
        if lower.is_finite() {
            let certain = others.certain_entry - exit;
            bounds.lower.push(Bound { time: exit - first, value: lower, certain });
        }
        if upper.is_finite() {
            let certain = entry - others.certain_exit;
            bounds.upper.push(Bound { time: entry - first, value: upper, certain });
        }
        if lower.is_finite() && upper.is_finite() {
            exits.push((exit - first, others.exit - exit));
        }
    }
    for side in [&mut bounds.lower, &mut bounds.upper] {
        side.sort_by(|a, b| a.time.total_cmp(&b.time));
    }
    exits.sort_by(|a, b| a.0.total_cmp(&b.0));
    (bounds, exits)
}
