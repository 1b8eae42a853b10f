//! Goes through the slabs from the last to the first, following the path, the slack and the waits.

use std::convert::Infallible;

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::{Id, LaneId, in_waves};
use rayon::prelude::*;

use super::blame::{self, Ancestors, Chain, Waiting};
use super::graph::{Crossing, Demand, Graph};
use super::labels::{Label, Labels};
use super::pieces::{self, Piece};
use super::slabs::Slabs;
use super::stints::{self, Stint};
use super::tables::add;
use crate::tape::{Reader, Scratch, Writer};

#[derive(Clone, Copy, Default)]
pub struct LaneSums {
    pub on_path_ns: i64,
    pub waiting_ns: i64,
    /// The part of the waiting that was for messages and collectives.
    pub for_ranks_ns: i64,
    pub working_ns: i64,
}

impl LaneSums {
    fn merge(&mut self, other: Self) {
        add(&mut self.on_path_ns, other.on_path_ns);
        add(&mut self.waiting_ns, other.waiting_ns);
        add(&mut self.for_ranks_ns, other.for_ranks_ns);
        add(&mut self.working_ns, other.working_ns);
    }
}

/// Each call's waiting, by its lane.
pub type CallSums = HashMap<(Option<LaneId>, Label), i64>;

/// What later slabs add to one.
pub struct Findings {
    pub of_exits: Vec<Demand>,
    /// Those that pass through it, wherever they end.
    pub chains: Vec<Chain>,
}

impl Findings {
    fn pack(&self, out: &mut Writer) {
        let (mut last_ns, mut last) = (0, 0);
        out.count(self.of_exits.len());
        for demand in &self.of_exits {
            out.number(demand.is_on_path);
            out.step(&mut last_ns, demand.latest_ns);
        }
        for chain in &self.chains {
            out.optional(chain.lane.map(|lane| lane.0));
            out.number(chain.call.0);
            out.step(&mut last_ns, chain.since_ns);
            [chain.first, chain.last].into_iter().for_each(|node| out.step(&mut last, node));
        }
    }

    pub fn unpack(packed: &[u8]) -> Self {
        let (mut tape, mut last_ns, mut last) = (Reader(packed), 0, 0);
        let demands = 0..tape.count();
        let demand =
            |_| Demand { is_on_path: tape.number() == 1, latest_ns: tape.step(&mut last_ns) };
        let (of_exits, mut chains) = (demands.map(demand).collect(), Vec::new());
        while !tape.is_empty() {
            chains.push(Chain {
                lane: tape.optional().map(LaneId),
                call: Label(tape.id()),
                since_ns: tape.step(&mut last_ns),
                first: tape.step(&mut last) as u32,
                last: tape.step(&mut last) as u32,
            });
        }
        Self { of_exits, chains }
    }
}

pub struct Followed {
    /// Each slab's [`Findings`], packed.
    pub findings: Vec<Bytes>,
    /// Each lane's, the latest first.
    pub stints: Vec<Vec<Bytes>>,
    /// A thread's work is still missing from these.
    pub lanes: Vec<LaneSums>,
    pub calls: CallSums,
}

#[derive(Default)]
struct Slab {
    number: usize,
    graph: Graph,
    ancestors: Ancestors,
    waits: Vec<Waiting>,
    /// The chains of later slabs' waits that lead back into it.
    continued: Vec<Chain>,
    of_exits: Vec<Demand>,
}

/// What the slabs so far need of a node in an earlier one.
type Handed = HashMap<Crossing, (Demand, Vec<Chain>)>;

pub fn follow(slabs: &Slabs, labels: &Labels, lanes: usize, wants_waits: bool) -> Followed {
    let (scratch, mut handed) = (Scratch::default(), Handed::default());
    let mut all = Followed {
        findings: Vec::new(),
        stints: vec![Vec::new(); lanes],
        lanes: vec![LaneSums::default(); lanes],
        calls: CallSums::default(),
    };
    let unpack = |&number: &usize, slab: &mut Slab| {
        slab.number = number;
        slabs.frame.unpack(number, &slabs.packed[number], &mut slab.graph);
        if wants_waits {
            slab.ancestors = Ancestors::new(&slab.graph);
            slab.waits = blame::waits(&slab.graph, &slab.ancestors, labels);
        }
    };
    let numbers = Vec::from_iter((0..slabs.packed.len()).rev());
    let Ok(()) = in_waves(&numbers, slabs.frame.wave, unpack, |wave| {
        wave.iter_mut().for_each(|slab| slab.take_turn(&mut handed));
        let sum_up = |slab: &mut Slab| slab.sum_up(slabs, labels, &scratch);
        for summary in wave.par_iter_mut().map(sum_up).collect::<Vec<_>>() {
            all.findings.push(summary.findings);
            summary.stints.into_iter().for_each(|(lane, some)| all.stints[lane.index()].push(some));
            summary.lanes.into_iter().for_each(|(lane, sums)| all.lanes[lane.index()].merge(sums));
            summary
                .calls
                .into_iter()
                .for_each(|(at, ns)| add(all.calls.entry(at).or_default(), ns));
        }
        Ok::<(), Infallible>(())
    });
    all.findings.reverse();
    all
}

