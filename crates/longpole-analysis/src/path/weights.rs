//! How long each edge takes. That of a binding edge was seen; the others' must be estimated.

use foldhash::{HashMap, HashSet};
use longpole_trace::NameId;

use super::graph::{Edge, Graph, Role, Tie};
use crate::dependencies::LinkKind;

/// A kernel's first launch may load its code. It, and any other slow call, says little about later ones.
const LONGEST_WARM_LAUNCH_NS: i64 = 100_000;

/// Of the binding edges of each kind.
pub type Medians = [i64; LinkKind::ALL.len()];

/// A transfer takes as long whichever side was ready last.
fn is_transfer(kind: LinkKind) -> bool {
    matches!(kind, LinkKind::Message | LinkKind::Collective | LinkKind::Barrier)
}

/// With these weights a replay gives the times that were seen.
pub fn weigh(graph: &mut Graph, medians: &Medians) {
    for node in graph.own_nodes() {
        let (target, binding, range) =
            (graph.nodes[node], *graph.binding(node), graph.edge_range(node));
        let seen_ns = |edge: &Edge| target.time_ns - graph.nodes[edge.from as usize].time_ns;
        let binding_ns = seen_ns(&binding);
        graph.edges[range.start].weight_ns = binding_ns;
        for edge in &mut graph.edges[range][1..] {
            let usual_ns = match if edge.tie == Tie::Own { binding.tie } else { edge.tie } {
                Tie::Frame | Tie::Own => binding_ns,
                Tie::Link(kind) if is_transfer(kind) => binding_ns,
                // A thread that need not sleep need not be woken.
                Tie::Link(LinkKind::Lock | LinkKind::Signal | LinkKind::Join)
                    if edge.tie == Tie::Own =>
                {
                    0
                }
                Tie::Link(_) if target.role == Role::Hub => 0,
                Tie::Link(kind) => medians[kind as usize],
            };
            edge.weight_ns = seen_ns(edge).min(usual_ns);
        }
    }
}

/// What one slab says of the medians.
#[derive(Default)]
pub struct Bindings {
    seen: Vec<(LinkKind, i64)>,
    /// Each kernel's first start in the slab, with the time since its launch if that bound it.
    first_starts: Vec<(NameId, Option<i64>)>,
    slow_launches: Vec<i64>,
}

impl Bindings {
    pub fn of(graph: &Graph) -> Self {
        let (mut all, mut started) = (Self::default(), HashSet::default());
        for node in graph.own_nodes() {
            let (role, tie) = (graph.nodes[node].role, graph.binding(node).tie);
            let weight_ns = graph.time_ns(node) - graph.time_ns(graph.parent(node));
            let launch_ns = (tie == Tie::Link(LinkKind::Launch)).then_some(weight_ns);
            if let Role::Start(name, slow_call) = role {
                let is_first = started.insert(name);
                all.first_starts
                    .extend(is_first.then(|| (name, launch_ns.filter(|_| slow_call.is_none()))));
                all.slow_launches.extend(slow_call.and(launch_ns));
                if launch_ns.is_some() && (is_first || slow_call.is_some()) {
                    continue;
                }
            }
            if let Tie::Link(kind) = tie {
                all.seen
                    .extend((role != Role::Hub && !is_transfer(kind)).then_some((kind, weight_ns)));
            }
        }
        all
    }
}

/// Weights by how often they occur, which takes far less room than they would.
#[derive(Default)]
struct Tally(HashMap<i64, u64>);

impl Tally {
    fn add(&mut self, weight_ns: i64) {
        *self.0.entry(weight_ns).or_default() += 1;
    }

    fn median(&self) -> Option<i64> {
        let mut counts = Vec::from_iter(&self.0);
        counts.sort_unstable();
        let (middle, mut passed) = (self.0.values().sum::<u64>().checked_sub(1)? / 2, 0);
        counts.into_iter().find_map(|(&weight_ns, count)| {
            passed += count;
            (passed > middle).then_some(weight_ns)
        })
    }
}

/// Takes the slabs' bindings in order.
#[derive(Default)]
pub struct Survey {
    seen: [Tally; LinkKind::ALL.len()],
    started: HashSet<NameId>,
    cold_launches: Tally,
}

impl Survey {
    pub fn add(&mut self, Bindings { mut seen, first_starts, slow_launches: mut cold }: Bindings) {
        for (name, launch_ns) in first_starts {
            match self.started.insert(name) {
                true => cold.extend(launch_ns),
                false => seen.extend(launch_ns.map(|weight_ns| (LinkKind::Launch, weight_ns))),
            }
        }
        seen.into_iter().for_each(|(kind, weight_ns)| self.seen[kind as usize].add(weight_ns));
        cold.into_iter().for_each(|ns| self.cold_launches.add(ns.min(LONGEST_WARM_LAUNCH_NS)));
    }

    pub fn medians(&self) -> Medians {
        LinkKind::ALL.map(|kind| {
            let cold = || self.cold_launches.median().filter(|_| kind == LinkKind::Launch);
            self.seen[kind as usize].median().or_else(cold).unwrap_or(0)
        })
    }
}
