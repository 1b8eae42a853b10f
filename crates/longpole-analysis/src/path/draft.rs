//! Makes nodes and edges of the dependencies, as the trace's times have them.

use std::cmp::Reverse;
use std::ops::Range;

use longpole_trace::LaneId;
use rayon::prelude::*;

use super::graph::{Node, Role, Tie};
use super::near::Bookmarks;
use crate::dependencies::{Dependencies, Link, LinkKind, Point, Wait, Work};
use crate::parallel;

/// A window as it is asked for.
pub struct Stretch {
    pub start_ns: i64,
    pub end_ns: i64,
    /// The moments that it cannot end before.
    pub ends: Vec<(LaneId, i64)>,
    /// Nor before any GPU work has.
    pub outlasts_work: bool,
}

/// An [`super::graph::Edge`] with no weight yet, in half the room.
#[derive(Clone, Copy)]
pub struct Cause {
    pub from: u32,
    pub tie: Tie,
    pub inference: u8,
}

/// The origin, each thread's moments in order, each work's start and end, the hubs, the finishes.
pub struct Draft {
    pub nodes: Vec<Node>,
    /// With their targets.
    pub edges: Vec<(u32, Cause)>,
    pub inferences: Vec<&'static str>,
}

/// Those that no other encloses, by lane and time.
fn outer_waits(mut waits: Vec<Wait>) -> Vec<Wait> {
    waits.retain(|wait| wait.start_ns < wait.end_ns);
    waits.par_sort_by_key(|wait| (wait.lane, wait.start_ns, Reverse(wait.end_ns)));
    waits.dedup_by(|inner, outer| inner.lane == outer.lane && inner.start_ns < outer.end_ns);
    waits
}

/// One core's way through the outer waits.
struct Waits<'a>(&'a [Wait], Bookmarks);

impl<'a> Waits<'a> {
    fn new(outer: &'a [Wait]) -> Self {
        Self(outer, Bookmarks::new())
    }

    fn around(&self, lane: LaneId, time_ns: i64) -> Option<&Wait> {
        let is_over = |wait: &Wait| (wait.lane, wait.end_ns) <= (lane, time_ns);
        let next = self.1.partition_point(lane, self.0, is_over);
        self.0.get(next).filter(|wait| wait.lane == lane && wait.start_ns < time_ns)
    }

    /// What a thread does while it waits, it could have done as the wait began.
    fn as_cause(&self, (lane, time_ns): (LaneId, i64)) -> (LaneId, i64) {
        (lane, self.around(lane, time_ns).map_or(time_ns, |wait| wait.start_ns))
    }

    fn place(&self, link: &Link) -> Option<Link> {
        if let Point::Moment(lane, time_ns) = link.to
            && self.around(lane, time_ns).is_some()
        {
            return None;
        }
        let Point::Moment(lane, time_ns) = link.from else { return Some(*link) };
        Some(Link { from: Point::Moment(lane, self.as_cause((lane, time_ns)).1), ..*link })
    }
}

/// Which node each point has.
struct Numbering {
    moments: Vec<(LaneId, i64)>,
    first_work: u32,
    first_hub: u32,
}

impl Numbering {
    fn node(&self, point: Point, bookmarks: &Bookmarks) -> u32 {
        match point {
            Point::Moment(lane, time_ns) => {
                let is_before = |&known: &(LaneId, i64)| known < (lane, time_ns);
                1 + bookmarks.partition_point(lane, &self.moments, is_before) as u32
            }
            Point::Start(work) => self.first_work + 2 * work.0,
            Point::End(work) => self.first_work + 2 * work.0 + 1,
            Point::Hub(hub) => self.first_hub + hub.0,
        }
    }
}

fn node(lane: Option<LaneId>, time_ns: i64, role: Role, bounds: (i64, i64)) -> Node {
    Node { time_ns: time_ns.clamp(bounds.0, bounds.1), lane, role, character: 0 }
}

fn edge(from: u32, to: u32, tie: Tie, inference: u8) -> (u32, Cause) {
    (to, Cause { from, tie, inference })
}

impl Draft {
    /// No node lies outside `bounds`.
    pub fn new(
        mut found: Dependencies,
        stretches: &[Stretch],
        bounds: (i64, i64),
        lanes: usize,
    ) -> Self {
        let waits = outer_waits(std::mem::take(&mut found.waits));
        let moments = moments(&found, &waits, stretches, lanes);
        let first_work = 1 + moments.len() as u32;
        let first_hub = first_work + 2 * found.work.len() as u32;
        let edges = Vec::with_capacity(moments.len() + found.work.len() + found.links.len());
        let nodes = Vec::with_capacity((first_hub + found.hubs) as usize + stretches.len());
        let numbering = Numbering { moments, first_work, first_hub };
        let mut draft = Self { nodes, edges, inferences: inferences(&found.links) };
        draft.add_nodes(&numbering, std::mem::take(&mut found.work), found.hubs, bounds);
        draft.add_own_edges();
        draft.mark_waits(&numbering, &waits);
        draft.add_links(&numbering, &waits, &found.links);
        let (waits, bookmarks) = (Waits::new(&waits), Bookmarks::new());
        for stretch in stretches {
            let moments = stretch.ends.iter().map(|&end| waits.as_cause(end));
            let moments =
                moments.map(|(lane, ns)| numbering.node(Point::Moment(lane, ns), &bookmarks));
            let work = if stretch.outlasts_work { first_work + 1..first_hub } else { 0..0 };
            // What follows in its stream ends later.
            let is_last = |&end: &u32| {
                draft.nodes[end as usize].character & 1 << LinkKind::StreamOrder as u32 == 0
            };
            let ends = moments.chain(work.step_by(2).filter(is_last));
            draft.edges.extend(ends.map(|end| edge(end, draft.nodes.len() as u32, Tie::Frame, 0)));
            draft.nodes.push(node(None, stretch.end_ns, Role::Finish, bounds));
        }
        draft
    }