#[derive(Default)]
struct Summary {
    findings: Bytes,
    stints: Vec<(LaneId, Bytes)>,
    lanes: HashMap<LaneId, LaneSums>,
    calls: CallSums,
}

impl Slab {
    fn take_turn(&mut self, handed: &mut Handed) {
        let Self { graph, ancestors, waits, continued, of_exits, .. } = self;
        for &(crossing, last) in &graph.exits {
            let (demand, chains) = handed.remove(&crossing).unwrap_or_default();
            of_exits.push(demand);
            continued.extend(chains.into_iter().map(|chain| Chain {
                first: ancestors.first_after(graph, last, chain.since_ns),
                last,
                ..chain
            }));
        }
        graph.follow(of_exits.iter().copied());
        let mut unfinished = HashMap::<_, Vec<_>>::default();
        let chains = waits.iter().map(|wait| &wait.chain).chain(&*continued);
        for chain in chains.filter(|chain| (chain.first as usize) < graph.first_own) {
            unfinished.entry(chain.first).or_default().push(*chain);
        }
        for &(crossing, ghost) in &graph.entries {
            let chains = unfinished.remove(&ghost).unwrap_or_default();
            handed.insert(crossing, (graph.demands[ghost as usize], chains));
        }
    }

    fn sum_up(&mut self, slabs: &Slabs, labels: &Labels, scratch: &Scratch) -> Summary {
        let (graph, mut summary) = (&self.graph, Summary::default());
        let mut chains = std::mem::take(&mut self.continued);
        for Waiting { chain, is_for_ranks, time_ns } in self.waits.drain(..) {
            chains.push(chain);
            add(summary.calls.entry((chain.lane, chain.call)).or_default(), time_ns);
            let Some(sums) = chain.lane.map(|it| summary.lanes.entry(it).or_default()) else {
                continue;
            };
            add(&mut sums.waiting_ns, time_ns);
            add(&mut sums.for_ranks_ns, if is_for_ranks { time_ns } else { 0 });
        }
        let mut of_threads = HashMap::<_, Vec<_>>::default();
        let pieces = pieces::cut(graph, &slabs.frame.windows, &blame::cuts(&chains));
        for (piece, place) in pieces.iter().zip(0..) {
            let Some(lane) = piece.lane(graph) else { continue };
            let is_of_thread = piece.is_of_thread(graph);
            if is_of_thread {
                of_threads.entry(lane).or_default().push(Stint::of(graph, piece, place));
            }
            let is_on_path = piece.is_on_path(graph);
            let is_work = !is_of_thread && is_work_of_thread(graph, piece, labels);
            if is_on_path || is_work {
                let sums = summary.lanes.entry(lane).or_default();
                add(&mut sums.on_path_ns, if is_on_path { piece.length_ns() } else { 0 });
                add(&mut sums.working_ns, if is_work { piece.length_ns() } else { 0 });
            }
        }
        let mut out = Writer::default();
        for (lane, stints) in of_threads {
            stints::pack(self.number, &stints, &mut out);
            summary.stints.push((lane, out.put_aside(scratch)));
        }
        Findings { of_exits: std::mem::take(&mut self.of_exits), chains }.pack(&mut out);
        Summary { findings: out.put_aside(scratch), ..summary }
    }
}

/// For a piece that goes whole to its edge.
fn is_work_of_thread(graph: &Graph, piece: &Piece, labels: &Labels) -> bool {
    let node = piece.node as usize;
    graph.nodes[node].role.is_of_thread()
        && labels.of_edge(graph, node, graph.binding(node)).1.is_work()
}
