use foldhash::HashMap;
use longpole_trace::{Batch, Domain, Error, Id, LaneId, LaneKind, Span, Trace};

use super::{CallTree, Costs, Frame};
use crate::WorkClass;
use crate::scan::scan;
use crate::work_class::is_of_threads;

/// A call that encloses the present moment.
struct Open {
    node: usize,
    domain: Domain,
    depth: u16,
    end_ns: i64,
    /// Until when its callees have been taken from its own time.
    covered_ns: i64,
}

impl Open {
    fn encloses(&self, span: &Span, domain: Domain) -> bool {
        let is_outside = match self.domain == domain && span.flags & Span::UNNESTED == 0 {
            true => self.depth < span.depth,
            false => span.start_ns < self.end_ns,
        };
        is_outside && span.end_ns <= self.end_ns
    }
}

fn is_call(span: &Span, domain: Domain) -> bool {
    match domain {
        Domain::Marker => span.flags & Span::UNNESTED == 0 && span.duration_ns() > 0,
        _ => is_of_threads(domain),
    }
}

fn duration(span: &Span) -> u64 {
    span.duration_ns().max(0).cast_unsigned()
}

impl CallTree {
    /// A thread's spans nest by their times, whatever their domains. GPU work hangs under the call
    /// that launched it, and else under its own lane.
    pub fn of_spans(trace: &Trace) -> Result<Self, Error> {
        let (catalog, mut tree) = (&trace.catalog, Self::default());
        let mut batches = Vec::from_iter(trace.batches());
        batches.sort_by_key(|batch| batch.process);
        let is_work = Vec::from_iter(catalog.names.rows().iter().map(WorkClass::of));
        for batches in batches.chunk_by(|a, b| a.process == b.process) {
            let mut stacks = HashMap::<LaneId, Vec<Open>>::default();
            let mut launches = HashMap::<u64, usize>::default();
            Batch::visit_in_order(batches.iter().copied(), |span, detail| {
                let domain = catalog.names[span.name].domain;
                if catalog.lanes[span.lane].kind == LaneKind::Thread && is_call(span, domain) {
                    let node = tree.add_call(stacks.entry(span.lane).or_default(), span, domain);
                    let may_launch =
                        matches!(domain, Domain::CudaApi | Domain::HipApi | Domain::HsaApi);
                    if let Some(id) = detail.and_then(|it| it.correlation).filter(|_| may_launch) {
                        launches.entry(id).or_insert(node);
                    }
                }
                Ok::<(), Error>(())
            })?;
            let is_wanted = |span: &Span| is_work[span.name.index()].is_some();
            scan(batches.iter().copied(), is_wanted, |span, detail| {
                let launch = detail.and_then(|it| launches.get(&it.correlation?)).copied();
                let node = tree.callee(launch, Frame::Name(span.name), span.lane);
                let (costs, ns) = (&mut tree.nodes[node].costs, duration(span));
                costs.durations.add(ns, 0);
                costs.gpu_self_ns = costs.gpu_self_ns.saturating_add(ns);
                costs.gpu_ns = costs.gpu_self_ns;
            })?;
        }
        tree.add_up(|caller, callee| {
            // A call's inclusive time is its measured duration, and a lane has none.
            let inclusive_ns = if caller.parent.is_none() { callee.inclusive_ns } else { 0 };
            caller.costs.absorb_inclusive(&Costs { inclusive_ns, ..*callee });
        });
        Ok(tree)
    }

    fn add_call(&mut self, stack: &mut Vec<Open>, span: &Span, domain: Domain) -> usize {
        let ns = duration(span);
        let enclosing = stack.iter().rposition(|open| open.encloses(span, domain));
        let caller = enclosing.map(|place| &mut stack[place]).map(|caller| {
            // A range that is pushed in one callee and popped in another overlaps them both.
            let covered = span.end_ns.saturating_sub(span.start_ns.max(caller.covered_ns));
            let own = &mut self.nodes[caller.node].costs.self_ns;
            *own = own.saturating_sub(covered.max(0).cast_unsigned());
            caller.covered_ns = caller.covered_ns.max(if ns > 0 { span.end_ns } else { i64::MIN });
            caller.node
        });
        let node = self.callee(caller, Frame::Name(span.name), span.lane);
        let costs = &mut self.nodes[node].costs;
        costs.durations.add(ns, 0);
        costs.self_ns = costs.self_ns.saturating_add(ns);
        costs.inclusive_ns = costs.durations.total_ns;
        // One that takes no time comes after those that start with it, which are still open.
        if ns > 0 {
            stack.truncate(enclosing.map_or(0, |place| place + 1));
            let Span { depth, end_ns, start_ns, .. } = *span;
            stack.push(Open { node, domain, depth, end_ns, covered_ns: start_ns });
        }
        node
    }
}
