//! The path as slices to draw. Those too short to see are joined, so that they stay few.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{LaneId, PathSegment};
use rayon::prelude::*;

use super::labels::{Class, Label, Labels};
use super::sampled::Sampled;
use super::shares::Charged;
use super::stints::Stint;

#[derive(Clone, Copy, Debug)]
pub struct Slice {
    lane: LaneId,
    start_ns: i64,
    end_ns: i64,
    label: Label,
    class: Class,
    is_of_thread: bool,
    /// Its name holds only if no sample can be borrowed for it.
    is_open: bool,
}

/// The pieces of the path that are no thread's own time. Those of one edge are joined.
pub fn slices_of_edges(slab: &Charged) -> Vec<Slice> {
    let (graph, mut slices, mut last_node) = (&slab.graph, Vec::<Slice>::new(), None);
    for share in &slab.shares {
        let piece = slab.piece(share);
        let is_drawn = piece.is_on_path(graph) && !piece.is_of_thread(graph);
        let Some(lane) = piece.lane(graph).filter(|_| is_drawn) else { continue };
        let (start_ns, end_ns, label, class) =
            (piece.start_ns, piece.end_ns, share.label, share.class);
        match slices.last_mut().filter(|_| last_node == Some(piece.node)) {
            Some(last) => last.end_ns = end_ns,
            None => slices.push(Slice {
                lane,
                start_ns,
                end_ns,
                label,
                class,
                is_of_thread: false,
                is_open: false,
            }),
        }
        last_node = Some(piece.node);
    }
    slices
}

/// In time order. Neighbours on a thread that are alike are one; two kernels stay two.
pub fn segments(mut slices: Vec<Slice>, labels: &Labels) -> Vec<PathSegment> {
    slices.par_sort_unstable_by_key(|slice| slice.start_ns);
    slices.dedup_by(|later, earlier| {
        let key = |slice: &Slice| (slice.is_of_thread, slice.lane, slice.label, slice.class);
        let are_one =
            later.is_of_thread && earlier.end_ns == later.start_ns && key(earlier) == key(later);
        if are_one {
            earlier.end_ns = later.end_ns;
        }
        are_one
    });
    let mut names = HashMap::<_, Arc<str>>::default();
    let segment = |Slice { lane, start_ns, end_ns, label, class, .. }| {
        let name = names.entry(label).or_insert_with(|| labels.text(label).into()).clone();
        PathSegment { lane, start_ns, end_ns, name, class: class.as_str() }
    };
    slices.into_iter().map(segment).collect()
}

/// A thread's. It is filled backwards in time.
pub struct Timeline {
    lane: LaneId,
    grain_ns: i64,
    slices: Vec<Slice>,
    /// How far the last slice's name is ahead of all others in it together.
    lead_ns: i64,
    /// Those that may have open slices, the latest first.
    open_stints: Vec<Stint>,
}

impl Timeline {
    pub fn new(lane: LaneId, grain_ns: i64) -> Self {
        Self { lane, grain_ns, slices: Vec::new(), lead_ns: 0, open_stints: Vec::new() }
    }

    /// The last of `name` is whether the time is open to a borrowed sample.
    pub fn add(
        &mut self,
        stint: &Stint,
        (start_ns, end_ns): (i64, i64),
        name: (Label, Class, bool),
    ) {
        let (length_ns, (label, class, is_open)) = (end_ns - start_ns, name);
        if is_open && self.open_stints.last().is_none_or(|last| last.start_ns != stint.start_ns) {
            self.open_stints.push(*stint);
        }
        if let Some(last) = self.slices.last_mut().filter(|last| last.start_ns < stint.end_ns) {
            let is_same = (last.label, last.class, last.is_open) == name;
            if is_same || length_ns.max(last.end_ns - last.start_ns) < self.grain_ns {
                last.start_ns = start_ns;
                self.lead_ns += if is_same { length_ns } else { -length_ns };
                if self.lead_ns < 0 {
                    ((last.label, last.class, last.is_open), self.lead_ns) = (name, -self.lead_ns);
                }
                return;
            }
        }
        let (lane, is_of_thread) = (self.lane, true);
        self.slices.push(Slice { lane, start_ns, end_ns, label, class, is_of_thread, is_open });
        self.lead_ns = length_ns;
    }

    pub fn finish(mut self, sampled: &Sampled) -> Vec<Slice> {
        let mut stints = self.open_stints.iter().peekable();
        for slice in self.slices.iter_mut().filter(|slice| slice.is_open) {
            while stints.next_if(|stint| stint.start_ns > slice.start_ns).is_some() {}
            let length_ns = slice.end_ns - slice.start_ns;
            let borrowed = stints.peek().and_then(|stint| sampled.borrowed_label(stint, length_ns));
            slice.label = borrowed.unwrap_or(slice.label);
        }
        self.slices
    }
}
