//! Adds the shares up by name, lane and rank.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{Id, LaneId, PathSegment};

use super::attribution::Context;
use super::blame::{self, Waiting};
use super::graph::Graph;
use super::labels::{Class, Label};
use super::pieces::Share;
use super::timeline::Slice;
use super::{Entry, Inference, LaneTime, RankTime, WaitCause};
use crate::parallel;

fn add(total_ns: &mut i64, time_ns: i64) {
    *total_ns = total_ns.saturating_add(time_ns);
}

#[derive(Default)]
struct Sums {
    /// In all, and on the path.
    everywhere: [i64; 2],
    in_ranks: [i64; 2],
    slack_ns: Option<i64>,
}

impl Sums {
    fn merge(&mut self, other: Self) {
        for kind in 0..2 {
            add(&mut self.everywhere[kind], other.everywhere[kind]);
            add(&mut self.in_ranks[kind], other.in_ranks[kind]);
        }
        self.slack_ns = self.slack_ns.into_iter().chain(other.slack_ns).min();
    }
}

impl Context<'_> {
    fn rank(&self, lane: Option<LaneId>) -> Option<u32> {
        let catalog = &self.trace.catalog;
        catalog.processes[catalog.lanes[lane?].process].rank
    }

    pub fn entries(&self, shares: &[Share], ranks: usize) -> Vec<Entry> {
        let slack = self.graph.slack();
        let enter = |share: &Share, sums: &mut HashMap<_, Sums>| {
            let piece = &self.pieces[share.piece as usize];
            let times =
                [share.time_ns, if piece.is_on_path(self.graph) { share.time_ns } else { 0 }];
            sums.entry((share.label, share.class)).or_default().merge(Sums {
                everywhere: times,
                in_ranks: self.rank(piece.lane(self.graph)).map_or([0; 2], |_| times),
                slack_ns: piece.is_replayed.then(|| slack[piece.node as usize]),
            });
        };
        let sums = parallel::tabulate(shares, enter, Sums::merge);
        let entry = |((label, class), sum): ((Label, Class), Sums)| Entry {
            name: self.labels.text(label).into(),
            class,
            is_unnamed: self.labels.is_unnamed_code(label),
            on_path_ns: sum.everywhere[1],
            total_ns: sum.everywhere[0],
            slack_ns: sum.slack_ns,
            imbalance_ns: (ranks > 1)
                .then(|| (sum.in_ranks[1] - sum.in_ranks[0] / ranks as i64).max(0)),
        };
        let mut entries: Vec<_> = sums.into_iter().map(entry).collect();
        entries.sort_by(|a, b| {
            let key = |entry: &Entry| (Reverse((entry.on_path_ns, entry.total_ns)), entry.class);
            key(a).cmp(&key(b)).then_with(|| a.name.cmp(&b.name))
        });
        entries
    }

    pub fn lanes(&self, waits: &[Waiting]) -> Vec<LaneTime> {
        let blank = |(lane, _)| LaneTime { lane, on_path_ns: 0, waiting_ns: 0 };
        let mut lanes: Vec<_> = self.trace.catalog.lanes.iter().map(blank).collect();
        let on_path = parallel::sum_by(self.pieces, |piece| {
            let piece = Some(piece).filter(|piece| piece.is_on_path(self.graph))?;
            Some((piece.lane(self.graph)?, piece.length_ns()))
        });
        on_path.into_iter().for_each(|(lane, time_ns)| lanes[lane.index()].on_path_ns = time_ns);
        for wait in waits {
            wait.lane
                .into_iter()
                .for_each(|lane| add(&mut lanes[lane.index()].waiting_ns, wait.time_ns));
        }
        lanes.retain(|lane| lane.on_path_ns > 0 || lane.waiting_ns > 0);
        lanes.sort_by_key(|lane| Reverse((lane.on_path_ns, lane.waiting_ns)));
        lanes
    }

    pub fn ranks(&self, lanes: &[LaneTime], waits: &[Waiting]) -> Vec<RankTime> {
        let processes = self.trace.catalog.processes.rows().iter();
        let blank = |rank| (rank, RankTime { rank, on_path_ns: 0, waiting_ns: 0 });
        let mut ranks: BTreeMap<_, _> =
            processes.filter_map(|process| process.rank).map(blank).collect();
        for lane in lanes {
            if let Some(rank) = self.rank(Some(lane.lane)).and_then(|rank| ranks.get_mut(&rank)) {
                rank.on_path_ns += lane.on_path_ns;
            }
        }
        for wait in waits.iter().filter(|wait| wait.is_for_ranks) {
            if let Some(rank) = self.rank(wait.lane).and_then(|rank| ranks.get_mut(&rank)) {
                add(&mut rank.waiting_ns, wait.time_ns);
            }
        }
        ranks.into_values().collect()
    }

    /// For each lane, whether it is a thread that hardly ever has work. Its waits would head every list.
    fn idle_helpers(&self, lanes: &[LaneTime], shares: &[Share]) -> Vec<bool> {
        const LEAST_WAITING_NS: i64 = 1_000_000;
        let catalog = &self.trace.catalog;
        let working_ns = parallel::sum_by(shares, |share| {
            let is_work = !matches!(share.class, Class::Unknown | Class::Io | Class::WakeUp);
            let lane = self.pieces[share.piece as usize].lane(self.graph).filter(|_| is_work);
            Some((lane?, share.time_ns))
        });
        let mut are_idle = vec![false; catalog.lanes.rows().len()];
        for &LaneTime { lane: id, on_path_ns, waiting_ns } in lanes {
            let lane = &catalog.lanes[id];
            let is_helper = !lane.kind.on_gpu()
                && lane.number != u64::from(catalog.processes[lane.process].pid);
            are_idle[id.index()] = is_helper
                && waiting_ns >= LEAST_WAITING_NS
                && *working_ns.get(&id).unwrap_or(&0) < waiting_ns / 50
                && on_path_ns < LEAST_WAITING_NS;
        }
        are_idle
    }

    pub fn wait_causes(
        &self,
        waits: &[Waiting],
        lanes: &[LaneTime],
        shares: &[Share],
    ) -> Vec<WaitCause> {
        let are_idle = self.idle_helpers(lanes, shares);
        let waits: Vec<_> = waits
            .iter()
            .filter(|wait| wait.lane.is_none_or(|lane| !are_idle[lane.index()]))
            .collect();
        let mut blamed: Vec<_> =
            blame::blame(self.graph, &waits, self.pieces, shares).into_iter().collect();
        blamed.sort_unstable_by_key(|&(blame, time_ns)| (Reverse(time_ns), blame));
        let describe = |((call, cause, class), waiting_ns): (blame::Blame, i64)| WaitCause {
            call: call.map_or("(other calls)", |call| self.labels.text(call)).into(),
            cause: self.labels.text(cause).into(),
            class,
            waiting_ns,
        };
        blamed.into_iter().map(describe).collect()
    }

    /// In time order. Neighbours on a thread that are alike are one; two kernels stay two.
    pub fn segments(&self, mut slices: Vec<Slice>) -> Vec<PathSegment> {
        let piece = |slice: &Slice| &self.pieces[slice.piece as usize];
        let lane = |slice: &Slice| piece(slice).lane(self.graph);
        slices.sort_unstable_by_key(|slice| slice.start_ns);
        slices.dedup_by(|later, earlier| {
            let key = |slice: &Slice| {
                let edge = Some(piece(slice)).filter(|piece| !piece.is_of_thread(self.graph));
                (lane(slice), edge.map(|piece| piece.node), slice.label, slice.class)
            };
            let are_one = earlier.end_ns == later.start_ns && key(earlier) == key(later);
            if are_one {
                earlier.end_ns = later.end_ns;
            }
            are_one
        });
        let segment = |slice: &Slice| {
            Some(PathSegment {
                lane: lane(slice)?,
                start_ns: slice.start_ns,
                end_ns: slice.end_ns,
                name: self.labels.text(slice.label).into(),
                class: slice.class.as_str(),
            })
        };
        slices.iter().filter_map(segment).collect()
    }
}

pub fn inferences(graph: &Graph) -> Vec<Inference> {
    if graph.inferences.is_empty() {
        return Vec::new();
    }
    let mut all: Vec<_> =
        graph.inferences.iter().map(|&how| Inference { how, links: 0, on_path: 0 }).collect();
    for node in graph.windows.iter().flat_map(|window| window.nodes.clone()) {
        for (edge, place) in graph.edges[graph.edges_to(node)].iter().zip(0..) {
            if let Some(inference) =
                usize::from(edge.inference).checked_sub(1).and_then(|index| all.get_mut(index))
            {
                inference.links += 1;
                inference.on_path += u64::from(place == 0 && graph.on_path[node]);
            }
        }
    }
    all.retain(|inference| inference.links > 0);
    all.sort_by_key(|inference| Reverse((inference.on_path, inference.links)));
    all
}
