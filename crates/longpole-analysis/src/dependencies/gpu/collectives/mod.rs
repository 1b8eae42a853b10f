//! Links the kernels of NCCL and RCCL across ranks, and across the GPUs of one process.
//!
//! Ranks' clocks may differ by any amount, so only times of one rank are ever compared.

mod alignment;
mod kernels;
mod links;

use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{AgentId, Catalog, Detail, Error, Id, LaneId, ProcessId, Span, Trace};

use crate::dependencies::{Dependencies, Work};
use crate::scan::scan;
use alignment::Pairs;
pub use kernels::Kernels;
use kernels::{Kernel, Shape};

const BY_ORDER: &str = "collectives of a process group, from their order";
const BY_STREAMS: &str = "collectives, from the names and order of each stream's kernels";
/// Bounds the communicators that a stream is compared with, which keeps the analysis linear.
const COMPARED: usize = 32;

/// What the trace says of a kernel's communicator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Group(u32),
    /// A group, the sender's rank and the receiver's.
    Pair(u32, u32, u32),
    Unknown,
}

/// One GPU's kernels of one communicator, in order.
struct Sequence {
    owner: (ProcessId, Option<AgentId>),
    kernels: Vec<Kernel>,
}

/// Sequences, each with the pairs of the first one's kernels and its own.
type Communicator<'a> = Vec<(&'a Sequence, Pairs)>;

/// With no other GPU work.
pub fn find(trace: &Trace, found: &mut Dependencies) -> Result<(), Error> {
    let (catalog, blank) = (&trace.catalog, Detail::default());
    let mut kernels = Kernels::new(catalog);
    let is_kept = kernels.kept_names();
    let batches = if is_kept.contains(&true) { trace.batches() } else { &[] };
    let is_wanted =
        |span: &Span| is_kept[span.name.index()] && catalog.lanes[span.lane].kind.on_gpu();
    scan(batches, is_wanted, |span, detail| {
        kernels.add(found.add_work(Work::of(span)), span, detail.unwrap_or(&blank))
    })?;
    link(catalog, kernels, found);
    Ok(())
}

pub fn link(catalog: &Catalog, kernels: Kernels, found: &mut Dependencies) {
    let channels = sequences(catalog, kernels.into_all());
    for (&channel, sequences) in &channels {
        let all: usize = sequences.iter().map(|sequence| sequence.kernels.len()).sum();
        if sequences.iter().all(|sequence| sequence.owner == sequences[0].owner) {
            let what = "communication kernels whose time includes waiting for ranks that are not in the trace";
            found.count_problem(what, all as u64);
            continue;
        }
        let is_numbered = matches!(channel, Channel::Group(_))
            && sequences.iter().flat_map(|it| &it.kernels).all(|kernel| kernel.number.is_some());
        let (operations, how) = match channel {
            _ if is_numbered => (vec![by_number(sequences)], None),
            Channel::Unknown => (by_order(sequences, false), Some(BY_STREAMS)),
            _ => (by_order(sequences, true), Some(BY_ORDER)),
        };
        let matched: usize = operations.iter().map(|it| links::link(it, how, found)).sum();
        let what = "communication kernels that match none of another rank";
        found.count_problem(what, (all - matched) as u64);
    }
}

