//! Makes a trace of another tool's records, which may come in any order.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use crate::batch::pack_detail;
use crate::pack::Packer;
use crate::store::{LATEST_NS, Row};
use crate::trace::Tables;
use crate::{
    Agent, AgentId, AgentKind, Batch, Catalog, Detail, Domain, Event, Health, Id, Lane, LaneId,
    LaneKind, Name, NameId, Process, ProcessId, Span, SyncStep, Trace, text,
};

const BATCH_ROWS: usize = 1 << 13;
/// A relative clock whose other times are all later than this did not really read zero.
const NEAR_ZERO_NS: i64 = 60_000_000_000;

/// Each function that returns an id finds the row if it exists, and else adds it. Edit the row
/// through `catalog` to say more about it.
#[derive(Default)]
pub struct Builder {
    pub catalog: Catalog,
    pub health: Health,
    /// Times count from the start of the trace, so that zero is a time like any other.
    pub clock_is_relative: bool,
    processes: HashMap<String, HashMap<u32, ProcessId>>,
    lanes: HashMap<(ProcessId, LaneKind, Option<AgentId>, u64), LaneId>,
    names: [HashMap<Box<[u8]>, NameId>; Domain::ALL.len()],
    other_names: HashMap<Name, NameId>,
    texts: HashMap<Box<[u8]>, Arc<str>>,
    /// For each process.
    spans: Vec<Vec<Span>>,
    event_bounds: Vec<Option<(i64, i64)>>,
    details: Packer,
    events: Vec<(&'static str, Packer)>,
    bad_times: u64,
}

impl Builder {
    /// An empty host or a pid of 0 is "not known".
    pub fn process(&mut self, host: &str, pid: u32) -> ProcessId {
        if let Some(&id) = self.processes.get(host).and_then(|pids| pids.get(&pid)) {
            return id;
        }
        let id =
            self.catalog.processes.push(Process { host: host.into(), pid, ..Process::default() });
        self.processes.entry(host.into()).or_default().insert(pid, id);
        id
    }

    /// `index` counts the host's agents of that kind.
    pub fn agent(&mut self, host: &str, kind: AgentKind, index: u32) -> AgentId {
        let is_it =
            |agent: &Agent| agent.index == index && agent.kind == kind && agent.host == host;
        let known = self.catalog.agents.rows().iter().position(is_it).map(AgentId::from_index);
        known.unwrap_or_else(|| self.catalog.agents.push(Agent::new(host, kind, index)))
    }

    #[inline]
    pub fn thread(&mut self, process: ProcessId, tid: u64) -> LaneId {
        self.lane(process, LaneKind::Thread, None, tid)
    }

    #[inline]
    pub fn gpu_lane(
        &mut self,
        process: ProcessId,
        agent: AgentId,
        kind: LaneKind,
        number: u64,
    ) -> LaneId {
        self.lane(process, kind, Some(agent), number)
    }

    /// The lane of the stream if that is known, else of the queue, else of the whole GPU.
    #[inline]
    pub fn work_lane(
        &mut self,
        process: ProcessId,
        gpu: AgentId,
        stream: Option<u64>,
        queue: Option<u64>,
    ) -> LaneId {
        let (kind, number) = match (stream, queue) {
            (Some(stream), _) => (LaneKind::Stream, stream),
            (None, Some(queue)) => (LaneKind::Queue, queue),
            (None, None) => (LaneKind::Device, 0),
        };
        self.gpu_lane(process, gpu, kind, number)
    }

    /// The same, and takes out of the detail what the lane says.
    #[inline]
    pub fn take_work_lane(
        &mut self,
        process: ProcessId,
        gpu: AgentId,
        detail: &mut Detail,
    ) -> LaneId {
        let stream = detail.stream.take();
        self.work_lane(process, gpu, stream, detail.queue.take_if(|_| stream.is_none()))
    }

    #[inline]
    fn lane(
        &mut self,
        process: ProcessId,
        kind: LaneKind,
        agent: Option<AgentId>,
        number: u64,
    ) -> LaneId {
        *self.lanes.entry((process, kind, agent, number)).or_insert_with(|| {
            self.catalog.lanes.push(Lane { kind, agent, number, ..Lane::thread(process, 0) })
        })
    }

    /// The name stays as the file spells it.
    #[inline]
    pub fn name(&mut self, domain: Domain, bytes: &[u8]) -> NameId {
        if let Some(&id) = self.names[domain as usize].get(bytes) {
            return id;
        }
        let id = self.catalog.names.push(Name::plain(domain, bytes));
        self.names[domain as usize].insert(bytes.into(), id);
        id
    }

