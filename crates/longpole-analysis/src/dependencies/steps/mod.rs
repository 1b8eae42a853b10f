//! Puts a trace's steps in order, and keeps those that come in millions packed.

mod packing;

use std::convert::Infallible;

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::{Action, Catalog, Error, Id, LaneId, ProcessId, SyncStep, Trace, in_waves};

use super::bins::{Bin, Bins};
use super::gpu::Role;
use super::mpi::is_mpi;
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

    pub fn iter(&self) -> impl Iterator<Item = SyncStep> {
        self.parts().flatten()
    }
}

/// Which finder goes through a step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    /// It comes about once for a thread or a process.
    Rare,
    OfThreads,
    OfMpi,
    GpuSync,
    GpuOrder,
    HostFunction,
}

impl Sort {
    fn of(action: Action) -> Self {
        use Action::{Begin, End, Exit, Fork, Join, Lost, Rank, Reap, Spawn};
        match action {
            Spawn | Begin | End | Join | Fork | Exit | Reap | Rank | Lost => Self::Rare,
            _ if is_mpi(action) => Self::OfMpi,
            _ => match Role::of_action(action) {
                None => Self::OfThreads,
                Some(role) if role.is_sync() => Self::GpuSync,
                Some(role) if role.is_ordering() => Self::GpuOrder,
                Some(_) => Self::HostFunction,
            },
        }
    }
}

pub struct Steps {
    /// The rare ones, and at least each thread's first of each other sort, in the order of their starts.
    pub held: Vec<SyncStep>,
    /// With the rare ones. Between two of a thread it has the first of each other sort that came there.
    pub of_threads: StepTape,
    /// With the sleeps.
    pub of_mpi: StepTape,
    /// By process.
    pub of_gpus: Vec<StepTape>,
}

/// One bin's part of [`Steps`].
#[derive(Default)]
struct Sorted {
    held: Vec<SyncStep>,
    of_threads: Option<Bytes>,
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
        let (held, of_threads, of_mpi) = Default::default();
        let mut all = Self { held, of_threads, of_mpi, of_gpus };
        let mut is_held = vec![0; catalog.lanes.rows().len()];
        let sort = |parcels: &Vec<Bytes>, out: &mut Sorted| *out = sort(parcels, catalog, &scratch);
        let Ok(()) = in_waves(&unsorted, 2 * rayon::current_num_threads(), sort, |wave| {
            for Sorted { held, of_threads, of_mpi, of_gpus } in wave.iter_mut().map(std::mem::take)
            {
                let is_new = |step: &SyncStep| is_first(&mut is_held[step.lane.index()], step);
                all.held.extend(held.into_iter().filter(is_new));
                all.of_threads.0.extend(of_threads);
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
    let (mut held, mut of_gpus) = (Vec::new(), HashMap::<_, Packing>::default());
    let (mut of_threads, mut of_mpi) = (None::<Packing>, None::<Packing>);
    // For each thread, the sorts that have come at all, and since its last step that is a thread's.
    let mut seen = HashMap::<LaneId, (u8, u8)>::default();
    for (_, step) in order {
        let (ever, lately) = seen.entry(step.lane).or_default();
        held.extend(is_first(ever, step).then(|| step.clone()));
        if is_first(lately, step) {
            of_threads.get_or_insert_default().add(step);
        }
        match Sort::of(step.action) {
            Sort::Rare | Sort::OfThreads => *lately = 0,
            Sort::OfMpi => of_mpi.get_or_insert_default().add(step),
            _ => of_gpus.entry(catalog.lanes[step.lane].process).or_default().add(step),
        }
        if step.action == Action::Sleep {
            of_mpi.get_or_insert_default().add(step);
        }
    }
    let put_aside = |mut packing: Packing| packing.out.put_aside(scratch);
    let of_gpus = of_gpus.into_iter().map(|(process, it)| (process, put_aside(it))).collect();
    Sorted { held, of_threads: of_threads.map(put_aside), of_mpi: of_mpi.map(put_aside), of_gpus }
}

/// Whether it is rare, or its sort is not yet among the bits of `seen`, to which it is added.
fn is_first(seen: &mut u8, step: &SyncStep) -> bool {
    let sort = Sort::of(step.action);
    let bit = 1 << sort as u8;
    std::mem::replace(seen, *seen | bit) & bit == 0 || sort == Sort::Rare
}
