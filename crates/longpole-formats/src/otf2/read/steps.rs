//! Makes the steps of MPI calls, as a recording has them.

use foldhash::{HashMap, HashSet};
use longpole_trace::{Action, Builder, Domain, LaneId, ProcessId, SyncStep};

use super::communicators::Communicators;
use super::messages::Message;
use super::pairing::Call;
use crate::otf2::codes::event;

/// Stands for a communicator in `MPI_Init` and `MPI_Finalize`, where older archives name none.
const WHOLE_JOB: u64 = u64::MAX;

/// An id of the archive's. It may be used again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    Request(u64),
    Message(u64),
}

/// Half of a non-blocking operation. Either may be read first, if they are on two threads.
enum Half {
    /// With the request that we gave it.
    Begun(u64),
    /// A receive or a collective, which only its end describes.
    Blank(SyncStep),
    /// With that description.
    Ended(SyncStep),
}

pub struct Steps<'a> {
    communicators: &'a Communicators,
    /// Tells the archive's ranks from another's.
    job: u64,
    announced: HashSet<ProcessId>,
    halves: HashMap<(ProcessId, Handle), Half>,
    requests: u64,
}

impl<'a> Steps<'a> {
    pub fn new(communicators: &'a Communicators, job: u64) -> Self {
        let (announced, halves) = Default::default();
        Self { communicators, job, announced, halves, requests: 0 }
    }

    #[inline]
    pub fn add(&mut self, call: &Call, lane: LaneId, end_ns: i64, builder: &mut Builder) {
        if builder.catalog.names[call.name].domain != Domain::MpiApi {
            return;
        }
        let process = builder.catalog.lanes[lane].process;
        let rank = builder.catalog.processes[process].rank;
        let blank = SyncStep::new(Action::Complete, lane, (call.start_ns, end_ns), 0);
        let blank = SyncStep { name: Some(call.name), ..blank };
        let members = u32::try_from(self.communicators.mpi_locations().len()).ok();
        if rank.is_some() && self.announced.insert(process) {
            let (action, object) = (Action::Rank, self.job);
            builder.sync_step(&SyncStep { action, object, peer: rank, members, ..blank });
        }
        let name = &builder.catalog.names[call.name].name;
        let begins_with = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let sending = match () {
            _ if begins_with(&["MPI_Ssend", "MPI_Issend"]) => Action::SynchronousSend,
            _ if begins_with(&["MPI_Bsend", "MPI_Ibsend", "MPI_Rsend", "MPI_Irsend"]) => {
                Action::BufferedSend
            }
            _ => Action::Send,
        };
        if call.messages.is_empty() {
            if ["MPI_Init", "MPI_Init_thread", "MPI_Finalize"].contains(&name.as_str()) {
                builder.sync_step(&SyncStep {
                    action: Action::Meet,
                    object: WHOLE_JOB,
                    members,
                    ..blank
                });
            } else if begins_with(&["MPI_Test", "MPI_Iprobe", "MPI_Improbe"]) {
                builder.sync_step(&SyncStep { action: Action::Test, ..blank });
            } else if begins_with(&["MPI_Wait", "MPI_Probe", "MPI_Mprobe"]) {
                builder.sync_step(&blank);
            }
        }
        for message in &call.messages {
            let step = self.describe(message, &blank, sending, rank);
            self.add_message(message, step, process, builder);
        }
    }

    /// As if it were blocking.
    fn describe(
        &self,
        message: &Message,
        blank: &SyncStep,
        sending: Action,
        rank: Option<u32>,
    ) -> SyncStep {
        let Some(id) = message.communicator else {
            return SyncStep { bytes: message.received_bytes, ..*blank };
        };
        let communicators = self.communicators;
        let in_world =
            |member: Option<u32>| communicators.world_rank(id, member?, rank)?.try_into().ok();
        let bytes = [message.sent_bytes, message.received_bytes].into_iter().flatten();
        let step = SyncStep {
            object: u64::from(id) + 1,
            bytes: bytes.reduce(u64::saturating_add),
            ..*blank
        };
        let Some(operation) = message.operation else {
            let action = match message.kind {
                event::SEND | event::ISEND => sending,
                event::PROBE => Action::Probe,
                _ => Action::Receive,
            };
            return SyncStep {
                action,
                peer: in_world(message.peer),
                tag: message.tag.map(i64::from),
                ..step
            };
        };
        let (root, members) = (in_world(message.root), communicators.size(id));
        let action = match role(operation, message, root == rank) {
            _ if communicators.is_inter(id) => Action::Meet,
            action => action,
        };
        let peer = if action == Action::Scan { communicators.rank_before(id, rank) } else { root };
        // All ranks' `MPI_COMM_SELF` share one id.
        let own = if members == Some(1) { u64::from(rank.unwrap_or(0)) << 33 } else { 0 };
        SyncStep { action, object: step.object | own, peer, members, ..step }
    }