    /// For a name with a symbol or a scope. It is slower, so keep the id.
    pub fn full_name(&mut self, name: Name) -> NameId {
        *self
            .other_names
            .entry(name)
            .or_insert_with_key(|name| self.catalog.names.push(name.clone()))
    }

    /// For texts that repeat, such as the names of arguments.
    pub fn text(&mut self, bytes: &[u8]) -> Arc<str> {
        if let Some(shared) = self.texts.get(bytes) {
            return shared.clone();
        }
        self.texts.entry(bytes.into()).or_insert(text::from_bytes(bytes).into()).clone()
    }

    /// A span with a time that is zero, negative or absurd, or that ends before it starts, is
    /// counted as invalid and left out. Nesting and self time are worked out at the end.
    #[inline]
    pub fn span(
        &mut self,
        lane: LaneId,
        name: NameId,
        start_ns: i64,
        end_ns: i64,
        detail: Option<&Detail>,
    ) {
        self.flagged_span(lane, name, (start_ns, end_ns), 0, detail);
    }

    /// With [`Span::UNFINISHED`] or [`Span::UNNESTED`].
    #[inline]
    pub fn flagged_span(
        &mut self,
        lane: LaneId,
        name: NameId,
        (start_ns, end_ns): (i64, i64),
        flags: u16,
        detail: Option<&Detail>,
    ) {
        if !self.are_times(start_ns, end_ns) {
            return;
        }
        let Some(detail) = detail.map_or(Some(0), |detail| pack_detail(detail, &mut self.details))
        else {
            self.health.count_dropped(1);
            return self
                .health
                .warn("the trace has more records than can be held in memory".into());
        };
        let process = self.catalog.lanes[lane].process.index();
        if process >= self.spans.len() {
            self.spans.resize(process + 1, Vec::new());
        }
        self.spans[process].push(Span { detail, flags, ..Span::new(lane, name, start_ns, end_ns) });
    }

    /// Its times are checked as a span's are.
    pub fn event<T: Event>(&mut self, event: &T) {
        if let Some((start_ns, end_ns)) = event.times() {
            if !self.are_times(start_ns, end_ns) {
                return;
            }
            let process = event.process().index();
            self.event_bounds.resize(self.event_bounds.len().max(process + 1), None);
            widen(&mut self.event_bounds[process], (start_ns, end_ns));
        }
        self.add_row(event);
    }

    /// It must lie within the times of its process's spans. One with bad times is left out; its
    /// call's span is what is counted as invalid.
    pub fn sync_step(&mut self, step: &SyncStep) {
        if 0 <= step.start_ns && step.start_ns <= step.end_ns && step.end_ns <= LATEST_NS {
            self.add_row(step);
        }
    }

    fn add_row<T: Row>(&mut self, row: &T) {
        let table =
            self.events.iter().position(|(table, _)| *table == T::TABLE).unwrap_or_else(|| {
                self.events.push((T::TABLE, Packer::default()));
                self.events.len() - 1
            });
        row.pack(&mut self.events[table].1);
    }

    #[inline]
    fn are_times(&mut self, start_ns: i64, end_ns: i64) -> bool {
        let earliest_ns = i64::from(!self.clock_is_relative);
        let are_times = earliest_ns <= start_ns && start_ns <= end_ns && end_ns <= LATEST_NS;
        self.bad_times += u64::from(!are_times);
        are_times
    }

    /// Moves the spans so far later, for a file that says last where its relative clock began.
    pub fn shift_spans(&mut self, origin_ns: i64) {
        self.drop_false_zeroes();
        for spans in &mut self.spans {
            spans.retain_mut(|span| {
                span.start_ns = span.start_ns.saturating_add(origin_ns);
                span.end_ns = span.end_ns.saturating_add(origin_ns);
                let are_times = 0 <= span.start_ns && span.end_ns <= LATEST_NS;
                self.bad_times += u64::from(!are_times);
                are_times
            });
        }
    }

