//! What GPU work waited for, and what waited for it.
//!
//! `activity` reads the work and the calls, and `progress` goes through them a window at a time.
//! `calls` and `streams` bring every source to one form, `replay` follows that form as a driver
//! would, and `collectives` links the ranks.

mod activity;
mod arguments;
mod backlog;
mod calls;
mod chain;
mod collectives;
mod default_stream;
mod host_functions;
mod host_waits;
mod marks;
mod progress;
mod replay;
mod roles;
mod streams;
mod timeline;

use longpole_trace::{Batch, Catalog, Error, Id, Spans, Trace};
use rayon::prelude::*;

use super::Dependencies;
use super::shelf::Shelf;
use super::steps::{StepTape, Steps};
use activity::Kinds;
use collectives::Kernels;
pub use collectives::find as find_collectives;
use host_functions::Handover;
use progress::{Horizon, Progress};
pub use roles::Role;

/// More would take more memory than they save time.
const MOST_AT_ONCE: usize = 16;

/// What a trace holds of one process.
struct Source<'a> {
    /// In the order of their starts.
    batches: Vec<&'a Batch>,
    steps: &'a StepTape,
    handovers: Vec<Handover>,
}

impl Source<'_> {
    /// For each batch, what it and the later ones hold. Work may begin any time after its launch, so
    /// that takes a pass of its own. There are none if one window does for all.
    fn horizons(&self, kinds: &Kinds, stride: usize) -> Result<Vec<Horizon>, Error> {
        if self.batches.iter().fold(0, |rows, batch| batch.rows.saturating_add(rows)) / 2 < stride {
            return Ok(Vec::new());
        }
        let horizon = |spans: &mut Spans, batch: &&Batch| {
            let correlation = kinds.first_correlation(batch, spans)?.unwrap_or(u64::MAX);
            Ok(Horizon { time_ns: batch.start_ns, correlation })
        };
        let all: Vec<Result<_, Error>> =
            self.batches.par_iter().with_min_len(8).map_init(Spans::default, horizon).collect();
        let mut all = all.into_iter().collect::<Result<Vec<_>, _>>()?;
        (1..all.len()).rev().for_each(|at| {
            all[at - 1].correlation = all[at].correlation.min(all[at - 1].correlation)
        });
        Ok(all)
    }
}

/// Returns the problems, and the signals, which are not on the shelf.
pub fn find(
    trace: &Trace,
    steps: &Steps,
    stride: usize,
    shelf: &mut Shelf,
) -> Result<Dependencies, Error> {
    let (catalog, mut found) = (&trace.catalog, Dependencies::default());
    let Some(kinds) = Kinds::new(catalog) else { return Ok(found) };
    let (sources, mut kernels) = (sources(trace, steps), Kernels::new(catalog));
    for some in sources.chunks(rayon::current_num_threads().min(MOST_AT_ONCE)) {
        let follow = |source: &Source| {
            let mut progress = Progress::new(catalog, source, stride, shelf.branch());
            let (mut kernels, horizons) = (kernels.branch(), source.horizons(&kinds, stride)?);
            let load = |batch: &Batch, spans: &mut _| kinds.load(batch, spans);
            Batch::load_ahead(&source.batches, load, |at, spans| {
                kinds.read(spans, &mut progress.held, &mut progress.shelf, &mut kernels);
                horizons.get(at + 1).inspect(|&&horizon| progress.go_towards(horizon));
                Ok::<(), Error>(())
            })?;
            Ok::<_, Error>((progress.finish(), kernels))
        };
        for outcome in some.par_iter().map(follow).collect::<Vec<_>>() {
            let ((branch, of_process), their_kernels) = outcome?;
            let offsets = shelf.append(branch);
            found.append(of_process, offsets);
            kernels.append(their_kernels, offsets.work);
        }
    }
    let mut of_ranks = Dependencies { hubs: shelf.hub_count(), ..Dependencies::default() };
    collectives::link(catalog, kernels, &mut of_ranks);
    of_ranks.move_onto(shelf);
    found.append(of_ranks, Default::default());
    Ok(found)
}

fn sources<'a>(trace: &'a Trace, steps: &'a Steps) -> Vec<Source<'a>> {
    let source = |steps| Source { batches: Vec::new(), steps, handovers: Vec::new() };
    let (catalog, mut sources) = (&trace.catalog, Vec::from_iter(steps.of_gpus.iter().map(source)));
    let is_read = processes_to_read(catalog);
    for batch in trace.batches().iter().filter(|batch| is_read[batch.process.index()]) {
        sources[batch.process.index()].batches.push(batch);
    }
    host_functions::find_handovers(catalog, steps, &mut sources);
    sources.retain(|source| !source.batches.is_empty() || !source.steps.is_empty());
    sources.iter_mut().for_each(|source| source.batches.sort_by_key(|batch| batch.start_ns));
    sources
}

/// Those that used a GPU. In a trace of calls alone, any may have.
fn processes_to_read(catalog: &Catalog) -> Vec<bool> {
    let on_gpus = || catalog.lanes.rows().iter().filter(|lane| lane.kind.on_gpu());
    let mut is_read = vec![on_gpus().next().is_none(); catalog.processes.rows().len()];
    on_gpus().for_each(|lane| is_read[lane.process.index()] = true);
    is_read
}