    fn add_message(
        &mut self,
        message: &Message,
        step: SyncStep,
        process: ProcessId,
        builder: &mut Builder,
    ) {
        let request = message.request.map(|id| (process, Handle::Request(id)));
        let probed = message.probed.map(|id| (process, Handle::Message(id)));
        match (message.kind, request, probed) {
            (event::RMA_PUT | event::RMA_GET, ..) => {}
            (event::PROBE, _, Some(probed)) => {
                builder.sync_step(&step);
                self.begin(probed, SyncStep { action: Action::Receive, ..step }, builder);
            }
            (event::IMRECV_REQUEST, Some(request), Some(probed)) => {
                let begun = self.halves.remove(&probed);
                self.halves.extend(begun.map(|half| (request, half)));
            }
            (
                event::ISEND | event::IRECV_REQUEST | event::ICOLLECTIVE_REQUEST,
                Some(request),
                _,
            ) => self.begin(request, step, builder),
            (_, Some(handle), _) | (_, _, Some(handle)) => {
                let is_cancelled = message.kind == event::REQUEST_CANCELLED;
                self.end(
                    handle,
                    step,
                    if is_cancelled { Action::Cancel } else { Action::Complete },
                    builder,
                )
            }
            _ => builder.sync_step(&step),
        }
    }

    fn new_request(&mut self) -> u64 {
        self.requests += 1;
        self.requests
    }

    fn begin(&mut self, handle: (ProcessId, Handle), step: SyncStep, builder: &mut Builder) {
        let is_blank = step.action == Action::Complete;
        match self.halves.remove(&handle) {
            Some(Half::Ended(end)) if end.end_ns >= step.start_ns && is_blank => {
                fill_in(&step, &end, builder)
            }
            Some(Half::Ended(end)) if end.end_ns >= step.start_ns => {
                builder.sync_step(&SyncStep { request: end.request, ..step })
            }
            _ if is_blank => drop(self.halves.insert(handle, Half::Blank(step))),
            _ => {
                let request = self.new_request();
                builder.sync_step(&SyncStep { request: Some(request), ..step });
                self.halves.insert(handle, Half::Begun(request));
            }
        }
    }

    fn end(
        &mut self,
        handle: (ProcessId, Handle),
        step: SyncStep,
        action: Action,
        builder: &mut Builder,
    ) {
        let half = self.halves.remove(&handle);
        let request =
            Some(if let Some(Half::Begun(request)) = half { request } else { self.new_request() });
        let end = SyncStep { request, ..step };
        builder.sync_step(&SyncStep { action, members: None, ..end });
        match half {
            Some(Half::Begun(_)) => {}
            Some(Half::Blank(blank)) => fill_in(&blank, &end, builder),
            _ => drop(self.halves.insert(handle, Half::Ended(end))),
        }
    }
}

fn fill_in(blank: &SyncStep, end: &SyncStep, builder: &mut Builder) {
    // Only a receive can be cancelled with its beginning still blank.
    let (action, object) = match end.action {
        Action::Complete => (Action::Receive, WHOLE_JOB),
        action => (action, end.object),
    };
    let SyncStep { lane, name, start_ns, end_ns, .. } = *blank;
    builder.sync_step(&SyncStep { action, object, lane, name, start_ns, end_ns, ..*end });
}

/// A rank that gets no bytes from another may return before that one enters.
fn role(operation: &str, message: &Message, is_root: bool) -> Action {
    let (sent, received) = (message.sent_bytes != Some(0), message.received_bytes != Some(0));
    let (gives, needs) = match operation {
        "barrier" => (true, true),
        "bcast" | "scatter" | "scatterv" => (sent && is_root, received && !is_root),
        "reduce" | "gather" | "gatherv" => (sent && !is_root, received && is_root),
        "allgather"
        | "allgatherv"
        | "alltoall"
        | "allreduce"
        | "reduce_scatter"
        | "reduce_scatter_block" => (sent, received),
        "scan" | "exscan" if sent || received => return Action::Scan,
        // The archive does not say which ranks the bytes came from.
        "alltoallv" | "alltoallw" | "create_handle" => return Action::Meet,
        _ => (false, false),
    };
    match (gives, needs) {
        (true, true) => Action::Collective,
        (true, false) => Action::Contribute,
        (false, true) => Action::Collect,
        (false, false) => Action::Attend,
    }
}
