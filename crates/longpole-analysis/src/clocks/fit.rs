//! Chooses one clock's correction, when some of its bounds come from wrong matches.

use super::bounds::{Bound, Bounds, Line, MOST_DRIFT, TOLERANCE_NS, best_slope, median, ranked};

/// What NTP will correct, and so what a drift that was not measured is taken to be at most.
pub const USUAL_DRIFT: f64 = 500e-6;

/// Drops the bounds that cannot be true with the rest. Returns what that adds to the error, or
/// `None` if no line explains the bounds at all.
pub fn drop_outliers(bounds: &mut Bounds) -> Option<f64> {
    const CAREFUL_ROUNDS: usize = 5;
    if !bounds.has_both_sides() {
        drop_isolated(&mut bounds.lower);
        drop_isolated(&mut bounds.upper);
        return Some(0.0);
    }
    let (count, as_it_stands) = (bounds.count(), total_miss(bounds, Line::default()));
    let mut first_misses = Vec::new();
    for round in 0..=CAREFUL_ROUNDS {
        let corridor = bounds.corridor(|bound| bound.value);
        if corridor.slopes(MOST_DRIFT, TOLERANCE_NS / 2.0).is_some() {
            break;
        }
        // Each wrong bound pulls this line past one true one, which it misses by far less.
        let line = least_missing(bounds);
        let misses: Vec<_> = bounds.misses(line).filter(|&miss| miss > 0.0).collect();
        let least = if round < CAREFUL_ROUNDS { median(misses.iter().copied()) } else { 0.0 };
        bounds.drop_missed(line, least.max(f64::MIN_POSITIVE));
        if round == 0 {
            first_misses = misses;
        }
    }
    match count - bounds.count() {
        dropped if dropped * 10 <= count => Some(0.0),
        // A clock that changes its rate misses often, but by little.
        _ if first_misses.iter().sum::<f64>() * 10.0 < as_it_stands => {
            first_misses.into_iter().reduce(f64::max)
        }
        dropped if dropped * 4 <= count => Some(median(first_misses)),
        _ => None,
    }
}

fn total_miss(bounds: &Bounds, line: Line) -> f64 {
    bounds.misses(line).map(|miss| miss.max(0.0)).sum()
}

/// The line whose misses add up to the least: it misses as many bounds above as below.
fn least_missing(bounds: &Bounds) -> Line {
    let mut offsets = Vec::new();
    let mut balanced = |slope: f64| {
        offsets.clear();
        offsets.extend(bounds.lower.iter().map(|bound| bound.value - slope * bound.time));
        offsets.extend(bounds.upper.iter().map(|bound| -bound.value - slope * bound.time));
        let (below, above, _) = offsets.select_nth_unstable_by(bounds.lower.len(), f64::total_cmp);
        Line {
            offset: below.iter().copied().fold(f64::NEG_INFINITY, f64::max).midpoint(*above),
            slope,
        }
    };
    let slope = best_slope(MOST_DRIFT, |slope| total_miss(bounds, balanced(slope)));
    balanced(slope)
}

/// With one side only, nothing contradicts a wrong bound, but it stands far above all others.
fn drop_isolated(side: &mut Vec<Bound>) {
    let suspects = (side.len() + 10) / 20;
    if suspects > 0 {
        let line = resting_line(side, suspects);
        let spread = -median(side.iter().map(|bound| bound.above(line)));
        side.retain(|bound| bound.above(line) <= 10.0 * (spread + TOLERANCE_NS));
    }
}

/// The lowest line with only `ignored` bounds above it. It is level unless they clearly slope.
fn resting_line(side: &[Bound], ignored: usize) -> Line {
    let (rank, mut offsets) = (side.len() - 1 - ignored, Vec::new());
    let middle = side.iter().map(|bound| bound.time).sum::<f64>() / side.len() as f64;
    // Also returns the mean of the highest bounds, moved along the line to the middle.
    let mut resting = |slope: f64| {
        offsets.clear();
        offsets.extend(side.iter().map(|bound| bound.value - slope * bound.time));
        let offset = ranked(&mut offsets, rank);
        let height = offsets[rank..].iter().sum::<f64>() / (ignored + 1) as f64 + slope * middle;
        (Line { offset, slope }, height)
    };
    let slope = best_slope(MOST_DRIFT, |slope| resting(slope).1);
    let (level, sloped) = (resting(0.0).0, resting(slope).0);
    let spread = |line| -median(side.iter().map(|bound| bound.above(line)));
    let is_clear =
        side.len() >= 8 && slope.abs() < 2.0 * USUAL_DRIFT && spread(sloped) * 2.0 < spread(level);
    if is_clear { sloped } else { level }
}

/// A line that keeps the bounds. With `is_shy` it keeps near to no correction, since a wide
/// corridor says little of where in it the truth lies.
pub fn within(bounds: &Bounds, is_shy: bool) -> Line {
    const LATENCY_NS: f64 = 10_000.0;
    let (first, last) = match (&bounds.lower[..], &bounds.upper[..]) {
        ([], []) => return Line::default(),
        (lower, []) => return resting_line(lower, 0),
        ([], upper) => return resting_line(upper, 0).negated(),
        (lower, _) => (lower[0].time, lower[lower.len() - 1].time),
    };
    let corridor = bounds.corridor(|bound| bound.value);
    let slopes =
        corridor.slopes(MOST_DRIFT, 0.0).or(corridor.slopes(MOST_DRIFT, TOLERANCE_NS / 2.0));
    let slope = match slopes.unwrap_or_default() {
        (least, greatest) if least <= 0.0 && 0.0 <= greatest => 0.0,
        // The far end may be only our own limit.
        (least, greatest) if least > 0.0 => least.midpoint(greatest).min(2.0 * least),
        (least, greatest) => least.midpoint(greatest).max(2.0 * greatest),
    };
    let (least, greatest) = corridor.offsets(slope);
    let (middle, uncorrected) = (least.midpoint(greatest), -slope * first.midpoint(last));
    let margin = (bounds.misses(Line::default()).fold(0.0, f64::max) / 10.0).max(LATENCY_NS);
    let offset = match is_shy && least + margin < middle {
        true => uncorrected.max(least + margin).min(greatest - margin),
        false => middle,
    };
    Line { offset, slope }
}

/// The line through most of the points, which are in the order of time.
pub fn through(points: &[(f64, f64)]) -> Option<Line> {
    let with_slope = |slope: f64| {
        let line =
            Line { offset: median(points.iter().map(|(time, value)| value - slope * time)), slope };
        (line, median(points.iter().map(|&(time, value)| (value - line.at(time)).abs())))
    };
    let pairs = points.iter().zip(&points[points.len() / 2..]).filter(|(a, b)| b.0 > a.0);
    let slope = median(pairs.map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)));
    let ((level, level_spread), (sloped, spread)) = (with_slope(0.0), with_slope(slope));
    let is_clear = points.len() >= 4 && slope.abs() < MOST_DRIFT && spread * 2.0 < level_spread;
    (!points.is_empty()).then_some(if is_clear { sloped } else { level })
}
