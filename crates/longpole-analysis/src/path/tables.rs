//! Adds the shares up by name, lane and rank.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{Catalog, Id, LaneId};

use super::backwards::LaneSums;
use super::blame::Blame;
use super::labels::{Class, Label, Labels};
use super::shares::Charged;
use super::{Entry, Inference, LaneTime, RankTime, WaitCause};

pub fn add(total_ns: &mut i64, time_ns: i64) {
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
    #[inline]
    fn merge(&mut self, other: Self) {
        for kind in 0..2 {
            add(&mut self.everywhere[kind], other.everywhere[kind]);
            add(&mut self.in_ranks[kind], other.in_ranks[kind]);
        }
        self.slack_ns = self.slack_ns.into_iter().chain(other.slack_ns).min();
    }
}

fn rank(catalog: &Catalog, lane: Option<LaneId>) -> Option<u32> {
    catalog.processes[catalog.lanes[lane?].process].rank
}

/// Of some slabs.
#[derive(Default)]
pub struct Tables {
    names: HashMap<(Label, Class), Sums>,
    pub blamed: HashMap<Blame, i64>,
    /// By [`super::graph::Edge::inference`]: how many links there are, and how many on the path.
    inferred: BTreeMap<u8, [u64; 2]>,
}

impl Tables {
    pub fn add(&mut self, slab: &Charged, catalog: &Catalog) {
        let graph = &slab.graph;
        for share in &slab.shares {
            let piece = slab.piece(share);
            let times = [share.time_ns, if piece.is_on_path(graph) { share.time_ns } else { 0 }];
            self.names.entry((share.label, share.class)).or_default().merge(Sums {
                everywhere: times,
                in_ranks: rank(catalog, piece.lane(graph)).map_or([0; 2], |_| times),
                slack_ns: piece.is_replayed.then(|| graph.slack_ns(piece.node as usize)),
            });
        }
        graph.nodes_in_windows().for_each(|(node, _)| {
            let edges = graph.edges_to(node).iter().zip(0..);
            for (edge, place) in edges.filter(|(edge, _)| edge.inference != 0) {
                let [links, on_path] = self.inferred.entry(edge.inference).or_default();
                *links += 1;
                *on_path += u64::from(place == 0 && graph.is_on_path(node));
            }
        });
    }

    pub fn merge(&mut self, other: Self) {
        other
            .names
            .into_iter()
            .for_each(|(key, sums)| self.names.entry(key).or_default().merge(sums));
        other.blamed.into_iter().for_each(|(key, ns)| add(self.blamed.entry(key).or_default(), ns));
        for (inference, [links, on_path]) in other.inferred {
            let counts = self.inferred.entry(inference).or_default();
            *counts = [counts[0] + links, counts[1] + on_path];
        }
    }

    /// Each name's time on the path in each class, where it has any.
    pub fn on_path(&self) -> Vec<((Label, Class), i64)> {
        let times = self.names.iter().map(|(&key, sums)| (key, sums.everywhere[1]));
        times.filter(|&(_, time_ns)| time_ns > 0).collect()
    }

    pub fn entries(&self, labels: &Labels, ranks: usize) -> Vec<Entry> {
        let entry = |(&(label, class), sum): (&(Label, Class), &Sums)| Entry {
            name: labels.text(label).into(),
            class,
            is_unnamed: labels.is_unnamed_code(label),
            on_path_ns: sum.everywhere[1],
            total_ns: sum.everywhere[0],
            slack_ns: sum.slack_ns,
            imbalance_ns: (ranks > 1)
                .then(|| (sum.in_ranks[1] - sum.in_ranks[0] / ranks as i64).max(0)),
        };
        let mut entries: Vec<_> = self.names.iter().map(entry).collect();
        entries.sort_by(|a, b| {
            let key = |entry: &Entry| (Reverse((entry.on_path_ns, entry.total_ns)), entry.class);
            key(a).cmp(&key(b)).then_with(|| a.name.cmp(&b.name))
        });
        entries
    }

    pub fn wait_causes(&self, labels: &Labels) -> Vec<WaitCause> {
        let mut blamed = Vec::from_iter(&self.blamed);
        blamed.sort_unstable_by_key(|&(blame, time_ns)| (Reverse(time_ns), blame));
        let describe = |(&(call, cause, class), &waiting_ns): (&Blame, &i64)| WaitCause {
            call: call.map_or("(other calls)", |call| labels.text(call)).into(),
            cause: labels.text(cause).into(),
            class,
            waiting_ns,
        };
        blamed.into_iter().map(describe).collect()
    }

    /// `all` are what the edges' numbers stand for.
    pub fn inferences(&self, all: &[&'static str]) -> Vec<Inference> {
        let describe = |(&number, &[links, on_path]): (&u8, &[u64; 2])| {
            Some(Inference { how: all.get(usize::from(number) - 1)?, links, on_path })
        };
        let mut found: Vec<_> = self.inferred.iter().filter_map(describe).collect();
        found.sort_by_key(|inference| Reverse((inference.on_path, inference.links)));
        found
    }
}

/// Here and below, `sums` are by lane.
pub fn lanes(sums: &[LaneSums]) -> Vec<LaneTime> {
    let time = |(&LaneSums { on_path_ns, waiting_ns, .. }, lane)| {
        (on_path_ns > 0 || waiting_ns > 0).then_some(LaneTime { lane, on_path_ns, waiting_ns })
    };
    let mut lanes: Vec<_> =
        sums.iter().zip((0..).map(LaneId::from_index)).filter_map(time).collect();
    lanes.sort_by_key(|lane| Reverse((lane.on_path_ns, lane.waiting_ns)));
    lanes
}

pub fn ranks(catalog: &Catalog, sums: &[LaneSums]) -> Vec<RankTime> {
    let processes = catalog.processes.rows().iter();
    let blank = |rank| (rank, RankTime { rank, on_path_ns: 0, waiting_ns: 0 });
    let mut ranks: BTreeMap<_, _> =
        processes.filter_map(|process| process.rank).map(blank).collect();
    for ((lane, _), sums) in catalog.lanes.iter().zip(sums) {
        if let Some(rank) = rank(catalog, Some(lane)).and_then(|rank| ranks.get_mut(&rank)) {
            rank.on_path_ns += sums.on_path_ns;
            add(&mut rank.waiting_ns, sums.for_ranks_ns);
        }
    }
    ranks.into_values().collect()
}
