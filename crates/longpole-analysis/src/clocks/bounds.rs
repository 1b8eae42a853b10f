//! The geometry of one clock's correction: a line over time, above some points and below others.

/// Some formats round their times to this.
pub const TOLERANCE_NS: f64 = 1000.0;
/// Ten times what NTP will correct.
pub const MOST_DRIFT: f64 = 5000e-6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line {
    pub offset: f64,
    pub slope: f64,
}

impl Line {
    pub fn level(offset: f64) -> Self {
        Self { offset, slope: 0.0 }
    }

    pub fn at(self, time: f64) -> f64 {
        self.offset + self.slope * time
    }

    pub fn negated(self) -> Self {
        Self { offset: -self.offset, slope: -self.slope }
    }
}

/// At `time` the line is at least `value`, if the other clocks are right. However wrong they may
/// be, it is at least `certain`.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub time: f64,
    pub value: f64,
    pub certain: f64,
}

impl Bound {
    pub fn above(&self, line: Line) -> f64 {
        self.value - line.at(self.time)
    }
}

/// Each side is in the order of time. `upper` bounds the negated line, so that both work alike.
#[derive(Clone, Default)]
pub struct Bounds {
    pub lower: Vec<Bound>,
    pub upper: Vec<Bound>,
}

impl Bounds {
    pub fn count(&self) -> usize {
        self.lower.len() + self.upper.len()
    }

    pub fn has_both_sides(&self) -> bool {
        !self.lower.is_empty() && !self.upper.is_empty()
    }

    /// By how much the line misses each bound: negative for those that it keeps.
    pub fn misses(&self, line: Line) -> impl Iterator<Item = f64> {
        let lower = self.lower.iter().map(move |bound| bound.above(line));
        lower.chain(self.upper.iter().map(move |bound| bound.above(line.negated())))
    }

    pub fn admit(&self, line: Line) -> bool {
        self.misses(line).all(|miss| miss <= TOLERANCE_NS)
    }

    pub fn drop_missed(&mut self, line: Line, least: f64) {
        self.lower.retain(|bound| bound.above(line) < least);
        self.upper.retain(|bound| bound.above(line.negated()) < least);
    }

    pub fn corridor(&self, value: impl Fn(&Bound) -> f64) -> Corridor {
        let hull = |side: &[Bound]| upper_hull(side.iter().map(|bound| (bound.time, value(bound))));
        Corridor { lower: hull(&self.lower), upper: hull(&self.upper) }
    }
}

/// The few bounds that can stop a line.
pub struct Corridor {
    lower: Vec<(f64, f64)>,
    upper: Vec<(f64, f64)>,
}

impl Corridor {
    /// The least and the greatest offset of a line with this slope.
    pub fn offsets(&self, slope: f64) -> (f64, f64) {
        let least = |side: &[(f64, f64)], slope: f64| {
            side.iter().map(|(time, value)| value - slope * time).fold(f64::NEG_INFINITY, f64::max)
        };
        (least(&self.lower, slope), -least(&self.upper, -slope))
    }

    /// The least and the greatest slope within `limit` that fits, missing no bound by more than
    /// `slack`.
    pub fn slopes(&self, limit: f64, slack: f64) -> Option<(f64, f64)> {
        let width = |slope| {
            let (least, greatest) = self.offsets(slope);
            greatest - least + 2.0 * slack
        };
        let widest = best_slope(limit, |slope| -width(slope));
        let edge = |mut outside: f64| {
            let mut inside = if width(outside) >= 0.0 { outside } else { widest };
            for _ in 0..STEPS {
                let middle = inside.midpoint(outside);
                *(if width(middle) >= 0.0 { &mut inside } else { &mut outside }) = middle;
            }
            inside
        };
        (width(widest) >= 0.0).then(|| (edge(-limit), edge(limit)))
    }
}

fn upper_hull(points: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
    let mut hull = Vec::<(f64, f64)>::new();
    for new in points.filter(|(_, value)| value.is_finite()) {
        if hull.last().is_some_and(|last| last.0 == new.0 && last.1 >= new.1) {
            continue;
        }
        while let [.., a, b] = hull[..]
            && (b.1 - a.1) * (new.0 - a.0) <= (new.1 - a.1) * (b.0 - a.0)
        {
            hull.pop();
        }
        hull.push(new);
    }
    hull
}

/// Enough to place a line within a microsecond over a day.
const STEPS: usize = 48;

/// Where a convex `cost` is least, by golden sections.
pub fn best_slope(limit: f64, mut cost: impl FnMut(f64) -> f64) -> f64 {
    const SHORT_PART: f64 = 0.381_966_011_250_105_1;
    let (mut near, mut far) = (-limit, limit);
    let mut best = near + SHORT_PART * (far - near);
    let mut least = cost(best);
    for _ in 0..STEPS {
        let slope = best + SHORT_PART * (far - best);
        match cost(slope) {
            lower if lower < least => (near, best, least) = (best, slope, lower),
            _ => (near, far) = (slope, near),
        }
    }
    best
}

/// The value that `index` others are below. It reorders them.
pub fn ranked(values: &mut [f64], index: usize) -> f64 {
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    match values.len() {
        0 => 0.0,
        count => ranked(&mut values, count / 2),
    }
}
