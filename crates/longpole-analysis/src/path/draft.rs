//! Makes nodes and edges of one slab's dependencies, as the trace's times have them.

use std::ops::RangeInclusive;

use longpole_trace::LaneId;

use super::agenda::{Agenda, Moment, Page, Stretch};
use super::graph::{Crossing, Node, Role, Tie};
use super::near::Bookmarks;
use super::waits::Waits;
use crate::dependencies::shelf::{Compartment, Portion, Reach};
use crate::dependencies::{Link, LinkKind, Point, Wait, Work};

/// Stands for a thread's last moment before the slab.
const EARLIER_NS: i64 = i64::MIN;

/// An [`super::graph::Edge`] with no weight yet, in half the room.
#[derive(Clone, Copy)]
pub struct Cause {
    pub from: u32,
    pub tie: Tie,
    pub inference: u8,
}

/// The origin, each thread's moments in order, each work's start and end, the hubs, and the rest.
#[derive(Default)]
pub struct Draft {
    pub nodes: Vec<Node>,
    /// With their targets.
    pub edges: Vec<(u32, Cause)>,
    pub entries: Vec<(Crossing, u32)>,
    pub exits: Vec<(Crossing, u32)>,
    /// Of GPU work that was launched in a stretch, what ran after that stretch's end.
    pub outlasting_ns: i64,
}

/// Which node each point has.
struct Numbering {
    start_ns: i64,
    moments: Vec<Moment>,
    first_work: u32,
    first_hub: u32,
    bookmarks: Bookmarks,
}

impl Numbering {
    /// `moments` are those that no link names.
    fn new(mut moments: Vec<Moment>, portion: &Portion, start_ns: i64) -> Self {
        for (link, reach) in &portion.links {
            if let (Point::Moment(lane, ns), Reach::Within | Reach::Leaves(_)) = (link.from, reach)
            {
                moments.push((lane, ns));
            }
            if let (Point::Moment(lane, ns), Reach::Within | Reach::Arrives(_)) = (link.to, reach) {
                moments.push((lane, ns));
            }
        }
        // They come in a few sorted runs, which a stable sort only has to merge.
        moments.sort();
        let mut distinct = Vec::with_capacity(moments.len());
        for of_lane in moments.chunk_by(|a, b| a.0 == b.0) {
            distinct.push((of_lane[0].0, EARLIER_NS));
            distinct.extend(of_lane.iter().map(|&moment| Self::key(moment, start_ns)));
        }
        distinct.dedup();
        let first_work = 1 + distinct.len() as u32;
        let first_hub = first_work + 2 * portion.work.len() as u32;
        Self { start_ns, moments: distinct, first_work, first_hub, bookmarks: Bookmarks::new() }
    }

    /// A moment before the slab is the start of a wait that goes on, and so its thread's last there.
    fn key((lane, time_ns): Moment, start_ns: i64) -> Moment {
        (lane, if time_ns < start_ns { EARLIER_NS } else { time_ns.max(EARLIER_NS + 1) })
    }

    fn of_moment(&self, moment: Moment) -> u32 {
        let key = Self::key(moment, self.start_ns);
        1 + self.bookmarks.partition_point(key.0, &self.moments, |&known| known < key) as u32
    }

    fn node(&self, point: Point) -> u32 {
        match point {
            Point::Moment(lane, time_ns) => self.of_moment((lane, time_ns)),
            Point::Start(work) => self.first_work + 2 * work.0,
            Point::End(work) => self.first_work + 2 * work.0 + 1,
            Point::Hub(hub) => self.first_hub + hub.0,
        }
    }
}

struct Drafting<'a> {
    agenda: &'a Agenda<'a>,
    times: RangeInclusive<i64>,
    waits: Waits,
    numbering: Numbering,
    draft: Draft,
}

