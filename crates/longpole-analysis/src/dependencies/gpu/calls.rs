//! Brings a process's calls to one form, whichever source told of their streams and events.

use std::cmp::Reverse;

use longpole_trace::SyncStep;

use super::activity::{Activity, Call, Job, StreamName, SyncNote, Transfer};
use super::roles::Role;
use super::streams::Device;

/// A thread that leaves no more than this between queries is doing nothing else.
const POLLING_GAP_NS: i64 = 20_000;

pub fn sort(calls: &mut [Call]) {
    calls.sort_by_key(|call| (call.lane, call.start_ns, call.correlation, Reverse(call.end_ns)));
}

/// Gives each job its call, and each call the stream, event and GPU that the trace states.
/// The calls are sorted, and keep their places.
pub fn normalise(activity: &mut Activity) {
    let Activity { jobs, calls, notes, steps, outermost, has_steps, .. } = activity;
    calls.iter_mut().zip(0..).for_each(|(call, position)| call.position = position);
    let traced = calls.len();
    *outermost = nest(calls);
    let correlations = Correlations::of(calls);
    find_launches(jobs, &correlations, outermost);
    for note in std::mem::take(notes) {
        apply_note(&note, calls, &correlations, outermost);
    }
    drop_captured(&mut calls[..traced]);
    join_polls(&mut calls[..traced]);
    apply_steps(&std::mem::take(steps), calls, traced);
    // Those that had any effect have a step.
    for call in calls[..traced].iter_mut().filter(|_| *has_steps) {
        if call.role.is_ordering() || call.role.is_query() {
            call.role = Role::Superseded;
        }
    }
}

/// Returns each call's outermost call, which speaks for those inside it if its role says enough.
fn nest(calls: &mut [Call]) -> Vec<u32> {
    let mut open: Option<Call> = None;
    let outermost = |call: &mut Call| {
        let encloses = |outer: &Call| {
            outer.lane == call.lane && call.start_ns < outer.end_ns && call.end_ns <= outer.end_ns
        };
        let Some(outer) = open.filter(encloses) else {
            open = Some(*call).filter(|call| call.role != Role::Library);
            return call.position;
        };
        let is_vague = outer.role == Role::Other || outer.role.is_launch();
        if !is_vague || call.role == Role::Other || call.role.is_launch() {
            call.role = Role::Superseded;
        }
        outer.position
    };
    calls.iter_mut().map(outermost).collect()
}

/// Each call's correlation, start and position, in order.
struct Correlations(Vec<(u64, i64, u32)>);

impl Correlations {
    fn of(calls: &[Call]) -> Self {
        let entry = |call: &Call| Some((call.correlation?, call.start_ns, call.position));
        let mut entries: Vec<_> = calls.iter().filter_map(entry).collect();
        entries.sort_unstable();
        Self(entries)
    }

    /// Correlations start again after an `exec`, so it is the last such call before `time_ns`.
    fn find(&self, correlation: u64, time_ns: i64) -> Option<usize> {
        let after = self.0.partition_point(|entry| (entry.0, entry.1) <= (correlation, time_ns));
        let near = [after.checked_sub(1), Some(after)].into_iter().flatten();
        let found = near.filter_map(|at| self.0.get(at)).find(|entry| entry.0 == correlation);
        found.map(|entry| entry.2 as usize)
    }

    /// The call with that correlation, or else the next one that was made.
    fn at_or_after(&self, correlation: u64) -> Option<usize> {
        let at = self.0.partition_point(|entry| entry.0 < correlation);
        self.0.get(at).map(|entry| entry.2 as usize)
    }
}

fn find_launches(jobs: &mut [Job], correlations: &Correlations, outermost: &[u32]) {
    for job in jobs {
        let call = job.correlation.and_then(|id| correlations.find(id, job.start_ns));
        job.call = call.map(|call| outermost[call]);
    }
}

fn is_kernel(job: &Job) -> bool {
    job.transfer == Transfer::None
}

/// Whether there are kernels and launches, and no correlation between them.
pub fn needs_counting(Activity { jobs, calls, .. }: &Activity) -> bool {
    let mut kernels = jobs.iter().filter(|job| is_kernel(job)).peekable();
    kernels.peek().is_some()
        && kernels.all(|kernel| kernel.call.is_none())
        && calls.iter().any(|call| call.role == Role::KernelLaunch)
}

