//! Puts a trace's steps in order, and keeps those of MPI and of GPUs packed.

mod packing;

use std::convert::Infallible;

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::{Action, Catalog, Error, Id, LaneId, ProcessId, SyncStep, Trace, in_waves};
use rayon::prelude::*;

use super::bins::{Bin, Bins};
use super::{gpu, mpi};
use crate::tape::Scratch;
use packing::Packing;
pub use packing::Unpacking;

/// Of one file's steps, so many are gathered before they are put aside.
const MOST_GATHERED: usize = 1 << 18;

/// Steps in the order of their starts. Those with the same start are in one part.
#[derive(Clone, Default)]
pub struct StepTape(Vec<Bytes>);

impl StepTape {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parts(&self) -> impl Iterator<Item = Unpacking<'_>> {
        self.0.iter().map(|part| Unpacking::new(part))
    }
}

pub struct Steps {
    /// Those of threads and processes, in the order of their starts. Of the others it has the
    /// first of each sort that follows one of these on its thread.
    pub held: Vec<SyncStep>,
    /// With the sleeps.
    pub of_mpi: StepTape,
    /// By process.
    pub of_gpus: Vec<StepTape>,
}

/// One bin's part of [`Steps`].
#[derive(Default)]
struct Sorted {
    held: Vec<SyncStep>,
    of_mpi: Option<Bytes>,
    of_gpus: Vec<(ProcessId, Bytes)>,
}

impl Steps {
    pub fn read(trace: &Trace, bins: &Bins) -> Result<Self, Error> {
        let scratch = Scratch::default();
        let gather = |file: &mut Gathering, step: SyncStep| file.add(&step, bins, &scratch);
        let finish = |mut file: Gathering| {
            file.put_aside(&scratch);
            file.parcels
        };
        let mut unsorted = vec![Vec::new(); bins.count()];
        for (bin, parcel) in trace.fold_rows(gather, finish)?.into_iter().flatten() {
            unsorted[usize::from(bin)].push(parcel);
        }
        unsorted.retain(|parcels| !parcels.is_empty());

        let (catalog, scratch) = (&trace.catalog, Scratch::default());
        let of_gpus = vec![StepTape::default(); catalog.processes.rows().len()];
        let mut all = Self { held: Vec::new(), of_mpi: StepTape::default(), of_gpus };
        let sort = |parcels: &Vec<Bytes>, out: &mut Sorted| *out = sort(parcels, catalog, &scratch);
        let Ok(()) = in_waves(&unsorted, 2 * rayon::current_num_threads(), sort, |wave| {
            for Sorted { held, of_mpi, of_gpus } in wave.iter_mut().map(std::mem::take) {
                all.held.par_extend(held);
                all.of_mpi.0.extend(of_mpi);
                of_gpus.into_iter().for_each(|(of, part)| all.of_gpus[of.index()].0.push(part));
            }
            Ok::<(), Infallible>(())
        });
        Ok(all)
    }
}

/// One file's steps, by bin.
#[derive(Default)]
struct Gathering {
    open: HashMap<Bin, Packing>,
    gathered: usize,
    last_bin: Bin,
    parcels: Vec<(Bin, Bytes)>,
}

impl Gathering {
    fn add(&mut self, step: &SyncStep, bins: &Bins, scratch: &Scratch) {
        self.open.entry(bins.of(step.start_ns, &mut self.last_bin)).or_default().add(step);
        self.gathered += 1;
        if self.gathered.is_multiple_of(MOST_GATHERED) {
            self.put_aside(scratch);
        }
    }

    fn put_aside(&mut self, scratch: &Scratch) {
        let parcel = |(bin, mut packing): (Bin, Packing)| (bin, packing.out.put_aside(scratch));
        self.parcels.extend(self.open.drain().map(parcel));
    }
}

fn sort(parcels: &[Bytes], catalog: &Catalog, scratch: &Scratch) -> Sorted {
    let steps = Vec::from_iter(parcels.iter().flat_map(|parcel| Unpacking::new(parcel)));
    let mut order = Vec::from_iter(steps.iter().map(|step| (step.start_ns, step)));
    order.sort_by_key(|&(start_ns, _)| start_ns);
    let (mut held, mut of_mpi) = (Vec::new(), None::<Packing>);
    let mut of_gpus = HashMap::<_, Packing>::default();
    // For each thread, the sorts of which one has been held since its last step of no sort.
    let mut shown = HashMap::<LaneId, u8>::default();
    for (_, step) in order {
        let (is_of_mpi, is_of_gpu) = (mpi::is_mpi(step.action), gpu::is_of_gpu(step.action));
        if is_of_mpi || step.action == Action::Sleep {
            of_mpi.get_or_insert_default().add(step);
        } else if is_of_gpu {
            of_gpus.entry(catalog.lanes[step.lane].process).or_default().add(step);
        }
        let sort = match step.action {
            _ if is_of_mpi => 1,
            Action::HostFunction => 2,
            Action::RecordEvent | Action::StreamWait => 4,
            _ if is_of_gpu => 8,
            _ => 0,
        };
        let shown = shown.entry(step.lane).or_default();
        held.extend((*shown & sort == 0).then(|| step.clone()));
        *shown = if sort == 0 { 0 } else { *shown | sort };
    }
    let put_aside = |mut packing: Packing| packing.out.put_aside(scratch);
    let of_gpus = of_gpus.into_iter().map(|(process, it)| (process, put_aside(it))).collect();
    Sorted { held, of_mpi: of_mpi.map(put_aside), of_gpus }
}
