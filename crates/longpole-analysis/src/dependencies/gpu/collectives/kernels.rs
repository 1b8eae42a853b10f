//! What a communication kernel's name and PyTorch's arguments say of it.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{Catalog, Detail, Id, LaneId, Name, Span};

use crate::dependencies::WorkId;
use crate::dependencies::gpu::arguments::{argument, number, text};
use crate::work_class::WorkClass;

/// Who waits for whom.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    AllReduce,
    AllGather,
    ReduceScatter,
    /// Any other in which all wait for all.
    AllToAll,
    FromRoot,
    ToRoot,
    Send,
    Receive,
    /// Sends and receives, with peers that are not known.
    Exchange,
}

impl Shape {
    /// From `ncclDevKernel_AllReduce_Sum_f32_RING_LL` or `_reduce_scatter_base`.
    fn of(name: &str) -> Option<Self> {
        const WORDS: [(&str, Shape); 12] = [
            ("allreduce", Shape::AllReduce),
            ("allgather", Shape::AllGather),
            ("reducescatter", Shape::ReduceScatter),
            ("alltoall", Shape::AllToAll),
            ("barrier", Shape::AllReduce),
            ("broadcast", Shape::FromRoot),
            ("scatter", Shape::FromRoot),
            ("reduce", Shape::ToRoot),
            ("gather", Shape::ToRoot),
            ("sendrecv", Shape::Exchange),
            ("send", Shape::Send),
            ("recv", Shape::Receive),
        ];
        let name = name.split('(').next()?.to_ascii_lowercase().replace('_', "");
        WORDS.iter().find(|(word, _)| name.contains(word)).map(|&(_, shape)| shape)
    }

    fn of_kernel(name: &Name) -> Option<Self> {
        // One-sided libraries have no order that all ranks share, and a lone rank waits for none.
        let is_apart = || ["shmem", "neRank"].iter().any(|word| name.name.contains(word));
        (WorkClass::of(name) == Some(WorkClass::Communication) && !is_apart())
            .then(|| Self::of(&name.name).unwrap_or(Self::AllToAll))
    }

    /// Whether none can end before all have begun.
    pub fn is_mutual(self) -> bool {
        !matches!(self, Self::FromRoot | Self::ToRoot | Self::Send | Self::Receive)
    }

    pub fn fits(self, other: Self) -> bool {
        match (self, other) {
            (Self::Send | Self::Receive, Self::Send | Self::Receive) => self != other,
            _ => self == other,
        }
    }
}

pub struct Kernel {
    pub id: WorkId,
    pub lane: LaneId,
    pub start_ns: i64,
    pub end_ns: i64,
    pub shape: Shape,
    pub group: Option<u32>,
    /// Counts its group's collectives.
    pub number: Option<u64>,
    pub peer: Option<u32>,
}

impl Kernel {
    pub fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

#[derive(Default)]
pub struct Kernels {
    /// For each name.
    shapes: Arc<[Option<Shape>]>,
    /// By a group's name and ranks.
    groups: HashMap<[Option<String>; 2], u32>,
    all: Vec<Kernel>,
}

impl Kernels {
    pub fn new(catalog: &Catalog) -> Self {
        let shapes = catalog.names.rows().iter().map(Shape::of_kernel).collect();
        Self { shapes, ..Self::default() }
    }

    /// An empty one for another core, to [`Self::append`] later.
    pub fn branch(&self) -> Self {
        Self { shapes: self.shapes.clone(), ..Self::default() }
    }

    pub fn append(&mut self, branch: Self, first_work: u32) {
        let mut theirs = Vec::from_iter(branch.groups);
        theirs.sort_unstable_by_key(|&(_, group)| group);
        let groups = Vec::from_iter(theirs.into_iter().map(|(key, _)| self.group(key)));
        self.all.extend(branch.all.into_iter().map(|kernel| Kernel {
            id: WorkId(first_work + kernel.id.0),
            group: kernel.group.map(|group| groups[group as usize]),
            ..kernel
        }));
    }

    fn group(&mut self, key: [Option<String>; 2]) -> u32 {
        let next = self.groups.len() as u32;
        *self.groups.entry(key).or_insert(next)
    }

    /// For each name, whether [`Self::add`] keeps its spans.
    pub fn kept_names(&self) -> Vec<bool> {
        self.shapes.iter().map(Option::is_some).collect()
    }

    /// Ignores other work.
    pub fn add(&mut self, id: WorkId, span: &Span, detail: &Detail) {
        let Some(shape) = self.shapes[span.name.index()] else { return };
        let key = ["Process Group Name", "Process Group Ranks"]
            .map(|name| argument(detail, name).map(ToString::to_string));
        let group = (key != [None, None]).then(|| self.group(key));
        let shape = text(detail, "Collective name").and_then(Shape::of).unwrap_or(shape);
        let peer = number(detail, if shape == Shape::Send { "Dst Rank" } else { "Src Rank" });
        self.all.push(Kernel {
            id,
            lane: span.lane,
            start_ns: span.start_ns,
            end_ns: span.end_ns,
            shape,
            group,
            number: number(detail, "Seq"),
            peer: peer.and_then(|peer| peer.try_into().ok()),
        });
    }

    pub fn into_all(self) -> Vec<Kernel> {
        self.all
    }
}