/// Pairs kernels that have no correlation with as many launches, if the times allow it.
pub fn count_launches(activity: &mut Activity) {
    if !needs_counting(activity) {
        return;
    }
    let Activity { jobs, calls, .. } = activity;
    let mut kernels: Vec<_> = jobs.iter_mut().filter(|job| is_kernel(job)).collect();
    let mut launches: Vec<_> = calls.iter().filter(|it| it.role == Role::KernelLaunch).collect();
    kernels.sort_by_key(|kernel| kernel.start_ns);
    launches.sort_by_key(|launch| launch.start_ns);
    let do_fit = kernels.len() == launches.len()
        && kernels.iter().zip(&launches).all(|(kernel, launch)| launch.start_ns <= kernel.start_ns);
    for (kernel, launch) in kernels.into_iter().zip(launches).filter(|_| do_fit) {
        kernel.call = Some(launch.position);
    }
    activity.are_launches_counted = do_fit;
}

/// An event is then known by the correlation of its record.
fn apply_note(note: &SyncNote, calls: &mut Vec<Call>, known: &Correlations, outermost: &[u32]) {
    let speaker = |calls: &[Call], at: usize| match calls[at].role {
        Role::Superseded => outermost[at] as usize,
        _ => at,
    };
    let at = match known.find(note.correlation, note.time_ns) {
        Some(at) => speaker(calls, at),
        None if note.is_stream_wait => {
            let next = known.at_or_after(note.correlation);
            let position = next.map_or(u32::MAX, |next| calls[next].position);
            let wait = Call::new(Role::StreamWait, note.lane, (note.time_ns, note.time_ns));
            calls.push(Call { position, ..wait });
            calls.len() - 1
        }
        None => return,
    };
    let call = &mut calls[at];
    call.device.agent = note.agent;
    call.stream = note.stream.map(StreamName::Lane).or(call.stream);
    let Some(stream) = note.event_stream.map(StreamName::Number) else { return };
    call.event = note.record_correlation.or(Some(note.correlation));
    let (call, stream) = (*call, Some(stream));
    let place = note.record_correlation.and_then(|id| known.at_or_after(id));
    match place.map(|at| speaker(calls, at)) {
        Some(at) if calls[at].role == Role::Record && calls[at].correlation == call.event => {
            (calls[at].stream, calls[at].event) = (stream, call.event);
        }
        // The record's call was not traced. It came no later than this one.
        place => {
            let next = place.map(|at| calls[at]).filter(|next| next.start_ns <= call.start_ns);
            let Call { lane, start_ns, position, .. } = next.unwrap_or(call);
            let record = Call::new(Role::Record, lane, (start_ns, start_ns));
            calls.push(Call { stream, event: call.event, position, is_guessed: true, ..record });
        }
    }
}

/// Events that are captured into a graph order nothing until it is launched.
fn drop_captured(calls: &mut [Call]) {
    for thread in calls.chunk_by_mut(|a, b| a.lane == b.lane) {
        let mut is_capturing = false;
        for call in thread {
            match call.role {
                Role::BeginCapture => is_capturing = !call.has_failed,
                Role::EndCapture => is_capturing = false,
                role if role.is_ordering() && is_capturing => call.role = Role::Superseded,
                _ => {}
            }
        }
    }
}

/// A tight loop of queries is one wait, which the last of them ends.
fn join_polls(calls: &mut [Call]) {
    let mut last: Option<&mut Call> = None;
    for call in calls.iter_mut().filter(|call| call.role != Role::Superseded) {
        let subject = |call: &Call| (call.lane, call.role, call.stream, call.event);
        if let Some(last) = last
            && call.role.is_query()
            && subject(last) == subject(call)
            && call.start_ns - last.end_ns <= POLLING_GAP_NS
        {
            (call.since_ns, last.role) = (last.since_ns, Role::Superseded);
        }
        last = Some(call);
    }
}

/// A recording's steps replace the calls that they describe.
fn apply_steps(steps: &[SyncStep], calls: &mut Vec<Call>, traced: usize) {
    for step in steps {
        let Some(role) = Role::of_action(step.action) else { continue };
        let context =
            u32::try_from(step.object).ok().filter(|&id| id != 0 && role == Role::DeviceSync);
        let mut call = Call {
            name: step.name,
            stream: step.stream.map(StreamName::Lane),
            event: Some(step.object),
            device: Device { agent: step.agent, context },
            ..Call::new(role, step.lane, (step.start_ns, step.end_ns))
        };
        let begun = |it: &Call| (it.lane, it.start_ns) <= (step.lane, step.start_ns);
        let after = calls[..traced].partition_point(begun);
        if let Some(same) = calls[..after].last_mut()
            && same.lane == step.lane
            && same.end_ns >= step.start_ns
        {
            (call.position, call.since_ns) = (same.position, same.since_ns.min(step.start_ns));
            if same.role.is_sync() || same.role == Role::Free {
                same.role = Role::Superseded;
            }
        }
        calls.push(call);
    }
}
