use foldhash::HashMap;
use longpole_trace::{Batch, Catalog, Domain, Error, Id, LaneId, LaneKind, Span, Trace, in_waves};

use super::{CallTree, Costs, Frame};
use crate::WorkClass;
use crate::scan::scan;
use crate::work_class::is_of_threads;

/// Each process holds its launches and a few batches.
const MOST_AT_ONCE: usize = 16;

type Launches = HashMap<u64, usize>;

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
        let mut batches = Vec::from_iter(trace.batches());
        batches.sort_by_key(|batch| batch.process);
        let processes = Vec::from_iter(batches.chunk_by(|a, b| a.process == b.process));
        let names = trace.catalog.names.rows();
        let is_work = Vec::from_iter(names.iter().map(|name| WorkClass::of(name).is_some()));
        let has_work = is_work.contains(&true);
        let of_process = |batches: &&[&Batch], nodes: &mut Option<Result<_, Error>>| {
            let mut tree = Self::default();
            let outcome = tree.add_calls(&trace.catalog, batches).and_then(|launches| {
                if has_work { tree.add_work(batches, &is_work, &launches) } else { Ok(()) }
            });
            *nodes = Some(outcome.map(|()| tree.nodes));
        };
        let (mut tree, wave) = (Self::default(), rayon::current_num_threads().min(MOST_AT_ONCE));
        in_waves(&processes, wave, of_process, |done| {
            let mut done = done.iter_mut().filter_map(Option::take);
            done.try_for_each(|nodes| nodes.map(|nodes| tree.append(nodes)))
        })?;
        tree.add_up(|caller, callee| {
            // A call's inclusive time is its measured duration, and a lane has none.
            let inclusive_ns = if caller.parent.is_none() { callee.inclusive_ns } else { 0 };
            caller.costs.absorb_inclusive(&Costs { inclusive_ns, ..*callee });
        });
        Ok(tree)
    }

    /// Returns the nodes of the calls that may have launched work, by correlation.
    fn add_calls(&mut self, catalog: &Catalog, batches: &[&Batch]) -> Result<Launches, Error> {
        let (mut stacks, mut launches) =
            (HashMap::<LaneId, Vec<Open>>::default(), Launches::default());
        Batch::visit_in_waves(batches.iter().copied(), |wave| {
            for of_lane in wave.chunk_by(|a, b| a.0.lane == b.0.lane) {
                let lane = of_lane[0].0.lane;
                if catalog.lanes[lane].kind != LaneKind::Thread {
                    continue;
                }
                let stack = stacks.entry(lane).or_default();
                for &(span, detail) in of_lane {
                    let domain = catalog.names[span.name].domain;
                    if is_call(span, domain) {
                        let node = self.add_call(stack, span, domain);
                        if let Some(id) =
                            detail.filter(|_| domain.may_launch()).and_then(|it| it.correlation)
                        {
                            launches.entry(id).or_insert(node);
                        }
                    }
                }
            }
            Ok::<(), Error>(())
        })?;
        Ok(launches)
    }

    /// `is_work` is by name.
    fn add_work(
        &mut self,
        batches: &[&Batch],
        is_work: &[bool],
        launches: &Launches,
    ) -> Result<(), Error> {
        let is_wanted = |span: &Span| is_work[span.name.index()];
        scan(batches.iter().copied(), is_wanted, |span, detail| {
            let launch = detail.and_then(|it| launches.get(&it.correlation?)).copied();
            let node = self.callee(launch, Frame::Name(span.name), span.lane);
            let (costs, ns) = (&mut self.nodes[node].costs, duration(span));
            costs.durations.add(ns, 0);
            costs.gpu_self_ns = costs.gpu_self_ns.saturating_add(ns);
            costs.gpu_ns = costs.gpu_self_ns;
        })
    }

    #[inline]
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
