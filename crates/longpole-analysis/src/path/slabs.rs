//! Builds the graph one slab of time after another, and keeps it packed.

use std::convert::Infallible;

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::in_waves;
use rayon::prelude::*;

use super::agenda::{Agenda, Stretch};
use super::draft::Draft;
use super::graph::{Graph, Role, Window};
use super::order::{Ordering, Repairs};
use super::packing;
use super::weights::{self, Bindings, Medians, Survey};
use crate::dependencies::Life;
use crate::dependencies::shelf::Shelf;
use crate::tape::{Reader, Scratch, Writer};

/// The slabs that are worked on side by side have at most so many records, if there are several.
const MOST_RECORDS_AT_ONCE: usize = 1 << 21;

/// What it takes to make a graph of a packed slab.
pub struct Frame {
    /// In order, and apart.
    pub windows: Vec<Window>,
    medians: Medians,
    /// So many slabs may be held at once.
    pub wave: usize,
}

impl Frame {
    /// Replaces the graph's contents, all but its demands.
    pub fn unpack(&self, slab: usize, packed: &[u8], graph: &mut Graph) {
        packing::unpack(&mut Reader(packed), graph);
        weights::weigh(graph, &self.medians);
        graph.find_windows(&self.windows, slab);
    }
}

pub struct Slabs {
    pub packed: Vec<Bytes>,
    pub frame: Frame,
    pub inferences: Vec<&'static str>,
    pub repairs: Repairs,
    pub outlasting_ns: i64,
}

/// A slab that is done, and what the whole run needs to know of it.
struct Built {
    packed: Bytes,
    bindings: Bindings,
    /// Their times and nodes.
    finishes: Vec<(i64, usize)>,
}

impl Built {
    fn of(graph: &Graph, scratch: &Scratch) -> Self {
        let mut out = Writer::default();
        packing::pack(graph, &mut out);
        let finishes = graph.own_nodes().filter(|&node| graph.nodes[node].role == Role::Finish);
        Self {
            packed: out.put_aside(scratch),
            bindings: Bindings::of(graph),
            finishes: finishes.map(|node| (graph.time_ns(node), node)).collect(),
        }
    }
}

impl Slabs {
    /// A slab gets about `stride` records.
    pub fn build(
        shelf: Shelf,
        lives: &[Life],
        stretches: &[Stretch],
        bounds: (i64, i64),
        stride: usize,
    ) -> Self {
        let (inferences, compartments) = (shelf.inferences(), shelf.divide(stride));
        let agenda = Agenda::new(&compartments, lives, stretches, bounds);
        let usual = compartments.iter().map(|it| it.records).sum::<usize>() / compartments.len();
        let wave = (MOST_RECORDS_AT_ONCE / usual.max(1)).clamp(1, 2 * rayon::current_num_threads());

        let (scratch, mut handed_on, mut survey) =
            (Scratch::default(), HashMap::default(), Survey::default());
        let (mut packed, mut finishes) = (Vec::new(), Vec::new());
        let (mut repairs, mut outlasting_ns) = (Repairs::default(), 0i64);
        let draft = |&slab: &usize, (ordering, outlasting_ns): &mut (Ordering, i64)| {
            let draft = Draft::new(&agenda, slab, &compartments[slab], &inferences);
            (*outlasting_ns, *ordering) = (draft.outlasting_ns, Ordering::new(draft));
        };
        let Ok(()) = in_waves(&Vec::from_iter(0..compartments.len()), wave, draft, |drafts| {
            for (ordering, more_ns) in &mut *drafts {
                ordering.place_all(&mut handed_on, &mut repairs);
                outlasting_ns = outlasting_ns.saturating_add(*more_ns);
            }
            let build = |(ordering, _): &mut (Ordering, _)| {
                Built::of(&std::mem::take(ordering).into_graph(), &scratch)
            };
            for built in drafts.par_iter_mut().map(build).collect::<Vec<_>>() {
                survey.add(built.bindings);
                finishes
                    .extend(built.finishes.iter().map(|&(ns, node)| (ns, (packed.len(), node))));
                packed.push(built.packed);
            }
            Ok::<(), Infallible>(())
        });
        let frame =
            Frame { windows: windows(finishes, stretches), medians: survey.medians(), wave };
        Self { packed, frame, inferences, repairs, outlasting_ns }
    }
}

fn windows(mut finishes: Vec<(i64, (usize, usize))>, stretches: &[Stretch]) -> Vec<Window> {
    finishes.sort_unstable();
    let mut windows = Vec::<Window>::new();
    for ((end_ns, finish), stretch) in finishes.into_iter().zip(stretches) {
        // The previous finish may have been moved.
        let start_ns = stretch.start_ns.max(windows.last().map_or(i64::MIN, |last| last.end_ns));
        windows.extend((start_ns < end_ns).then_some(Window { start_ns, end_ns, finish }));
    }
    windows
}