impl Draft {
    /// Edges get the places of their inferences in `inferences`.
    pub fn new(agenda: &Agenda, slab: usize, from: &Compartment, inferences: &[&str]) -> Self {
        let (page, mut portion) = (&agenda.pages[slab], from.unpack());
        let outlasting_ns = outlasting_ns(&portion, agenda.stretches);
        let (waits, times) = (Waits::new(&page.open_waits, from.waits()), from.times.clone());
        let unused = place_links(&mut portion, &waits);
        let ends = page.ends.iter().map(|&end| agenda.ends[end].moment);
        let mut moments =
            Vec::from_iter(page.lives.iter().copied().chain(ends).map(|it| waits.as_cause(it)));
        let of_waits =
            waits.outer.iter().flat_map(|it| [(it.lane, it.start_ns), (it.lane, it.end_ns)]);
        moments.extend(of_waits.filter(|(_, time_ns)| times.contains(time_ns)));
        let numbering = Numbering::new(moments, &portion, *times.start());
        let count = (numbering.first_hub + portion.hubs) as usize;
        let nodes = Vec::with_capacity(count + count / 8);
        let edges = Vec::with_capacity(count + portion.links.len());
        let draft = Self { nodes, edges, outlasting_ns, ..Self::default() };
        let mut drafting = Drafting { agenda, times, waits, numbering, draft };
        drafting.add_node(None, agenda.bounds.0, Role::Origin);
        drafting.add_moments();
        drafting.add_work(&portion);
        (0..portion.hubs).for_each(|_| _ = drafting.add_node(None, agenda.bounds.0, Role::Hub));
        portion.links.iter().for_each(|(link, reach)| drafting.add_link(link, *reach, inferences));
        // Else they would be handed on for ever.
        unused.into_iter().for_each(|crossing| _ = drafting.add_ghost(crossing));
        drafting.add_finishes(slab, page);
        drafting.draft
    }
}

impl Drafting<'_> {
    fn add_node(&mut self, lane: Option<LaneId>, time_ns: i64, role: Role) -> u32 {
        let time_ns = time_ns.clamp(self.agenda.bounds.0, self.agenda.bounds.1);
        self.draft.nodes.push(Node { time_ns, lane, role, character: 0 });
        self.draft.nodes.len() as u32 - 1
    }

    fn add_ghost(&mut self, crossing: Crossing) -> u32 {
        let ghost = self.add_node(None, self.agenda.bounds.0, Role::Ghost);
        self.draft.entries.push((crossing, ghost));
        ghost
    }

    fn add_edge(&mut self, from: u32, to: u32, tie: Tie) {
        self.draft.edges.push((to, Cause { from, tie, inference: 0 }));
    }

    fn add_moments(&mut self) {
        let moments = std::mem::take(&mut self.numbering.moments);
        for of_lane in moments.chunk_by(|a, b| a.0 == b.0) {
            let crossing = Crossing::last_moment(of_lane[0].0);
            let mut last = self.add_ghost(crossing);
            for &(lane, time_ns) in &of_lane[1..] {
                let next = self.add_node(Some(lane), time_ns, Role::Moment);
                self.add_edge(std::mem::replace(&mut last, next), next, Tie::Own);
            }
            self.draft.exits.push((crossing, last));
        }
        self.numbering.moments = moments;
        let place =
            |lane, ns| self.times.contains(&ns).then(|| self.numbering.of_moment((lane, ns)));
        for &Wait { lane, start_ns, end_ns, call } in &self.waits.outer {
            if let Some(start) = place(lane, start_ns) {
                self.draft.nodes[start as usize].character |= 1 << 31;
            }
            if let Some(end) = place(lane, end_ns) {
                self.draft.nodes[end as usize].role = Role::Return(call);
            }
        }
    }

    fn node_of_end(&self, end: usize) -> u32 {
        self.numbering.of_moment(self.waits.as_cause(self.agenda.ends[end].moment))
    }

    fn add_work(&mut self, portion: &Portion) {
        for &Work { lane, name, start_ns, end_ns, slow_call } in &portion.work {
            let start = self.add_node(Some(lane), start_ns, Role::Start(name, slow_call));
            let end = self.add_node(Some(lane), end_ns.max(start_ns), Role::End(name));
            self.add_edge(start, end, Tie::Own);
        }
        // The half that lies in another slab is a ghost. That of an end leads nowhere.
        for &(work, reach) in &portion.split_work {
            let start = self.numbering.node(Point::Start(work));
            let (ghost, crossings, number) = match reach {
                Reach::Within => continue,
                Reach::Arrives(number) => (start, &mut self.draft.entries, number),
                Reach::Leaves(number) => (start + 1, &mut self.draft.exits, number),
            };
            crossings.push((Crossing::start_of_work(number), start));
            self.draft.nodes[ghost as usize].role = Role::Ghost;
        }
    }

    fn add_link(&mut self, link: &Link, reach: Reach, inferences: &[&str]) {
        let from = match reach {
            Reach::Arrives(number) => self.add_ghost(Crossing::link(number)),
            _ => self.numbering.node(link.from),
        };
        if let Reach::Leaves(number) = reach {
            self.draft.exits.push((Crossing::link(number), from));
        } else {
            let to = self.numbering.node(link.to);
            if from == to {
                return;
            }
            let place = |how| inferences.iter().position(|&known| known == how);
            let inference = link.inferred.and_then(place).map_or(0, |place| place as u8 + 1);
            self.draft.edges.push((to, Cause { from, tie: Tie::Link(link.kind), inference }));
            self.draft.nodes[to as usize].character |= 1 << (15 + link.kind as u32);
        }
        self.draft.nodes[from as usize].character |= 1 << link.kind as u32;
    }

    fn add_finishes(&mut self, slab: usize, page: &Page) {
        let agenda = self.agenda;
        let mut all_work = None;
        if agenda.stretches.iter().take(1).any(|stretch| stretch.outlasts_work) {
            let hub = *all_work.insert(self.join_work());
            self.draft.exits.push((Crossing::all_work(slab), hub));
        }
        for &end in
            page.ends.iter().filter(|&&at| !page.finishes.contains(&agenda.ends[at].stretch))
        {
            let moment = self.node_of_end(end);
            self.draft.exits.push((Crossing::end(end), moment));
        }
        for stretch in page.finishes.clone() {
            let finish = self.add_node(None, agenda.stretches[stretch].end_ns, Role::Finish);
            for end in agenda.ends_of(stretch) {
                let moment = match page.ends.binary_search(&end) {
                    Ok(_) => self.node_of_end(end),
                    Err(_) => self.add_ghost(Crossing::end(end)),
                };
                self.add_edge(moment, finish, Tie::Frame);
            }
            let Some(hub) = all_work else { continue };
            self.add_edge(hub, finish, Tie::Frame);
            for earlier in 0..slab {
                let ghost = self.add_ghost(Crossing::all_work(earlier));
                self.add_edge(ghost, finish, Tie::Frame);
            }
        }
    }

    /// Returns a hub that is reached when all of the slab's work has ended.
    fn join_work(&mut self) -> u32 {
        let hub = self.add_node(None, self.agenda.bounds.0, Role::Hub);
        for end in (self.numbering.first_work + 1..self.numbering.first_hub).step_by(2) {
            let Node { role, character, .. } = self.draft.nodes[end as usize];
            // What follows in its stream ends later.
            if role != Role::Ghost && character & 1 << LinkKind::StreamOrder as u32 == 0 {
                self.add_edge(end, hub, Tie::Frame);
            }
        }
        hub
    }
}

