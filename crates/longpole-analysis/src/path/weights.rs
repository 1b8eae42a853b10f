//! How long each edge takes. That of a binding edge was seen; the others' must be estimated.

use foldhash::{HashMap, HashSet};

use super::graph::{Graph, ORIGIN, Role, Tie};
use crate::dependencies::LinkKind;

/// A kernel's first launch may load its code. It, and any other slow call, says little about later ones.
const LONGEST_WARM_LAUNCH_NS: i64 = 100_000;

/// With these weights a replay gives the times that were seen.
pub fn weigh(graph: &mut Graph) {
    let medians = medians(graph);
    let median = |kind| medians.get(&kind).copied().unwrap_or(0);
    for node in ORIGIN + 1..graph.nodes.len() {
        let (edges, target) = (graph.edges_to(node), graph.nodes[node]);
        let bound_by = graph.binding(node).tie;
        let binding_ns = target.time_ns - graph.time_ns(graph.parent(node));
        for index in edges.clone() {
            let edge = graph.edges[index];
            let kind = if edge.tie == Tie::Own { bound_by } else { edge.tie };
            let usual_ns = match kind {
                _ if index == edges.start => binding_ns,
                // A transfer takes as long whichever side was ready last.
                Tie::Link(LinkKind::Message | LinkKind::Collective | LinkKind::Barrier)
                | Tie::Frame
                | Tie::Own => binding_ns,
                // A thread that need not sleep need not be woken.
                Tie::Link(LinkKind::Lock | LinkKind::Signal | LinkKind::Join)
                    if edge.tie == Tie::Own =>
                {
                    0
                }
                Tie::Link(_) if target.role == Role::Hub => 0,
                Tie::Link(kind) => median(kind),
            };
            let seen_ns = target.time_ns - graph.time_ns(edge.from as usize);
            graph.edges[index].weight_ns = seen_ns.min(usual_ns);
        }
    }
}

/// Of the binding edges of each kind.
fn medians(graph: &Graph) -> HashMap<LinkKind, i64> {
    let mut seen = HashMap::<_, Vec<_>>::default();
    let (mut launched, mut first_launches) = (HashSet::default(), Vec::new());
    for (index, node) in graph.nodes.iter().enumerate().skip(1) {
        let is_first = matches!(node.role, Role::Start(name, slow_call) if launched.insert(name) || slow_call.is_some());
        let weight_ns = node.time_ns - graph.time_ns(graph.parent(index));
        match graph.binding(index).tie {
            Tie::Link(LinkKind::Launch) if is_first => {
                first_launches.push(weight_ns.min(LONGEST_WARM_LAUNCH_NS))
            }
            Tie::Link(kind) if node.role != Role::Hub => {
                seen.entry(kind).or_default().push(weight_ns)
            }
            _ => {}
        }
    }
    seen.entry(LinkKind::Launch).or_insert(first_launches);
    let median = |(kind, mut weights): (_, Vec<i64>)| {
        let middle = weights.len().checked_sub(1)? / 2;
        Some((kind, *weights.select_nth_unstable(middle).1))
    };
    seen.into_iter().filter_map(median).collect()
}