    /// `source` names what was read, for warnings.
    pub fn finish(mut self, source: &str) -> Trace {
        self.drop_false_zeroes();
        let Self {
            mut catalog,
            mut health,
            spans,
            mut event_bounds,
            details,
            events,
            bad_times,
            ..
        } = self;
        health.count_invalid(source, "records whose times are zero or run backwards", bad_times);
        event_bounds.resize(catalog.processes.rows().len(), None);
        let (details, mut batches) = (Arc::new(details.packed), Vec::new());
        for (process, mut spans) in spans.into_iter().enumerate() {
            sort(&mut spans);
            nest(&mut spans, &catalog);
            let spans = Arc::new(spans);
            for start in (0..spans.len()).step_by(BATCH_ROWS) {
                let range = start..spans.len().min(start + BATCH_ROWS);
                let batch = Batch::in_memory(
                    ProcessId::from_index(process),
                    spans.clone(),
                    range,
                    details.clone(),
                );
                widen(&mut event_bounds[process], (batch.start_ns, batch.end_ns));
                batches.push(batch);
            }
        }
        for (process, bounds) in catalog.processes.rows.iter_mut().zip(event_bounds) {
            fit_process(process, bounds);
        }
        let in_memory =
            |(table, rows): (_, Packer)| (Tables::Memory(table, Arc::new(rows.packed)), Vec::new());
        let tables = events.into_iter().map(in_memory).collect();
        Trace { catalog, health, event_window: None, batches, tables, ..Trace::default() }
    }

    fn drop_false_zeroes(&mut self) {
        let starts = || self.spans.iter().flatten().map(|span| span.start_ns);
        if self.clock_is_relative
            && starts().filter(|&start_ns| start_ns > 0).min() > Some(NEAR_ZERO_NS)
        {
            self.bad_times += starts().filter(|&start_ns| start_ns == 0).count() as u64;
            self.spans.iter_mut().for_each(|spans| spans.retain(|span| span.start_ns > 0));
        }
    }
}

fn widen(bounds: &mut Option<(i64, i64)>, (start_ns, end_ns): (i64, i64)) {
    let (old_start_ns, old_end_ns) = bounds.unwrap_or((start_ns, end_ns));
    *bounds = Some((start_ns.min(old_start_ns), end_ns.max(old_end_ns)));
}

/// Makes the process's times hold those of its records.
fn fit_process(process: &mut Process, records: Option<(i64, i64)>) {
    if !(0..=LATEST_NS).contains(&process.start_ns) {
        process.start_ns = 0;
    }
    if let Some((first_ns, last_ns)) = records {
        if process.start_ns == 0 || process.start_ns > first_ns {
            process.start_ns = first_ns;
        }
        process.last_event_ns = Some(last_ns);
    }
    let has_start = process.start_ns > 0 || records.is_some();
    let is_possible = |end_ns: &i64| has_start && (process.start_ns..=LATEST_NS).contains(end_ns);
    process.end_ns = process
        .end_ns
        .filter(is_possible)
        .map(|end_ns| end_ns.max(process.last_event_ns.unwrap_or(0)));
}

/// In place. Of two equal spans, the one that came first encloses the other.
fn sort(spans: &mut [Span]) {
    let key = |span: &Span| (span.start_ns, Reverse(span.end_ns), span.detail);
    // Most files are nearly in order, and then insertion is several times as quick.
    let mut moves_left = spans.len() * 4;
    for next in 1..spans.len() {
        let (span, mut place) = (spans[next], next);
        while place > 0 && key(&spans[place - 1]) > key(&span) {
            (spans[place], place) = (spans[place - 1], place - 1);
        }
        spans[place] = span;
        let Some(left) = moves_left.checked_sub(next - place) else {
            return spans.sort_unstable_by_key(key);
        };
        moves_left = left;
    }
}

/// Gives sorted spans their depth and self time. Work on a GPU overlaps, but never nests.
fn nest(spans: &mut [Span], catalog: &Catalog) {
    let mut open = HashMap::<(LaneId, Domain), Vec<usize>>::default();
    for index in 0..spans.len() {
        let span = spans[index];
        if span.flags & Span::UNNESTED != 0 || catalog.lanes[span.lane].kind.on_gpu() {
            continue;
        }
        let open = open.entry((span.lane, catalog.names[span.name].domain)).or_default();
        while open.pop_if(|outer| spans[*outer].end_ns <= span.start_ns).is_some() {}
        if let Some(&outer) = open.last() {
            if span.end_ns > spans[outer].end_ns {
                spans[index].flags |= Span::UNNESTED;
                continue;
            }
            spans[outer].self_ns -= span.duration_ns();
        }
        spans[index] = span.nested(open.len(), span.duration_ns());
        open.push(index);
    }
}