/// The longest come first.
fn sequences(catalog: &Catalog, mut kernels: Vec<Kernel>) -> BTreeMap<Channel, Vec<Sequence>> {
    kernels.sort_unstable_by_key(|kernel| (kernel.start_ns, kernel.id));
    let mut split: BTreeMap<(Channel, _, Option<LaneId>), Vec<Kernel>> = BTreeMap::new();
    for kernel in kernels {
        let lane = &catalog.lanes[kernel.lane];
        let ranks = catalog.processes[lane.process].rank.zip(kernel.peer);
        let channel = match (kernel.group, kernel.shape, ranks) {
            (Some(group), Shape::Send, Some((own, peer))) => Channel::Pair(group, own, peer),
            (Some(group), Shape::Receive, Some((own, peer))) => Channel::Pair(group, peer, own),
            (None, ..) | (_, Shape::Send | Shape::Receive | Shape::Exchange, _) => Channel::Unknown,
            (Some(group), ..) => Channel::Group(group),
        };
        let stream = (channel == Channel::Unknown).then_some(kernel.lane);
        split.entry((channel, (lane.process, lane.agent), stream)).or_default().push(kernel);
    }
    let mut channels: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((channel, owner, _), kernels) in split {
        channels.entry(channel).or_default().push(Sequence { owner, kernels });
    }
    for sequences in channels.values_mut() {
        sequences.sort_by_key(|sequence| std::cmp::Reverse(sequence.kernels.len()));
    }
    channels
}

/// The kernels of one operation, each with its sequence.
type Operation<'a> = Vec<(&'a Sequence, &'a Kernel)>;

fn by_number(sequences: &[Sequence]) -> Vec<Operation<'_>> {
    let mut operations: BTreeMap<_, Operation> = BTreeMap::new();
    for sequence in sequences {
        // An operation may take several kernels.
        let mut seen: HashMap<_, u32> = HashMap::default();
        for kernel in &sequence.kernels {
            let part = *seen.entry(kernel.number).and_modify(|part| *part += 1).or_default();
            operations.entry((kernel.number, part)).or_default().push((sequence, kernel));
        }
    }
    operations.into_values().collect()
}

/// The operations of each communicator. Unless `is_one`, that is whichever sequences fit together.
fn by_order(sequences: &[Sequence], is_one: bool) -> Vec<Vec<Operation<'_>>> {
    let in_order = |a: &[Kernel], b: &[Kernel]| alignment::in_order(a, b, is_one);
    let if_alike = |a: &[Kernel], b: &[Kernel]| {
        (is_one || b.len() >= a.len().div_ceil(2)).then(|| in_order(a, b))?
    };
    let mut communicators: Vec<Communicator> = Vec::new();
    for sequence in sequences {
        match best_fit(&communicators, sequence, &if_alike) {
            Some((at, pairs)) => communicators[at].push((sequence, pairs)),
            None => communicators.push(vec![(sequence, Pairs::new())]),
        }
    }
    // A sequence that fits none may have lost some of its kernels, or been cut short.
    for align in [&alignment::with_gaps as Align, &in_order] {
        for alone in (0..communicators.len()).rev() {
            let [(sequence, _)] = communicators[alone][..] else { continue };
            if let Some((at, pairs)) = best_fit(&communicators, sequence, align) {
                communicators[alone].clear();
                communicators[at].push((sequence, pairs));
            }
        }
    }
    communicators.iter().map(operations).collect()
}

type Align<'a> = &'a dyn Fn(&[Kernel], &[Kernel]) -> Option<(f64, Pairs)>;

fn best_fit(
    communicators: &[Communicator],
    sequence: &Sequence,
    align: Align,
) -> Option<(usize, Pairs)> {
    let count = communicators.len();
    let (oldest, newest) = (COMPARED.min(count), count.saturating_sub(COMPARED));
    let fits = (0..oldest).chain(newest.max(oldest)..count).filter_map(|at| {
        let members = &communicators[at];
        let is_member = members.iter().any(|(member, _)| member.owner == sequence.owner);
        let (misfit, pairs) =
            align(&members.first().filter(|_| !is_member)?.0.kernels, &sequence.kernels)?;
        Some((misfit, at, pairs))
    });
    fits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, at, pairs)| (at, pairs))
}

fn operations<'a>(members: &Communicator<'a>) -> Vec<Operation<'a>> {
    let Some(&(first, _)) = members.first() else { return Vec::new() };
    let mut operations: Vec<_> = first.kernels.iter().map(|it| vec![(first, it)]).collect();
    for &(member, ref pairs) in members {
        for &(theirs, own) in pairs {
            operations[theirs].push((member, &member.kernels[own]));
        }
    }
    operations
}
