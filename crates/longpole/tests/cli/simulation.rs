//! Writes the recording of an MPI job that never ran, whose every figure follows from its shape.
//!
//! In each step a rank calls functions, launches kernels and waits for them, passes a message round a
//! ring, and joins an all-reduce. All of the straggler's calls and kernels take twice as long.

use std::path::Path;

use longpole_trace::store::{self, PartState, PartWriter};
use longpole_trace::{
    Action, Agent, AgentKind, Catalog, Detail, Domain, Error, HostClock, Lane, LaneId, Name,
    NameId, Process, ProcessId, Span, SyncStep,
};

const START_NS: i64 = 1_000_000_000_000;
const RANKS_ON_A_HOST: u32 = 8;
const WORLD: u64 = 1;
const CALL_NS: i64 = 200;
/// The three kernels take this long, and two and three times as long, and a little that varies.
const KERNEL_NS: i64 = 20_000;
const LAUNCH_NS: i64 = 3_000;
const LATENCY_NS: i64 = 5_000;
const STEPS_IN_A_COMMIT: i64 = 200;

#[derive(Clone, Copy)]
pub struct Job {
    pub ranks: u32,
    pub steps: i64,
    /// In each step.
    pub calls: i64,
    pub kernels: i64,
}

impl Job {
    pub fn straggler(&self) -> u32 {
        self.ranks / 3
    }

    fn slowness(&self, rank: u32) -> i64 {
        1 + i64::from(rank == self.straggler())
    }

    pub fn kernel_ns(&self, rank: u32, kernel: i64) -> i64 {
        self.slowness(rank) * (KERNEL_NS * (1 + kernel % 3) + kernel * 7919 % 1000)
    }

    /// From the start of a step until the rank sends.
    fn work_ns(&self, rank: u32) -> i64 {
        let on_gpu: i64 = (0..self.kernels).map(|kernel| self.kernel_ns(rank, kernel)).sum();
        self.slowness(rank) * CALL_NS * self.calls + on_gpu + 2 * LATENCY_NS
    }

    pub fn step_ns(&self) -> i64 {
        self.work_ns(self.straggler()) + 2 * LATENCY_NS
    }

    pub fn write(&self, root: &Path) -> Result<(), Error> {
        store::create(root, true)?.keep();
        (0..self.ranks).try_for_each(|rank| {
            let mut part = Rank::begin(*self, rank, root)?;
            for step in 0..self.steps {
                part.take(step);
                if step % STEPS_IN_A_COMMIT == 0 {
                    part.writer.write_commit(&mut part.catalog, &[]);
                    part.writer.publish(&mut part.catalog);
                }
            }
            part.writer.write_commit(&mut part.catalog, &[]);
            part.writer.seal(&mut part.catalog)
        })
    }
}

const THREAD: LaneId = LaneId(0);
const STREAM: LaneId = LaneId(1);
const NAMES: [(Domain, &str); 10] = [
    (Domain::Function, "step"),
    (Domain::Function, "gather"),
    (Domain::Function, "scatter"),
    (Domain::Kernel, "pack"),
    (Domain::Kernel, "stencil"),
    (Domain::Kernel, "solve"),
    (Domain::CudaApi, "cudaLaunchKernel"),
    (Domain::CudaApi, "cudaStreamSynchronize"),
    (Domain::MpiApi, "MPI_Sendrecv"),
    (Domain::MpiApi, "MPI_Allreduce"),
];

struct Rank {
    job: Job,
    rank: u32,
    /// Its clock's reading as the job begins.
    start_ns: i64,
    writer: PartWriter,
    catalog: Catalog,
}

