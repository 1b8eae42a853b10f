//! Replays the run with some of its parts faster.

use std::cmp::Reverse;

use foldhash::HashMap;
use rayon::prelude::*;

use super::graph::Graph;
use super::labels::{Class, Label, Labels, Speed};
use super::pieces::{Piece, Share};
use super::{Candidate, Speedup};

/// Past so many, the search for the best candidates ends.
const MOST_TRIED: usize = 96;

pub struct Replayer<'a> {
    graph: &'a Graph,
    labels: &'a Labels,
    pieces: &'a [Piece],
    shares: &'a [Share],
    edge_labels: Vec<Label>,
    /// With nothing changed but our probes' cost taken out.
    pub baseline_ns: i64,
}

impl<'a> Replayer<'a> {
    pub fn new(
        graph: &'a Graph,
        labels: &'a Labels,
        pieces: &'a [Piece],
        shares: &'a [Share],
    ) -> Self {
        let of_node = |node| {
            graph.edges[graph.edges_to(node)]
                .iter()
                .map(move |edge| labels.of_edge(graph, node, edge).0)
        };
        let edge_labels = (0..graph.nodes.len()).flat_map(of_node).collect();
        let mut replayer = Self { graph, labels, pieces, shares, edge_labels, baseline_ns: 0 };
        replayer.baseline_ns = replayer.replay(|_, _| 1.0);
        replayer
    }

    fn replay(&self, scale: impl Fn(Label, Speed) -> f64) -> i64 {
        let mut binding_ns = vec![0.0; self.graph.nodes.len()];
        for share in self.shares {
            let piece = &self.pieces[share.piece as usize];
            if piece.is_replayed {
                binding_ns[piece.node as usize] += share.net_ns * scale(share.label, share.speed);
            }
        }
        self.graph.replay(&binding_ns, |edge| {
            let label = self.edge_labels[edge];
            scale(label, self.labels.speed(label))
        })
    }

    pub fn elapsed_with(&self, speedups: &[Speedup]) -> i64 {
        self.replay(|_, speed| {
            speed.checked_sub(1).map_or(1.0, |index| 1.0 / speedups[usize::from(index)].factor)
        })
    }

    /// The `count` names whose own time, if it were halved, would shorten the run the most.
    pub fn best(&self, count: usize) -> Vec<Candidate> {
        let mut on_path = HashMap::<Label, HashMap<Class, i64>>::default();
        for share in self
            .shares
            .iter()
            .filter(|share| self.pieces[share.piece as usize].is_on_path(self.graph))
        {
            *on_path.entry(share.label).or_default().entry(share.class).or_default() +=
                share.time_ns;
        }
        let summarise = |(label, classes): (Label, HashMap<Class, i64>)| {
            let (&class, _) =
                classes.iter().max_by_key(|&(&class, &time_ns)| (time_ns, Reverse(class)))?;
            (class != Class::Unknown)
                .then(|| (Reverse(classes.values().sum::<i64>()), label, class))
        };
        let mut untried: Vec<_> = on_path.into_iter().filter_map(summarise).collect();
        untried.sort_unstable();
        untried.truncate(MOST_TRIED);

        let win = |label, scale| {
            self.baseline_ns - self.replay(|other, _| if other == label { scale } else { 1.0 })
        };
        let mut best = Vec::<(i64, i64, Label, Class)>::new();
        for round in untried.chunks(count.max(1)) {
            // Nothing wins more than it takes off the path.
            let Reverse(most_on_path_ns) = round[0].0;
            if best.len() >= count && best.last().is_none_or(|last| last.0 >= most_on_path_ns / 2) {
                break;
            }
            best.par_extend(round.par_iter().map(|&(Reverse(on_path_ns), label, class)| {
                (win(label, 0.5), on_path_ns, label, class)
            }));
            best.sort_by_key(|&(win_ns, ..)| Reverse(win_ns));
            best.truncate(count);
        }
        let describe = |(win_ns, on_path_ns, label, class)| Candidate {
            name: self.labels.text(label).into(),
            class,
            on_path_ns,
            win_ns,
            most_ns: win(label, 0.0),
        };
        best.into_par_iter().map(describe).collect()
    }
}
