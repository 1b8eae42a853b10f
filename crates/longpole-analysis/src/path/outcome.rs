//! The last pass over the slabs, in which each is on its own: its tables, its replay and its slices.

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::{Id, LaneId};
use rayon::prelude::*;

use super::attribution::{Attribution, Context};
use super::backwards::{Findings, Followed};
use super::blame::{self, Blamer};
use super::pieces;
use super::replay::{self, Replay};
use super::sampled::Sampled;
use super::shares::Charged;
use super::slabs::Frame;
use super::tables::{self, Tables};
use super::timeline::{self, Slice};
use crate::tape::{Scratch, Writer};

pub struct Outcome {
    pub tables: Tables,
    pub replay: Replay,
    pub slices: Vec<Slice>,
}

/// What the earlier passes left of a slab.
struct Packed {
    graph: Bytes,
    findings: Bytes,
    shares: Vec<Bytes>,
}

impl Outcome {
    /// Takes the findings out of `followed`, and adds the threads' work to its lanes.
    pub fn new(
        context: &Context,
        frame: &Frame,
        graphs: Vec<Bytes>,
        followed: &mut Followed,
        threads: Vec<Attribution>,
    ) -> Self {
        let Context { trace, labels, grain_ns, .. } = *context;
        let packed = |(graph, findings)| Packed { graph, findings, shares: Vec::new() };
        let mut slabs =
            Vec::from_iter(graphs.into_iter().zip(followed.findings.drain(..)).map(packed));
        let (mut sampled, mut slices) = (HashMap::<LaneId, Sampled>::default(), Vec::new());
        for thread in threads {
            thread.shares.into_iter().for_each(|(slab, shares)| slabs[slab].shares.push(shares));
            tables::add(&mut followed.lanes[thread.lane.index()].working_ns, thread.working_ns);
            sampled.insert(thread.lane, thread.sampled);
            slices.extend(thread.slices);
        }
        let blamer = Blamer::new(&trace.catalog, &followed.lanes, &followed.calls);

        let (scratch, mut all_tables) = (Scratch::default(), Tables::default());
        let finish = |(slab, out): &mut (Charged, Writer), (number, packed): (usize, Packed)| {
            let Findings { of_exits, chains } = Findings::unpack(&packed.findings);
            frame.unpack(number, &packed.graph, &mut slab.graph);
            slab.graph.follow(of_exits);
            slab.pieces = pieces::cut(&slab.graph, &frame.windows, &blame::cuts(&chains));
            slab.share_out(&packed.shares, labels, &sampled);
            let mut tables = Tables::default();
            tables.add(slab, &trace.catalog);
            blamer.blame(slab, &chains, &mut tables.blamed);
            let slices = grain_ns.map(|_| timeline::slices_of_edges(slab));
            replay::flatten(slab, labels, out);
            (tables, slices, out.put_aside(&scratch))
        };
        // In waves, since a block of packed slabs is freed only when all of them are done.
        let (mut slabs, mut flattened) = (slabs.into_iter().enumerate().peekable(), Vec::new());
        let mut buffers = Vec::from_iter((0..frame.wave).map(|_| Default::default()));
        while slabs.peek().is_some() {
            let wave = Vec::from_iter(slabs.by_ref().take(frame.wave));
            let done = buffers.par_iter_mut().zip(wave).map(|(buffer, slab)| finish(buffer, slab));
            for (tables, of_edges, terms) in done.collect::<Vec<_>>() {
                all_tables.merge(tables);
                slices.extend(of_edges.into_iter().flatten());
                flattened.push(terms);
            }
        }
        Self { tables: all_tables, replay: Replay(flattened), slices }
    }
}
