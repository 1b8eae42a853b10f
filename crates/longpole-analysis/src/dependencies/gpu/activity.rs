//! Reads a trace's GPU work and calls, and keeps only what links are made from.

use longpole_trace::{
    AgentId, AgentKind, Catalog, Detail, Domain, Error, Id, LaneId, Name, NameId, Span, SyncStep,
    Trace, copy_name,
};

use super::arguments::{number, text};
use super::collectives::Kernels;
use super::host_functions::Handover;
use super::roles::Role;
use super::streams::Device;
use crate::dependencies::{Dependencies, Work, WorkId};
use crate::scan::scan;

/// Of one process.
#[derive(Default)]
pub struct Activity {
    pub jobs: Vec<Job>,
    pub calls: Vec<Call>,
    pub notes: Vec<SyncNote>,
    pub steps: Vec<SyncStep>,
    /// Its kernels were paired with their launches by order alone.
    pub are_launches_counted: bool,
    pub handovers: Vec<Handover>,
}

/// A [`Work`], with what places it.
pub struct Job {
    pub id: WorkId,
    pub lane: LaneId,
    pub start_ns: i64,
    pub end_ns: i64,
    pub correlation: Option<u64>,
    pub queue: Option<u32>,
    pub transfer: Transfer,
    /// The outermost call that launched it.
    pub call: Option<u32>,
}

impl Call {
    /// Whether it was busy, loading code or staging memory, for most of the time until `job` began.
    pub fn held_up(&self, job: &Job) -> bool {
        const LONGEST_PLAIN_LAUNCH_NS: i64 = 100_000;
        let delay_ns = job.start_ns - self.start_ns;
        delay_ns > LONGEST_PLAIN_LAUNCH_NS && job.start_ns - self.end_ns < delay_ns / 5
    }
}

/// As far as it decides whether a copy's call blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// It is a kernel.
    None,
    ToPageable,
    ToPinned,
    ToHost,
    /// From memory that is not known to be pinned.
    FromHost,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum StreamName {
    Lane(LaneId),
    /// A lane's number.
    Number(u64),
    /// Only the work that is launched with it tells which lane it is.
    Handle(u64),
}

#[derive(Clone, Copy)]
pub struct Call {
    pub role: Role,
    pub lane: LaneId,
    pub name: Option<NameId>,
    pub start_ns: i64,
    pub end_ns: i64,
    /// Its start, or that of the loop of queries that it ends.
    pub since_ns: i64,
    /// Orders the calls of a thread whose times are equal.
    pub position: u32,
    pub correlation: Option<u64>,
    pub stream: Option<StreamName>,
    pub event: Option<u64>,
    pub device: Device,
    pub has_failed: bool,
    /// For a record: its place among the calls is a guess.
    pub is_guessed: bool,
}

/// What CUPTI says of the call with the same correlation.
pub struct SyncNote {
    pub lane: LaneId,
    pub time_ns: i64,
    pub correlation: u64,
    pub is_stream_wait: bool,
    /// `None` for a whole GPU.
    pub stream: Option<LaneId>,
    pub agent: Option<AgentId>,
    /// Where the event was recorded, and by which call.
    pub event_stream: Option<u64>,
    pub record_correlation: Option<u64>,
}

#[derive(Clone, Copy)]
enum Kind {
    Work(Transfer),
    Call(Role),
    Note,
}

impl Kind {
    fn of(name: &Name) -> Option<Self> {
        use AgentKind::{Cpu, Gpu};
        Some(match name.domain {
            Domain::MemoryCopy if name.name == copy_name(Gpu, Cpu) => Self::Work(Transfer::ToHost),
            Domain::MemoryCopy if name.name == copy_name(Cpu, Gpu) => {
                Self::Work(Transfer::FromHost)
            }
            Domain::Kernel => Self::Work(Transfer::None),
            Domain::MemoryCopy | Domain::MemorySet => Self::Work(Transfer::Other),
            // By default Nsight Systems records a graph's run as a whole, without its kernels.
            Domain::Other if name.scope.as_deref() == Some("CUPTI_ACTIVITY_KIND_GRAPH_TRACE") => {
                Self::Work(Transfer::Other)
            }
            Domain::Synchronization => Self::Note,
            _ => Self::Call(Role::of(name)?),
        })
    }
}