impl Rank {
    fn begin(job: Job, rank: u32, root: &Path) -> Result<Self, Error> {
        let node = rank / RANKS_ON_A_HOST;
        let (host, start_ns) = (format!("node{node}"), START_NS + i64::from(node) * 1_000_000_007);
        let end_ns = Some(start_ns + job.steps * job.step_ns());
        let mut catalog = Catalog::default();
        let process = catalog.processes.push(Process {
            host: host.clone(),
            pid: 1000 + rank,
            rank: Some(rank),
            command: "simulation".into(),
            start_ns,
            end_ns,
            ..Process::default()
        });
        let gpu = catalog.agents.push(Agent::new(&host, AgentKind::Gpu, rank % RANKS_ON_A_HOST));
        catalog.lanes.push(Lane {
            start_ns: Some(start_ns),
            end_ns,
            ..Lane::thread(process, 1000 + rank)
        });
        catalog.lanes.push(Lane::stream(process, gpu, 7));
        NAMES.iter().for_each(|(domain, name)| {
            _ = catalog.names.push(Name::plain(*domain, name.as_bytes()))
        });
        let clock = HostClock {
            boot_id: Some(host.clone()),
            namespace_offset_ns: 0,
            boot_ns: start_ns,
            wall_ns: 1 << 60,
        };
        let state = PartState { host, clock: Some(clock), ..PartState::default() };
        let mut writer = PartWriter::create(root, &format!("rank-{rank:05}"), state)?;
        let joins = SyncStep::new(Action::Rank, THREAD, (start_ns, start_ns), 1);
        writer.add_row(&SyncStep { peer: Some(rank), members: Some(job.ranks), ..joins });
        Ok(Self { job, rank, start_ns, writer, catalog })
    }

    fn span(&mut self, span: Span, correlation: Option<i64>) {
        let detail =
            correlation.map(|id| Detail { correlation: Some(id as u64), ..Detail::default() });
        self.writer.spans(ProcessId(0)).push_with(span, detail);
    }

    /// Returns a step with the call's name and times.
    fn call(&mut self, name: u32, action: Action, times: (i64, i64), object: u64) -> SyncStep {
        self.span(Span::new(THREAD, NameId(name), times.0, times.1), None);
        SyncStep { name: Some(NameId(name)), ..SyncStep::new(action, THREAD, times, object) }
    }

    fn take(&mut self, step: i64) {
        let Self { job, rank, .. } = *self;
        let (step_ns, call_ns) = (job.step_ns(), job.slowness(rank) * CALL_NS);
        let begun_ns = self.start_ns + step * step_ns;
        for call in 0..job.calls {
            let (start_ns, length_ns) =
                (begun_ns + call * call_ns, call_ns - (call + step) * 7919 % 32);
            let span =
                Span::new(THREAD, NameId(1 + call as u32 % 2), start_ns, start_ns + length_ns);
            self.span(span.nested(1, length_ns), None);
        }
        let shortfall_ns: i64 = (0..job.calls).map(|call| (call + step) * 7919 % 32).sum();
        let (mut now_ns, sends_ns) = (begun_ns + job.calls * call_ns, begun_ns + job.work_ns(rank));
        let mut gpu_ns = now_ns + LATENCY_NS;
        for kernel in 0..job.kernels {
            let (id, length_ns) =
                (Some(1 + step * job.kernels + kernel), job.kernel_ns(rank, kernel));
            self.span(Span::new(THREAD, NameId(6), now_ns, now_ns + LAUNCH_NS), id);
            self.span(
                Span::new(STREAM, NameId(3 + kernel as u32 % 3), gpu_ns, gpu_ns + length_ns),
                id,
            );
            (now_ns, gpu_ns) = (now_ns + LAUNCH_NS, gpu_ns + length_ns);
        }
        if job.kernels > 0 {
            let waits = self.call(7, Action::StreamSync, (now_ns, sends_ns), 0);
            self.writer.add_row(&SyncStep { stream: Some(STREAM), ..waits });
        }

        let (left, right) = ((rank + job.ranks - 1) % job.ranks, (rank + 1) % job.ranks);
        let received_ns = sends_ns.max(begun_ns + job.work_ns(left)) + LATENCY_NS;
        let sends = self.call(8, Action::Send, (sends_ns, received_ns), WORLD);
        let sends = SyncStep { peer: Some(right), tag: Some(0), bytes: Some(64), ..sends };
        self.writer.add_row(&sends);
        self.writer.add_row(&SyncStep { action: Action::Receive, peer: Some(left), ..sends });
        let reduces = self.call(9, Action::Collective, (received_ns, begun_ns + step_ns), WORLD);
        self.writer.add_row(&SyncStep { members: Some(job.ranks), tag: Some(step), ..reduces });
        let whole = Span::new(THREAD, NameId(0), begun_ns, begun_ns + step_ns);
        self.span(whole.nested(0, step_ns - job.calls * call_ns + shortfall_ns), None);
    }
}