    fn add_nodes(&mut self, numbering: &Numbering, work: Vec<Work>, hubs: u32, bounds: (i64, i64)) {
        let of_moment = |&(lane, time_ns): &_| node(Some(lane), time_ns, Role::Moment, bounds);
        let of_work = |at: usize| {
            let Work { lane, name, start_ns, end_ns, slow_call } = work[at / 2];
            match at % 2 {
                0 => node(Some(lane), start_ns, Role::Start(name, slow_call), bounds),
                _ => node(Some(lane), end_ns.max(start_ns), Role::End(name), bounds),
            }
        };
        self.nodes.push(node(None, bounds.0, Role::Origin, bounds));
        self.nodes.par_extend(numbering.moments.par_iter().map(of_moment));
        self.nodes.par_extend((0..2 * work.len()).into_par_iter().map(of_work));
        self.nodes.extend((0..hubs).map(|_| node(None, bounds.0, Role::Hub, bounds)));
    }

    fn add_own_edges(&mut self) {
        let nodes = &self.nodes;
        let follows = |&node: &usize| match nodes[node].role {
            Role::Moment => nodes[node - 1].lane == nodes[node].lane,
            role => matches!(role, Role::End(_)),
        };
        parallel::extend(&mut self.edges, 1..nodes.len(), |block, edges| {
            edges
                .extend(block.filter(follows).map(|to| edge(to as u32 - 1, to as u32, Tie::Own, 0)))
        });
    }

    fn mark_waits(&mut self, numbering: &Numbering, waits: &[Wait]) {
        let bookmarks = Bookmarks::new();
        for wait in waits {
            let at = |ns| numbering.node(Point::Moment(wait.lane, ns), &bookmarks) as usize;
            self.nodes[at(wait.start_ns)].character |= 1 << 31;
            self.nodes[at(wait.end_ns)].role = Role::Return(wait.call);
        }
    }

    fn add_links(&mut self, numbering: &Numbering, waits: &[Wait], links: &[Link]) {
        let first = self.edges.len();
        parallel::extend(&mut self.edges, 0..links.len(), |block, edges| {
            let (waits, bookmarks) = (Waits::new(waits), Bookmarks::new());
            for link in links[block].iter().filter_map(|link| waits.place(link)) {
                let [from, to] = [link.from, link.to].map(|it| numbering.node(it, &bookmarks));
                let place = |how| self.inferences.iter().position(|&known| known == how);
                let inference = link.inferred.and_then(place).map_or(0, |place| place as u8 + 1);
                edges.extend((from != to).then_some(edge(
                    from,
                    to,
                    Tie::Link(link.kind),
                    inference,
                )));
            }
        });
        for &(to, Cause { from, tie, .. }) in &self.edges[first..] {
            let Tie::Link(kind) = tie else { continue };
            self.nodes[from as usize].character |= 1 << kind as u32;
            self.nodes[to as usize].character |= 1 << (15 + kind as u32);
        }
    }
}

/// Each once, in the order of their first links.
fn inferences(links: &[Link]) -> Vec<&'static str> {
    fn distinct(all: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
        all.fold(Vec::new(), |mut known, how| {
            known.extend((!known.contains(&how)).then_some(how));
            known
        })
    }
    let of_block = |links: &[Link]| distinct(links.iter().filter_map(|link| link.inferred));
    let parts: Vec<_> = links.par_chunks(parallel::BLOCK).map(of_block).collect();
    distinct(parts.into_iter().flatten())
}

/// Every moment on a thread that needs a node, in order.
fn moments(
    found: &Dependencies,
    waits: &[Wait],
    stretches: &[Stretch],
    lanes: usize,
) -> Vec<(LaneId, i64)> {
    // Each lane's come in a few sorted runs, which a stable sort only has to merge.
    let mut times = vec![Vec::new(); lanes];
    let mut add = |(lane, time_ns): (LaneId, i64)| times[lane.0 as usize].push(time_ns);
    let of_waits =
        waits.iter().flat_map(|wait| [(wait.lane, wait.start_ns), (wait.lane, wait.end_ns)]);
    of_waits.for_each(&mut add);
    let of_links = |block: Range<usize>, moments: &mut Vec<_>| {
        let waits = Waits::new(waits);
        for link in found.links[block].iter().filter_map(|link| waits.place(link)) {
            for point in [link.from, link.to] {
                if let Point::Moment(lane, time_ns) = point {
                    moments.push((lane, time_ns));
                }
            }
        }
    };
    parallel::in_order(0..found.links.len(), of_links, |some| {
        some.iter().copied().for_each(&mut add)
    });
    let of_lives =
        found.lives.iter().flat_map(|life| [(life.lane, life.start_ns), (life.lane, life.end_ns)]);
    let ends = stretches.iter().flat_map(|stretch| &stretch.ends).copied();
    let waits = Waits::new(waits);
    of_lives.chain(ends).for_each(|moment| add(waits.as_cause(moment)));

    times.par_iter_mut().for_each(|times| {
        times.sort();
        times.dedup();
    });
    let mut moments = Vec::with_capacity(times.iter().map(Vec::len).sum());
    for (times, lane) in times.into_iter().zip(0..) {
        moments.extend(times.into_iter().map(|time_ns| (LaneId(lane), time_ns)));
    }
    moments
}
