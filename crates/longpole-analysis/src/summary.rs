//! Statistics for every name, in one parallel pass over the spans.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use longpole_trace::{
    Batch, Catalog, Columns, Domain, DomainSummary, Error, Id, Span, Spans, Statistics, Trace,
};
use rayon::prelude::*;

use crate::busy::{Union, settle_all};
use crate::gpu::GpuLedger;
use crate::memory::{Change, Ledger};
use crate::{CounterStatistics, GpuTime, Memory, PcProfile, SampledProfile, StreamTime};

/// Between waves of this many batches, busy times and allocations are settled, which frees memory.
const WAVE: usize = 32;

pub struct Summary<'trace> {
    /// Those that have spans, in the order of [`Domain::ALL`].
    pub domains: Vec<DomainSummary<'trace>>,
    pub memory: Memory,
    pub gpus: Vec<GpuTime>,
    pub streams: Vec<StreamTime>,
    pub counters: Vec<CounterStatistics<'trace>>,
    pub pc_profiles: Vec<PcProfile<'trace>>,
    pub sampled: SampledProfile<'trace>,
}

struct Worker {
    spans: Spans,
    by_name: Vec<Statistics>,
    busy: Vec<Union>,
    gpus: GpuLedger,
    memory_changes: Vec<Change>,
}

/// `progress` is told of each batch's number of spans.
pub fn summarise<'trace>(
    trace: &'trace Trace,
    progress: impl Fn(u64) + Sync,
) -> Result<Summary<'trace>, Error> {
    let catalog = &trace.catalog;
    let domains: Vec<_> = catalog.names.rows().iter().map(|name| name.domain).collect();
    let mut batches: Vec<_> = trace.batches().iter().collect();
    batches.sort_by_key(|batch| batch.start_ns);

    let mut busy = vec![Union::default(); Domain::ALL.len()];
    let (mut gpus, mut memory) = (GpuLedger::new(catalog), Ledger::of(trace)?);
    let new_worker = |_| Worker {
        spans: Spans::default(),
        by_name: vec![Statistics::default(); domains.len()],
        busy: busy.clone(),
        gpus: gpus.clone(),
        memory_changes: Vec::new(),
    };
    // A small trace is done before threads would have started.
    let threads =
        if batches.len() < 8 { 1 } else { rayon::current_num_threads().min(batches.len() / 4) };
    let mut workers: Vec<_> = (0..threads).map(new_worker).collect();
    for (number, wave) in batches.chunks(WAVE).enumerate() {
        let next = AtomicUsize::new(0);
        let work = |worker: &mut Worker| {
            while let Some(batch) = wave.get(next.fetch_add(1, Relaxed)) {
                worker.add(batch, catalog, &domains)?;
                progress(batch.rows as u64);
            }
            Ok::<(), Error>(())
        };
        match &mut workers[..] {
            [only] => work(only)?,
            all => all.par_iter_mut().try_for_each(work)?,
        }
        let next_start_ns =
            batches.get((number + 1) * WAVE).map_or(i64::MAX, |batch| batch.start_ns);
        for (index, union) in busy.iter_mut().enumerate() {
            workers.iter_mut().for_each(|worker| union.take_from(&mut worker.busy[index]));
        }
        for worker in &mut workers {
            gpus.take_from(&mut worker.gpus);
            memory.pending.append(&mut worker.memory_changes);
        }
        settle_all(busy.iter_mut().chain(gpus.unions()), next_start_ns);
        memory.settle(next_start_ns);
    }

    let mut rows = vec![HashMap::<&str, Statistics>::default(); Domain::ALL.len()];
    for worker in &workers {
        for (name, statistics) in catalog
            .names
            .rows()
            .iter()
            .zip(&worker.by_name)
            .filter(|(_, statistics)| statistics.calls > 0)
        {
            rows[name.domain as usize].entry(&name.name).or_default().absorb(statistics);
        }
    }
    let of_domain =
        |((&domain, rows), mut busy): ((&Domain, HashMap<&'trace str, Statistics>), Union)| {
            let mut rows: Vec<_> = rows.into_iter().collect();
            rows.sort_unstable_by_key(|&(name, statistics)| {
                (std::cmp::Reverse(statistics.total_ns), name)
            });
            let mut all = Statistics::default();
            rows.iter().for_each(|(_, statistics)| all.absorb(statistics));
            (all.calls > 0).then(|| DomainSummary {
                domain,
                all,
                busy_ns: busy.settle(i64::MAX),
                rows,
            })
        };
    let (gpus, streams) = gpus.finish(catalog);
    Ok(Summary {
        domains: Domain::ALL.iter().zip(rows).zip(busy).filter_map(of_domain).collect(),
        memory: memory.finish(),
        gpus,
        streams,
        counters: crate::counters::counter_statistics(trace)?,
        pc_profiles: crate::pc_profiles(trace)?,
        sampled: crate::sampled::sampled_profile(trace)?,
    })
}

impl Worker {
    fn add(&mut self, batch: &Batch, catalog: &Catalog, domains: &[Domain]) -> Result<(), Error> {
        batch.load(Columns::Common, &mut self.spans)?;
        let mut has_allocations = false;
        for span in self.spans.spans() {
            self.by_name[span.name.index()].add(span.duration_ns() as u64, span.self_ns as u64);
            let domain = domains[span.name.index()];
            // Deeper spans lie inside these.
            if span.depth == 0 {
                self.busy[domain as usize].add(span.start_ns, span.end_ns);
                self.gpus.add(span, domain);
            }
            has_allocations |= domain == Domain::MemoryAllocation;
        }
        if has_allocations {
            let is_allocation =
                |span: &Span| domains[span.name.index()] == Domain::MemoryAllocation;
            batch.load_details(&mut self.spans, is_allocation)?;
            let allocations = self.spans.spans().iter().filter(|span| is_allocation(span));
            self.memory_changes.extend(
                allocations.filter_map(|span| Change::new(catalog, span, self.spans.detail(span)?)),
            );
        }
        Ok(())
    }
}
