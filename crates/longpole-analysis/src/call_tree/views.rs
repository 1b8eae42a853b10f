//! The rows that a call tree gives: each is a set of its nodes, taken together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use longpole_trace::{Catalog, Id};

use super::{CallTree, Costs, Frame};

/// A bottom-up tree grows with the square of the depth.
const MOST_CALLERS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Under a row are its callees.
    TopDown,
    /// Under a function's row are its callers, each with the function's costs when called that way.
    BottomUp,
    Flat,
}

#[derive(Clone, Copy)]
pub struct View {
    pub shape: Shape,
    /// Lanes are the outermost rows. Else they are merged.
    pub per_lane: bool,
    /// A row is left out unless it has this share of the threads' time, or of the GPUs'.
    pub least_share: f64,
}

pub struct Row {
    /// The rows under one follow it, a level deeper.
    pub depth: usize,
    pub frame: Frame,
    pub costs: Costs,
    /// The inclusive time of each rank that has the row: the GPU's if it is GPU work.
    pub by_rank: BTreeMap<u32, u64>,
}

/// The node whose costs count, and the node that the row stands at. They differ only going up.
type Member = (usize, usize);

struct Viewer<'a> {
    tree: &'a CallTree,
    catalog: &'a Catalog,
    view: View,
    total: Costs,
    callees: Vec<Vec<usize>>,
    /// For each node, the steps of a walk through the tree that are within it.
    extents: Vec<Range<usize>>,
}

impl CallTree {
    /// Rows beside each other come by their time: the inclusive going down, and else their own.
    pub fn rows(&self, catalog: &Catalog, view: View) -> Vec<Row> {
        let mut callees = vec![Vec::new(); self.nodes.len()];
        let mut roots = Vec::new();
        for (place, node) in self.nodes.iter().enumerate() {
            node.parent.map_or(&mut roots, |parent| &mut callees[parent]).push(place);
        }
        let extents = extents(&roots, &callees);
        let viewer = Viewer { tree: self, catalog, view, total: self.total(), callees, extents };
        let roots = Vec::from_iter(roots.into_iter().map(|root| (root, root)));
        let outermost = if view.per_lane { roots } else { viewer.under(&roots, 0) };
        let (mut to_do, mut rows) = (viewer.grouped(outermost, 0), Vec::new());
        while let Some((row, members)) = to_do.pop() {
            to_do.extend(viewer.grouped(viewer.under(&members, row.depth), row.depth + 1));
            rows.push(row);
        }
        rows
    }
}

fn extents(roots: &[usize], callees: &[Vec<usize>]) -> Vec<Range<usize>> {
    let (mut extents, mut step) = (vec![0..0; callees.len()], 0);
    let mut to_do = Vec::from_iter(roots.iter().map(|&root| (root, false)));
    while let Some((place, is_leaving)) = to_do.pop() {
        step += 1;
        if is_leaving {
            extents[place].end = step;
        } else {
            extents[place].start = step;
            to_do.push((place, true));
            to_do.extend(callees[place].iter().map(|&callee| (callee, false)));
        }
    }
    extents
}

impl Viewer<'_> {
    /// The members of the rows under a row, which has these.
    fn under(&self, members: &[Member], depth: usize) -> Vec<Member> {
        let nodes = &self.tree.nodes;
        let is_root = |place: usize| nodes[place].parent.is_none();
        let callees = |place: usize| self.callees[place].iter().map(|&callee| (callee, callee));
        let mut under = Vec::new();
        for &(counted, at) in members {
            match self.view.shape {
                Shape::TopDown => under.extend(callees(at)),
                _ if is_root(at) => {
                    let mut next = under.len();
                    under.extend(callees(at));
                    while let Some(&(place, _)) = under.get(next) {
                        under.extend(callees(place));
                        next += 1;
                    }
                }
                Shape::BottomUp if depth < MOST_CALLERS => {
                    let caller = nodes[at].parent.filter(|&caller| !is_root(caller));
                    under.extend(caller.map(|caller| (counted, caller)));
                }
                _ => {}
            }
        }
        under
    }

    /// The first row comes last.
    fn grouped(&self, mut members: Vec<Member>, depth: usize) -> Vec<(Row, Vec<Member>)> {
        members.sort_unstable_by_key(|&(counted, _)| self.extents[counted].start);
        let mut groups = HashMap::<Frame, Vec<Member>>::default();
        for member in members {
            groups.entry(self.tree.nodes[member.1].frame).or_default().push(member);
        }
        let is_enough =
            |part: u64, whole: u64| part > 0 && part as f64 >= self.view.least_share * whole as f64;
        let mut rows = Vec::from_iter(
            groups.into_iter().map(|(frame, members)| (self.row(frame, &members, depth), members)),
        );
        rows.retain(|(row, _)| {
            let (ns, gpu_ns) = self.weights(row);
            // A flat list is also for finding what takes long in all, with little time of its own.
            let (ns, gpu_ns) = match self.view.shape {
                Shape::Flat => (row.costs.inclusive_ns, row.costs.gpu_ns),
                _ => (ns, gpu_ns),
            };
            self.view.least_share == 0.0
                || is_enough(ns, self.total.inclusive_ns)
                || is_enough(gpu_ns, self.total.gpu_ns)
        });
        rows.sort_by_key(|(row, _)| {
            let (ns, gpu_ns) = self.weights(row);
            let tie = match row.frame {
                Frame::Name(name) => (&*self.catalog.names[name].name, name.index()),
                Frame::Lane(lane) => ("", lane.index()),
                Frame::Unknown => ("", 0),
            };
            (ns.saturating_add(gpu_ns), row.costs.inclusive_ns, Reverse(tie))
        });
        rows
    }

    fn weights(&self, Row { frame, costs, .. }: &Row) -> (u64, u64) {
        match self.view.shape == Shape::TopDown || matches!(frame, Frame::Lane(_)) {
            true => (costs.inclusive_ns, costs.gpu_ns),
            false => (costs.self_ns, costs.gpu_self_ns),
        }
    }

    /// Of members that lie within each other, the outer one comes first.
    fn row(&self, frame: Frame, members: &[Member], depth: usize) -> Row {
        let mut row = Row { depth, frame, costs: Costs::default(), by_rank: BTreeMap::new() };
        let mut covered = 0;
        for &(counted, _) in members {
            let node = &self.tree.nodes[counted];
            row.costs.absorb_own(&node.costs);
            if self.extents[counted].start > covered {
                covered = self.extents[counted].end;
                row.costs.absorb_inclusive(&node.costs);
                let process = &self.catalog.processes[self.catalog.lanes[node.lane].process];
                let ns = node.costs.inclusive_ns.max(node.costs.gpu_self_ns);
                if let Some(total) = process.rank.map(|rank| row.by_rank.entry(rank).or_default()) {
                    *total = total.saturating_add(ns);
                }
            }
        }
        row
    }
}
