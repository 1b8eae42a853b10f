//! Puts a process's work into streams, in the order in which it was submitted.

use std::ops::Range;

use foldhash::HashMap;
use longpole_trace::{AgentId, Catalog, LaneId, LaneKind, StreamKind};

use super::activity::{Activity, Call, Job, StreamName};
use super::roles::Role;

/// When something was handed to the driver: a time, and a call's position.
pub type Turn = (i64, u32);

/// A GPU, or one of its contexts where those are known. Each has its own default stream.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Device {
    pub agent: Option<AgentId>,
    pub context: Option<u32>,
}

impl Device {
    /// Whether nothing that is known of the two tells them apart.
    pub fn may_be(self, other: Self) -> bool {
        self.agent.zip(other.agent).is_none_or(|(a, b)| a == b)
            && self.context.zip(other.context).is_none_or(|(a, b)| a == b)
    }
}

pub struct Stream {
    pub device: usize,
    pub number: u64,
    /// False for a queue or a whole GPU, whose work may run side by side.
    pub is_serial: bool,
    pub kind: Option<StreamKind>,
    pub is_kind_inferred: bool,
    /// Something has shown that it does not take turns with the default stream.
    pub is_independent: bool,
    /// It has had other use than for a graph's work.
    is_plain: bool,
}

impl Stream {
    fn new(device: usize, number: u64, is_serial: bool, kind: Option<StreamKind>) -> Self {
        let (is_kind_inferred, is_independent, is_plain) = Default::default();
        Self { device, number, is_serial, kind, is_kind_inferred, is_independent, is_plain }
    }
}

/// One job, or all of a graph's.
pub struct Submission {
    pub jobs: Range<usize>,
    pub stream: usize,
    pub call: Option<u32>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub turn: Turn,
    /// Its call launched nothing that ended later.
    pub is_last_of_call: bool,
}

#[derive(Default)]
pub struct Plan {
    pub streams: Vec<Stream>,
    pub devices: Vec<Device>,
    /// Of the present window, by stream and then by start.
    pub submissions: Vec<Submission>,
    /// For each of its calls.
    pub call_streams: Vec<Option<usize>>,
    /// These two say how it has been so far. A launch that takes no stream needs no handle.
    pub has_all_launches: bool,
    has_all_handles: bool,
    by_lane: HashMap<(LaneId, Option<u32>), usize>,
    empty_streams: HashMap<StreamName, usize>,
    last_launches: HashMap<u64, (i64, usize)>,
}

/// For each handle, the starts of its launches and their streams, in order.
type Handles = HashMap<u64, Vec<(i64, usize)>>;

impl Plan {
    pub fn new() -> Self {
        Self { has_all_launches: true, has_all_handles: true, ..Self::default() }
    }

    /// Plans the next window, in which a job that begins after `settled_ns` may still get a call.
    /// Sorts the jobs, so that a graph's are together and in the order of their starts.
    pub fn renew(&mut self, catalog: &Catalog, window: &mut Activity, settled_ns: i64) {
        let Activity { jobs, calls, .. } = window;
        jobs.sort_by_key(|job| (job.call, job.is_done, job.start_ns, job.end_ns, job.id));
        self.submissions.clear();
        let is_in_graph =
            |job: &Job| job.call.is_some_and(|call| calls[call as usize].role == Role::GraphLaunch);
        let (mut first, mut graphs) = (0, Vec::new());
        for launched in jobs.chunk_by(|a, b| (a.call, a.is_done) == (b.call, b.is_done)) {
            let range = first..first + launched.len();
            first = range.end;
            if is_in_graph(&launched[0]) {
                graphs.push(range);
                continue;
            }
            let last = range.clone().max_by_key(|&at| jobs[at].end_ns);
            for at in range {
                let stream = self.stream_of_job(catalog, &jobs[at]);
                self.streams[stream].is_plain = true;
                self.submit(jobs, at..at + 1, stream, Some(at) == last);
            }
        }
        for call in calls.iter() {
            if let Some(StreamName::Lane(lane)) = call.stream {
                let stream = self.stream_of_lane(catalog, lane, None);
                self.streams[stream].is_plain = true;
            }
        }
        let (mut handles, has_all_handles) = self.handles(calls);
        if !graphs.is_empty() {
            graphs.into_iter().for_each(|at| self.submit_graph(catalog, jobs, at, calls, &handles));
            handles = self.handles(calls).0;
        }
        self.has_all_handles &= has_all_handles;
        self.has_all_launches &=
            jobs.iter().all(|job| job.call.is_some() || job.start_ns >= settled_ns);
        self.give_turns(calls);
        self.name_streams(catalog, calls, &handles);
        let last = |(handle, launches): (u64, Vec<_>)| Some((handle, *launches.last()?));
        self.last_launches = handles.into_iter().filter_map(last).collect();
    }

    fn submit_graph(
        &mut self,
        catalog: &Catalog,
        jobs: &[Job],
        graph: Range<usize>,
        calls: &[Call],
        handles: &Handles,
    ) {
        let call = jobs[graph.start].call.map(|call| &calls[call as usize]);
        let stated = call.and_then(|call| match call.stream? {
            StreamName::Lane(lane) => Some(self.stream_of_lane(catalog, lane, None)),
            StreamName::Handle(handle) => stream_of_handle(handles, handle, call),
            StreamName::Number(_) => None,
        });
        // Branches may run in streams of the driver's, which are newer and have no other use.
        let stream = stated.or_else(|| {
            let used = jobs[graph.clone()].iter().map(|job| {
                let at = self.stream_of_job(catalog, job);
                (!self.streams[at].is_plain, self.streams[at].number, at)
            });
            used.min().map(|(.., stream)| stream)
        });
        self.submit(jobs, graph, stream.unwrap_or(0), true);
    }