pub fn read(
    trace: &Trace,
    steps: &[SyncStep],
    found: &mut Dependencies,
) -> Result<(Vec<Activity>, Kernels), Error> {
    let catalog = &trace.catalog;
    let kinds: Vec<_> = catalog.names.rows().iter().map(Kind::of).collect();
    if kinds.iter().all(Option::is_none) {
        return Ok(Default::default());
    }
    let mut kernels = Kernels::new(catalog);
    let mut processes = Vec::new();
    processes.resize_with(catalog.processes.rows().len(), Activity::default);
    for step in steps.iter().filter(|step| Role::of_action(step.action).is_some()) {
        processes[catalog.lanes[step.lane].process.index()].steps.push(step.clone());
    }
    let is_read = processes_to_read(catalog);
    let batches = trace.batches().iter().filter(|batch| is_read[batch.process.index()]);
    let is_wanted = |span: &Span| kinds[span.name.index()].is_some();
    let blank = Detail::default();
    scan(batches, is_wanted, |span, detail| {
        let (lane, detail) = (&catalog.lanes[span.lane], detail.unwrap_or(&blank));
        let activity = &mut processes[lane.process.index()];
        match (kinds[span.name.index()], lane.kind.on_gpu()) {
            (Some(Kind::Work(transfer)), true) => {
                let job = Job::add(span, detail, transfer, found);
                kernels.add(job.id, span, detail);
                activity.jobs.push(job);
            }
            (Some(Kind::Call(role)), false) => activity.calls.push(Call::of(role, span, detail)),
            (Some(Kind::Note), true) => activity.notes.extend(SyncNote::of(catalog, span, detail)),
            _ => {}
        }
    })?;
    Ok((processes, kernels))
}

/// Those that used a GPU. In a trace of calls alone, any may have.
fn processes_to_read(catalog: &Catalog) -> Vec<bool> {
    let on_gpus = || catalog.lanes.rows().iter().filter(|lane| lane.kind.on_gpu());
    let mut is_read = vec![on_gpus().next().is_none(); catalog.processes.rows().len()];
    on_gpus().for_each(|lane| is_read[lane.process.index()] = true);
    is_read
}

impl Job {
    fn add(span: &Span, detail: &Detail, transfer: Transfer, found: &mut Dependencies) -> Self {
        let Span { lane, start_ns, end_ns, .. } = *span;
        let transfer = match transfer {
            Transfer::ToHost => match text(detail, "destination memory") {
                Some("Pageable") => Transfer::ToPageable,
                Some("Pinned") => Transfer::ToPinned,
                _ => transfer,
            },
            Transfer::FromHost if text(detail, "source memory") == Some("Pinned") => {
                Transfer::Other
            }
            _ => transfer,
        };
        Self {
            id: found.add_work(Work::of(span)),
            lane,
            start_ns,
            end_ns,
            correlation: detail.correlation.filter(|&id| id != 0),
            queue: detail.queue.map(|queue| queue as u32),
            transfer,
            call: None,
        }
    }
}

impl Call {
    pub fn new(role: Role, lane: LaneId, (start_ns, end_ns): (i64, i64)) -> Self {
        Self {
            role,
            lane,
            name: None,
            start_ns,
            end_ns,
            since_ns: start_ns,
            position: u32::MAX,
            correlation: None,
            stream: None,
            event: None,
            device: Device::default(),
            has_failed: false,
            is_guessed: false,
        }
    }

    fn of(role: Role, span: &Span, detail: &Detail) -> Self {
        let handle = |names: [&str; 2]| names.iter().find_map(|name| number(detail, name));
        Self {
            name: Some(span.name),
            correlation: detail.correlation.filter(|&id| id != 0),
            stream: handle(["stream", "hStream"]).or(detail.stream).map(StreamName::Handle),
            event: handle(["event", "hEvent"]),
            has_failed: role != Role::SignalWait && detail.result.is_some_and(|code| code != 0),
            ..Self::new(role, span.lane, (span.start_ns, span.end_ns))
        }
    }

    pub fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

impl SyncNote {
    fn of(catalog: &Catalog, span: &Span, detail: &Detail) -> Option<Self> {
        let lane = &catalog.lanes[span.lane];
        let name = catalog.names[span.name].name.as_bytes();
        // PyTorch writes -1 for what it does not know, unsigned in some versions.
        let known = |name| number(detail, name).filter(|&id| id != u64::from(u32::MAX));
        Some(Self {
            lane: span.lane,
            time_ns: span.start_ns,
            correlation: detail.correlation?,
            is_stream_wait: name
                .get(..11)
                .is_some_and(|it| it.eq_ignore_ascii_case(b"stream wait")),
            stream: (lane.kind == longpole_trace::LaneKind::Stream).then_some(span.lane),
            agent: lane.agent,
            event_stream: known("wait_on_stream"),
            record_correlation: known("wait_on_cuda_event_record_corr_id"),
        })
    }
}
