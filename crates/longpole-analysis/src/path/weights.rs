//! How long each edge takes. That of a binding edge was seen; the others' must be estimated.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::graph::{Edge, Graph, ORIGIN, Role, Tie};
use crate::dependencies::LinkKind;
use crate::parallel;

/// A kernel's first launch may load its code. It, and any other slow call, says little about later ones.
const LONGEST_WARM_LAUNCH_NS: i64 = 100_000;

/// With these weights a replay gives the times that were seen.
pub fn weigh(graph: &mut Graph) {
    let medians = medians(graph);
    let median = |kind| medians.get(&kind).copied().unwrap_or(0);
    graph.edit_edges(|nodes, node, edges| {
        let (target, Some(&binding)) = (nodes[node], edges.first()) else { return };
        let seen_ns = |edge: &Edge| target.time_ns - nodes[edge.from as usize].time_ns;
        let binding_ns = seen_ns(&binding);
        for (index, edge) in edges.iter_mut().enumerate() {
            let kind = if edge.tie == Tie::Own { binding.tie } else { edge.tie };
            let usual_ns = match kind {
                _ if index == 0 => binding_ns,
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
            edge.weight_ns = seen_ns(edge).min(usual_ns);
        }
    });
}

/// Of the binding edges of each kind.
fn medians(graph: &Graph) -> HashMap<LinkKind, i64> {
    let gather = |block: Range<usize>, bindings: &mut Vec<_>| {
        for node in block {
            let (role, tie) = (graph.nodes[node].role, graph.binding(node).tie);
            if matches!((role, tie), (Role::Start(..), _) | (_, Tie::Link(_))) {
                bindings.push((role, tie, graph.time_ns(node) - graph.time_ns(graph.parent(node))));
            }
        }
    };
    let mut seen = HashMap::<_, Vec<_>>::default();
    let (mut launched, mut first_launches) = (HashSet::default(), Vec::new());
    parallel::in_order(ORIGIN + 1..graph.nodes.len(), gather, |bindings| {
        for &(role, tie, weight_ns) in bindings {
            let is_first = matches!(role, Role::Start(name, slow_call) if launched.insert(name) || slow_call.is_some());
            match tie {
                Tie::Link(LinkKind::Launch) if is_first => {
                    first_launches.push(weight_ns.min(LONGEST_WARM_LAUNCH_NS))
                }
                Tie::Link(kind) if role != Role::Hub => {
                    seen.entry(kind).or_default().push(weight_ns)
                }
                _ => {}
            }
        }
    });
    seen.entry(LinkKind::Launch).or_insert(first_launches);
    let median = |(kind, mut weights): (_, Vec<i64>)| {
        let middle = weights.len().checked_sub(1)? / 2;
        Some((kind, *weights.select_nth_unstable(middle).1))
    };
    seen.into_iter().filter_map(median).collect()
}