    fn stream_of_job(&mut self, catalog: &Catalog, job: &Job) -> usize {
        // Unless it traces HIP's calls, rocprofv3 says that everything is in stream 0.
        let is_unknown = job.call.is_none() && catalog.lanes[job.lane].number == 0;
        self.stream_of_lane(catalog, job.lane, job.queue.filter(|_| is_unknown))
    }

    fn stream_of_lane(&mut self, catalog: &Catalog, id: LaneId, queue: Option<u32>) -> usize {
        *self.by_lane.entry((id, queue)).or_insert_with(|| {
            let lane = &catalog.lanes[id];
            let own = Device { agent: lane.agent, context: lane.context };
            let device = self.devices.iter().position(|&device| device == own);
            let device = device.unwrap_or_else(|| {
                self.devices.push(own);
                self.devices.len() - 1
            });
            let is_serial = lane.kind == LaneKind::Stream && queue.is_none();
            self.streams.push(Stream::new(device, lane.number, is_serial, lane.stream_kind));
            self.streams.len() - 1
        })
    }

    /// A stream that ran nothing can still pass a wait on.
    fn empty_stream(&mut self, name: StreamName) -> usize {
        *self.empty_streams.entry(name).or_insert_with(|| {
            self.devices.resize(self.devices.len().max(1), Device::default());
            self.streams.push(Stream::new(0, u64::MAX, true, Some(StreamKind::NonBlocking)));
            self.streams.len() - 1
        })
    }

    fn submit(&mut self, all: &[Job], jobs: Range<usize>, stream: usize, is_last_of_call: bool) {
        let Job { call, start_ns, end_ns, .. } = all[jobs.start];
        let end_ns = all[jobs.clone()].iter().fold(end_ns, |end_ns, job| end_ns.max(job.end_ns));
        let turn = (i64::MIN, 0);
        let submission = Submission { jobs, stream, call, start_ns, end_ns, turn, is_last_of_call };
        self.submissions.push(submission);
    }

    /// Work has its turn when it is sure to be in its stream: when its call has returned or it has
    /// begun. Work with no call follows its predecessor at once.
    fn give_turns(&mut self, calls: &[Call]) {
        self.submissions.sort_by_key(|it| (it.stream, it.start_ns, it.end_ns, it.call));
        for stream in self.submissions.chunk_by_mut(|a, b| a.stream == b.stream) {
            let mut turn = (i64::MIN, 0);
            for submission in stream {
                if let Some(at) = submission.call {
                    let call = &calls[at as usize];
                    // Rounded times can make a call outlast the start of the next.
                    let next = calls
                        .get(at as usize + 1)
                        .filter(|next| next.lane == call.lane && next.start_ns >= call.start_ns);
                    let latest_ns = next.map_or(call.end_ns, |next| next.start_ns.min(call.end_ns));
                    turn = turn.max((submission.start_ns.min(latest_ns).max(call.start_ns), at));
                }
                submission.turn = turn;
            }
        }
    }

    /// And whether every launch that takes a stream shows its handle.
    fn handles(&self, calls: &[Call]) -> (Handles, bool) {
        let earlier = self.last_launches.iter().map(|(&handle, &last)| (handle, vec![last]));
        let (mut handles, mut all_have_one) = (Handles::from_iter(earlier), true);
        for submission in &self.submissions {
            let Some(call) = submission.call.map(|call| &calls[call as usize]) else { continue };
            match call.stream {
                Some(StreamName::Handle(handle)) => {
                    handles.entry(handle).or_default().push((call.start_ns, submission.stream))
                }
                _ => all_have_one &= call.role == Role::BlockingCopy,
            }
        }
        handles.values_mut().for_each(|launches| launches.sort_unstable());
        (handles, all_have_one)
    }

    fn name_streams(&mut self, catalog: &Catalog, calls: &[Call], handles: &Handles) {
        let serial = self.streams.iter().zip(0..).filter(|(stream, _)| stream.is_serial);
        let numbered: HashMap<_, _> = serial.map(|(stream, at)| (stream.number, at)).collect();
        self.call_streams.clear();
        for call in calls {
            let stream = call.stream.and_then(|name| match name {
                StreamName::Lane(lane) => Some(self.stream_of_lane(catalog, lane, None)),
                StreamName::Handle(handle) if handles.contains_key(&handle) => {
                    stream_of_handle(handles, handle, call)
                }
                // The null stream may have work whose calls take no handle.
                StreamName::Handle(handle) if handle == 0 || !self.has_all_handles => None,
                StreamName::Number(at) if numbered.contains_key(&at) => numbered.get(&at).copied(),
                _ => Some(self.empty_stream(name)),
            });
            self.call_streams.push(stream);
        }
    }
}

/// Handles are reused, and one stream's kernels and copies may be on different lanes. So a wait
/// goes by the next launch, and all else by the last.
fn stream_of_handle(handles: &Handles, handle: u64, call: &Call) -> Option<usize> {
    let launches = handles.get(&handle)?;
    let next = launches.partition_point(|&(start_ns, _)| start_ns < call.start_ns);
    let at = if call.role == Role::StreamWait { next } else { next.saturating_sub(1) };
    launches.get(at).or(launches.last()).map(|&(_, stream)| stream)
}
