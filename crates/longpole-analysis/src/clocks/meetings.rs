//! Messages and collectives between clocks, in one form: no exit comes before any entry.

use longpole_trace::{Error, Id, Trace};

use super::bounds::TOLERANCE_NS;
use crate::dependencies::{Dependencies, Link, LinkKind, Point};

/// One clock's part in a meeting. Times count from the trace's start.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub meeting: u32,
    pub clock: u32,
    /// The latest entry and the earliest exit, each infinite if there is none.
    pub entry: f64,
    pub exit: f64,
}

impl Visit {
    pub fn entering(meeting: u32, clock: u32, time: f64) -> Self {
        Self { meeting, clock, entry: time, exit: f64::INFINITY }
    }

    pub fn leaving(meeting: u32, clock: u32, time: f64) -> Self {
        Self { meeting, clock, entry: f64::NEG_INFINITY, exit: time }
    }
}

pub struct Meetings {
    /// By meeting. Only those of several clocks are kept, and numbered anew.
    pub visits: Vec<Visit>,
    /// Where each meeting's visits begin, and where the last's end.
    starts: Vec<usize>,
    pub clocks: usize,
    /// For each clock, the meetings within it, and those of them that its own times contradict.
    inner: Vec<(u64, u64)>,
}

/// What is inferred between threads comes from comparing their times, and would only confirm them.
fn tells_of_clocks(link: &Link) -> bool {
    let is_on_thread = [link.from, link.to].iter().any(|end| matches!(end, Point::Moment(..)));
    matches!(link.kind, LinkKind::Message | LinkKind::Collective)
        && !(is_on_thread && link.inferred.is_some())
}

impl Meetings {
    pub fn find(trace: &Trace, clock_of: &[usize], start_ns: i64) -> Result<Self, Error> {
        let mut all = Self::new(Vec::new(), clock_of.iter().max().map_or(0, |last| last + 1));
        let add = |some: &Dependencies| all.add(Self::visits(trace, some, clock_of, start_ns));
        Dependencies::between_ranks(trace, add)?;
        Ok(all)
    }

    fn visits(
        trace: &Trace,
        found: &Dependencies,
        clock_of: &[usize],
        start_ns: i64,
    ) -> Vec<Visit> {
        let place = |point| {
            let (lane, time_ns) = match point {
                Point::Moment(lane, time_ns) => (lane, time_ns),
                Point::Start(id) => {
                    found.work.get(id.0 as usize).map(|work| (work.lane, work.start_ns))?
                }
                Point::End(id) => {
                    found.work.get(id.0 as usize).map(|work| (work.lane, work.end_ns))?
                }
                Point::Hub(_) => return None,
            };
            let clock = clock_of[trace.catalog.lanes[lane].process.index()];
            Some((clock as u32, time_ns.saturating_sub(start_ns) as f64))
        };
        let (mut visits, mut next) = (Vec::new(), found.hubs);
        for link in found.links.iter().filter(|link| tells_of_clocks(link)) {
            let meeting = match (link.from, link.to) {
                (Point::Hub(hub), _) | (_, Point::Hub(hub)) => hub.0,
                _ => {
                    next += 1;
                    next - 1
                }
            };
            visits.extend(
                place(link.from).map(|(clock, time)| Visit::entering(meeting, clock, time)),
            );
            visits.extend(place(link.to).map(|(clock, time)| Visit::leaving(meeting, clock, time)));
        }
        visits
    }

    pub fn new(visits: Vec<Visit>, clocks: usize) -> Self {
        let mut all =
            Self { visits: Vec::new(), starts: vec![0], clocks, inner: vec![(0, 0); clocks] };
        all.add(visits);
        all
    }

    /// Takes whole meetings.
    fn add(&mut self, mut all: Vec<Visit>) {
        all.sort_by_key(|visit| (visit.meeting, visit.clock));
        all.dedup_by(|other, kept| {
            let is_same = (other.meeting, other.clock) == (kept.meeting, kept.clock);
            if is_same {
                (kept.entry, kept.exit) = (kept.entry.max(other.entry), kept.exit.min(other.exit));
            }
            is_same
        });
        let Self { visits, starts, inner, .. } = self;
        for members in all.chunk_by(|a, b| a.meeting == b.meeting) {
            for visit in members.iter().filter(|visit| (visit.exit - visit.entry).is_finite()) {
                let (all, contradicted) = &mut inner[visit.clock as usize];
                *all += 1;
                *contradicted += u64::from(visit.exit < visit.entry - TOLERANCE_NS);
            }
            if members.len() > 1 {
                let meeting = starts.len() as u32 - 1;
                visits.extend(members.iter().map(|&visit| Visit { meeting, ..visit }));
                starts.push(visits.len());
            }
        }
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn members(&self, meeting: u32) -> &[Visit] {
        &self.visits[self.starts[meeting as usize]..self.starts[meeting as usize + 1]]
    }

    /// Whether a clock's processes disagree more often than wrong matches would explain.
    pub fn contradict(&self, clock: usize) -> bool {
        let (all, contradicted) = self.inner[clock];
        contradicted * 100 > all
    }
}
