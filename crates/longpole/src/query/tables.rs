//! The tables that are copied into SQLite, and only if a query names them.

use anyhow::Result;
use longpole_analysis::path::Question;
use longpole_trace::{
    AgentId, Counter, DispatchCounter, LaneId, LaneKind, PcSample, Sample, Trace,
};
use rusqlite::{Statement, params};

type Fill = fn(&Trace, &mut Statement) -> Result<()>;

/// Each with its columns.
pub const TABLES: [(&str, &str, Fill); 5] = [
    (
        "processes",
        "pid, host, rank, parent_pid, command, start_ns, end_ns, exit_code, signal, cut_short",
        processes,
    ),
    (
        "counters",
        "name, value, time_ns, pid, host, rank, agent, kernel, dispatch, correlation, duration_ns",
        counters,
    ),
    ("samples", "time_ns, weight_ns, state, function, stack, pid, tid, host, rank", samples),
    (
        "pc_samples",
        "time_ns, count, instruction, source, issued, stall_reason, kernel, dispatch, correlation, pid, host, rank",
        pc_samples,
    ),
    ("path", "start_ns, end_ns, duration_ns, name, class, pid, tid, host, rank, gpu, stream", path),
];

fn label(trace: &Trace, agent: Option<AgentId>) -> Option<String> {
    agent.map(|agent| trace.catalog.agents[agent].label())
}

fn signed(number: Option<u64>) -> Option<i64> {
    number.map(u64::cast_signed)
}

fn number_if(trace: &Trace, lane: LaneId, kind: LaneKind) -> Option<i64> {
    let lane = &trace.catalog.lanes[lane];
    signed((lane.kind == kind).then_some(lane.number))
}

fn processes(trace: &Trace, insert: &mut Statement) -> Result<()> {
    for it in trace.catalog.processes.rows() {
        let end_ns = it.end_ns.or(it.last_event_ns);
        insert.execute(params![
            it.pid,
            it.host,
            it.rank,
            it.parent_pid,
            it.command,
            it.start_ns,
            end_ns,
            it.exit_code,
            it.signal,
            it.cut_short
        ])?;
    }
    Ok(())
}

fn counters(trace: &Trace, insert: &mut Statement) -> Result<()> {
    let (catalog, none) = (&trace.catalog, None::<i64>);
    trace.visit_rows(|it: Counter| {
        let (name, process) = (&catalog.names[it.name].name, &catalog.processes[it.process]);
        insert.execute(params![
            name,
            it.value,
            it.time_ns,
            process.pid,
            process.host,
            process.rank,
            label(trace, it.agent),
            none,
            none,
            none,
            none
        ])?;
        anyhow::Ok(())
    })?;
    trace.visit_rows(|it: DispatchCounter| {
        let (name, kernel, process) = (
            &catalog.names[it.name].name,
            &catalog.names[it.kernel].name,
            &catalog.processes[it.process],
        );
        let duration_ns =
            it.end_ns.zip(it.start_ns).map(|(end_ns, start_ns)| end_ns.saturating_sub(start_ns));
        let (agent, dispatch, correlation) =
            (label(trace, it.agent), signed(it.dispatch), signed(it.correlation));
        insert.execute(params![
            name,
            it.value,
            it.start_ns,
            process.pid,
            process.host,
            process.rank,
            agent,
            kernel,
            dispatch,
            correlation,
            duration_ns
        ])?;
        Ok(())
    })
}

fn samples(trace: &Trace, insert: &mut Statement) -> Result<()> {
    let catalog = &trace.catalog;
    trace.visit_rows(|it: Sample| {
        let frames = std::iter::successors(it.stack, |&frame| catalog.stacks[frame].caller)
            .take(catalog.stacks.rows().len());
        let mut names = Vec::from_iter(
            frames.filter_map(|frame| Some(&*catalog.names[catalog.stacks[frame].name?].name)),
        );
        let function = names.first().copied();
        names.reverse();
        let (stack, state) =
            (function.map(|_| names.join(";")), it.stall.map_or("running", |stall| stall.as_str()));
        let (tid, process) = (
            number_if(trace, it.lane, LaneKind::Thread),
            &catalog.processes[catalog.lanes[it.lane].process],
        );
        insert.execute(params![
            it.time_ns,
            it.weight_ns,
            state,
            function,
            stack,
            process.pid,
            tid,
            process.host,
            process.rank
        ])?;
        Ok(())
    })
}

fn pc_samples(trace: &Trace, insert: &mut Statement) -> Result<()> {
    trace.visit_rows(|it: PcSample| {
        let (kernel, process) = (
            it.kernel.map(|name| &trace.catalog.names[name].name),
            &trace.catalog.processes[it.process],
        );
        let (count, dispatch, correlation) =
            (it.count.unwrap_or(1), signed(it.dispatch), signed(it.correlation));
        insert.execute(params![
            it.time_ns,
            count,
            it.instruction,
            it.source,
            it.issued,
            it.stall_reason,
            kernel,
            dispatch,
            correlation,
            process.pid,
            process.host,
            process.rank
        ])?;
        Ok(())
    })
}

fn path(trace: &Trace, insert: &mut Statement) -> Result<()> {
    for it in
        crate::path::find(trace, Question { wants_segments: true, ..Question::default() })?.segments
    {
        let lane = &trace.catalog.lanes[it.lane];
        let (process, gpu) = (&trace.catalog.processes[lane.process], label(trace, lane.agent));
        let [tid, stream] =
            [LaneKind::Thread, LaneKind::Stream].map(|kind| number_if(trace, it.lane, kind));
        insert.execute(params![
            it.start_ns,
            it.end_ns,
            it.end_ns - it.start_ns,
            &*it.name,
            it.class,
            process.pid,
            tid,
            process.host,
            process.rank,
            gpu,
            stream
        ])?;
    }
    Ok(())
}
