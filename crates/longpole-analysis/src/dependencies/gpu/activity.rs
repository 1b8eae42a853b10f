//! Reads a trace's GPU work and calls, and keeps only what links are made from.

use longpole_trace::{
    AgentId, AgentKind, Batch, Catalog, Detail, Domain, Error, Id, LaneId, Name, NameId, Span,
    Spans, SyncStep, copy_name,
};

use super::arguments::{number, text};
use super::collectives::Kernels;
use super::roles::Role;
use super::streams::Device;
use crate::dependencies::shelf::Shelf;
use crate::dependencies::{Work, WorkId};
use crate::scan::load_wanted;

/// Of one process, for some of its time.
#[derive(Clone, Default)]
pub struct Activity {
    pub jobs: Vec<Job>,
    pub calls: Vec<Call>,
    pub notes: Vec<SyncNote>,
    pub steps: Vec<SyncStep>,
    /// For each call that was traced, the outermost that speaks for it.
    pub outermost: Vec<u32>,
    /// At any time.
    pub has_steps: bool,
    /// Its kernels were paired with their launches by order alone.
    pub are_launches_counted: bool,
}

impl Activity {
    pub fn count(&self) -> usize {
        self.jobs.len() + self.calls.len() + self.notes.len()
    }

    /// Returns the jobs, calls and notes that begin at that time or later.
    pub fn split_off(&mut self, time_ns: i64) -> Self {
        Self {
            jobs: self.jobs.extract_if(.., |job| job.start_ns >= time_ns).collect(),
            calls: self.calls.extract_if(.., |call| call.start_ns >= time_ns).collect(),
            notes: self.notes.extract_if(.., |note| note.time_ns >= time_ns).collect(),
            ..Self::default()
        }
    }

    /// Takes back what was split off.
    pub fn append(&mut self, mut later: Self) {
        self.jobs.append(&mut later.jobs);
        self.calls.append(&mut later.calls);
        self.notes.append(&mut later.notes);
    }
}

/// A [`Work`], with what places it.
#[derive(Clone)]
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
    /// It has had its turn.
    pub is_done: bool,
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
#[derive(Clone)]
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

/// What the spans of each name are.
pub struct Kinds<'a> {
    catalog: &'a Catalog,
    of_names: Vec<Option<Kind>>,
}

impl<'a> Kinds<'a> {
    /// `None` if no name has to do with a GPU.
    pub fn new(catalog: &'a Catalog) -> Option<Self> {
        let of_names: Vec<_> = catalog.names.rows().iter().map(Kind::of).collect();
        of_names.iter().any(Option::is_some).then_some(Self { catalog, of_names })
    }

    pub fn load(&self, batch: &Batch, spans: &mut Spans) -> Result<(), Error> {
        const FIELDS: [&str; 5] = ["correlation", "queue", "stream", "result", "arguments"];
        self.load_some(batch, spans, |kind| kind.is_some(), &FIELDS)
    }

    /// The least correlation of the batch's work, if that has any.
    pub fn first_correlation(
        &self,
        batch: &Batch,
        spans: &mut Spans,
    ) -> Result<Option<u64>, Error> {
        self.load_some(batch, spans, |kind| matches!(kind, Some(Kind::Work(_))), &["correlation"])?;
        Ok(spans.spans().iter().filter_map(|span| correlation(spans.detail(span)?)).min())
    }

    fn load_some(
        &self,
        batch: &Batch,
        spans: &mut Spans,
        is_wanted: impl Fn(Option<Kind>) -> bool,
        fields: &[&str],
    ) -> Result<(), Error> {
        let is_wanted = |span: &Span| is_wanted(self.of_names[span.name.index()]);
        load_wanted(batch, spans, is_wanted, |field| fields.contains(&field))
    }

    pub fn read(
        &self,
        spans: &Spans,
        into: &mut Activity,
        shelf: &mut Shelf,
        kernels: &mut Kernels,
    ) {
        let blank = Detail::default();
        for span in spans.spans() {
            let detail = spans.detail(span).unwrap_or(&blank);
            match (self.of_names[span.name.index()], self.catalog.lanes[span.lane].kind.on_gpu()) {
                (Some(Kind::Work(transfer)), true) => {
                    let id = shelf.add_work(Work::of(span));
                    kernels.add(id, span, detail);
                    into.jobs.push(Job::of(id, span, detail, transfer));
                }
                (Some(Kind::Call(role)), false) => into.calls.push(Call::of(role, span, detail)),
                (Some(Kind::Note), true) => {
                    into.notes.extend(SyncNote::of(self.catalog, span, detail))
                }
                _ => {}
            }
        }
    }
}

fn correlation(detail: &Detail) -> Option<u64> {
    detail.correlation.filter(|&id| id != 0)
}

impl Job {
    fn of(id: WorkId, span: &Span, detail: &Detail, transfer: Transfer) -> Self {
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
            id,
            lane,
            start_ns,
            end_ns,
            correlation: correlation(detail),
            queue: detail.queue.map(|queue| queue as u32),
            transfer,
            call: None,
            is_done: false,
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
            correlation: correlation(detail),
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
