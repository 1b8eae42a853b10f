//! The definitions in docs/path.md, as plainly as they can be put, with no thought for speed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use longpole_analysis::dependencies::{LinkKind, Point, WorkId};

use crate::program::{NAMES, Run, START_NS};

#[derive(Clone, Copy, PartialEq)]
struct Edge {
    from: Point,
    to: Point,
    /// `None` within a lane.
    kind: Option<LinkKind>,
}

pub struct Plain<'a> {
    run: &'a Run,
    edges: Vec<Edge>,
    weights: Vec<i64>,
    ends: Vec<Point>,
}

impl<'a> Plain<'a> {
    pub fn new(run: &'a Run) -> Self {
        let found = &run.found;
        let mut edges: Vec<_> = found
            .links
            .iter()
            .map(|link| Edge { from: link.from, to: link.to, kind: Some(link.kind) })
            .collect();
        let mut points: BTreeSet<_> = edges.iter().flat_map(|edge| [edge.from, edge.to]).collect();
        points.extend(found.waits.iter().map(|wait| Point::Moment(wait.lane, wait.start_ns)));
        let mut ends = Vec::new();
        for life in &found.lives {
            let (first, last) =
                (Point::Moment(life.lane, life.start_ns), Point::Moment(life.lane, life.end_ns));
            points.extend([first, last]);
            let moments: Vec<_> = points.range(first..=last).collect();
            edges.extend(moments.windows(2).map(|pair| Edge {
                from: *pair[0],
                to: *pair[1],
                kind: None,
            }));
            ends.push(last);
        }
        for work in (0..found.work.len() as u32).map(WorkId) {
            edges.push(Edge { from: Point::Start(work), to: Point::End(work), kind: None });
            ends.push(Point::End(work));
        }
        let mut plain = Self { run, edges, weights: Vec::new(), ends };
        plain.weights = plain.edges.iter().map(|edge| plain.weigh(edge)).collect();
        plain
    }

    fn time(&self, point: Point) -> i64 {
        match point {
            Point::Moment(_, time_ns) => time_ns,
            Point::Start(work) => self.run.found.work[work.0 as usize].start_ns,
            Point::End(work) => self.run.found.work[work.0 as usize].end_ns,
            Point::Hub(_) => self
                .edges
                .iter()
                .filter(|edge| edge.to == point)
                .map(|edge| self.time(edge.from))
                .max()
                .unwrap(),
        }
    }

    fn lane(&self, point: Point) -> u32 {
        match point {
            Point::Moment(lane, _) => lane.0,
            Point::Start(work) | Point::End(work) => self.run.found.work[work.0 as usize].lane.0,
            Point::Hub(_) => u32::MAX,
        }
    }

    fn length(&self, edge: &Edge) -> i64 {
        self.time(edge.to) - self.time(edge.from)
    }

    fn binding(&self, point: Point) -> Option<&Edge> {
        self.edges.iter().filter(|edge| edge.to == point).max_by_key(|edge| {
            let lane = self.lane(edge.from);
            (self.time(edge.from), lane == self.lane(point), Reverse(lane))
        })
    }

    fn median(&self, kind: LinkKind) -> i64 {
        let mut binding: Vec<_> = self
            .edges
            .iter()
            .filter(|edge| edge.kind == Some(kind) && self.binding(edge.to) == Some(edge))
            .collect();
        let is_later_launch = |edge: &&Edge| {
            let Point::Start(work) = edge.to else { return true };
            let work = self.run.found.work[work.0 as usize];
            self.run
                .found
                .work
                .iter()
                .any(|other| other.name == work.name && other.start_ns < work.start_ns)
        };
        if kind == LinkKind::Launch && binding.iter().any(is_later_launch) {
            binding.retain(is_later_launch);
        }
        let mut lengths: Vec<_> = binding.into_iter().map(|edge| self.length(edge)).collect();
        lengths.sort();
        lengths.get(lengths.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }

    fn weigh(&self, edge: &Edge) -> i64 {
        let binding = self.binding(edge.to).unwrap();
        let usual_ns = match edge.kind.or(binding.kind) {
            _ if edge == binding => i64::MAX,
            None | Some(LinkKind::Message | LinkKind::Barrier) => self.length(binding),
            Some(LinkKind::Lock | LinkKind::Signal) if edge.kind.is_none() => 0,
            Some(kind) => self.median(kind),
        };
        self.length(edge).min(usual_ns)
    }

    /// The functions or the kernel in the part of an edge that is after `since_ns`.
    fn contents(&self, edge: &Edge, since_ns: i64) -> Vec<(&'static str, i64)> {
        let (from_ns, to_ns) = (self.time(edge.from).max(since_ns), self.time(edge.to));
        let all = self.run.functions.iter().chain(&self.run.found.work);
        all.filter(|work| edge.kind.is_none() && work.lane.0 == self.lane(edge.to))
            .map(|work| {
                (NAMES[work.name.0 as usize], work.end_ns.min(to_ns) - work.start_ns.max(from_ns))
            })
            .filter(|&(_, time_ns)| time_ns > 0)
            .collect()
    }

    fn chain(&self, last: Point, since_ns: i64) -> impl Iterator<Item = (&'static str, i64)> {
        std::iter::successors(self.binding(last), |edge| self.binding(edge.from))
            .flat_map(move |edge| self.contents(edge, since_ns))
    }

    pub fn path(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let last = self.ends.iter().max_by_key(|&&end| (self.time(end), Reverse(self.lane(end))));
        self.chain(*last.unwrap(), START_NS)
    }

    pub fn blame(&self) -> impl Iterator<Item = (&'static str, i64)> {
        self.run.found.waits.iter().flat_map(|wait| {
            let binding = self.binding(Point::Moment(wait.lane, wait.end_ns)).unwrap();
            self.chain(binding.from, wait.start_ns)
        })
    }

    /// Applies `rule` to every edge until nothing changes.
    fn settle(
        &self,
        first: i64,
        rule: impl Fn(&mut BTreeMap<Point, i64>, &Edge, usize),
    ) -> BTreeMap<Point, i64> {
        let mut times: BTreeMap<_, _> =
            self.edges.iter().flat_map(|edge| [(edge.from, first), (edge.to, first)]).collect();
        loop {
            let before = times.clone();
            self.edges.iter().enumerate().for_each(|(index, edge)| rule(&mut times, edge, index));
            if times == before {
                return times;
            }
        }
    }

    pub fn slack(&self, name: &str) -> Option<i64> {
        let latest = self.settle(self.run.end_ns(), |times, edge, index| {
            times.insert(edge.from, times[&edge.from].min(times[&edge.to] - self.weights[index]));
        });
        let holding = self
            .edges
            .iter()
            .filter(|edge| self.contents(edge, 0).iter().any(|part| part.0 == name));
        holding.map(|edge| latest[&edge.to] - self.time(edge.to)).min()
    }

    /// The elapsed time if `name` took so many halves of its time.
    pub fn replay(&self, name: &str, halves: i64) -> i64 {
        let saved = |edge| {
            self.contents(edge, 0)
                .iter()
                .filter(|part| part.0 == name)
                .map(|part| part.1 / 2 * (2 - halves))
                .sum()
        };
        let saved: Vec<i64> = self.edges.iter().map(saved).collect();
        let times = self.settle(0, |times, edge, index| {
            times.insert(
                edge.to,
                times[&edge.to].max(times[&edge.from] + self.weights[index] - saved[index]),
            );
        });
        self.ends.iter().map(|end| times[end]).max().unwrap()
    }
}