/// Moves sources out of waits, and drops the links that lead into one. Returns those of them that arrive.
fn place_links(portion: &mut Portion, waits: &Waits) -> Vec<Crossing> {
    let mut unused = Vec::new();
    portion.links.retain_mut(|(link, reach)| {
        let is_void = !matches!(reach, Reach::Leaves(_)) && waits.enclose_target(link);
        match *reach {
            Reach::Arrives(number) => unused.extend(is_void.then_some(Crossing::link(number))),
            _ => waits.take_source_out(link),
        }
        !is_void
    });
    unused
}

fn outlasting_ns(portion: &Portion, stretches: &[Stretch]) -> i64 {
    let beyond_ns = |(link, reach): &(Link, Reach)| {
        let (LinkKind::Launch, Point::Moment(_, launch_ns), Point::Start(work)) =
            (link.kind, link.from, link.to)
        else {
            return None;
        };
        let begun = stretches.partition_point(|stretch| stretch.start_ns <= launch_ns);
        let end_ns = stretches[..begun].last().filter(|last| launch_ns < last.end_ns)?.end_ns;
        let work = (!matches!(reach, Reach::Leaves(_))).then(|| &portion.work[work.0 as usize])?;
        Some(work.end_ns.saturating_sub(work.start_ns.max(end_ns)).max(0))
    };
    portion.links.iter().filter_map(beyond_ns).fold(0, i64::saturating_add)
}
