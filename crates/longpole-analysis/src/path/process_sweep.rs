//! Hands a process's spans to the sweeps of its threads.
//!
//! They go backwards in time: recordings store spans as they end, so that order needs next to no sorting.

use std::cmp::Reverse;

use longpole_trace::{Batch, Columns, Error, Id, Span, Spans};
use rayon::prelude::*;

use super::attribution::{Attribution, Context};
use super::labels::Nature;
use super::thread_sweep::ThreadSweep;

/// So many new spans of a process's threads.
const WORTH_SHARING_OUT: usize = 1 << 14;

/// The last span in this order is the next to be swept: the latest end, and the outermost.
fn key(span: &Span) -> (i64, Reverse<i64>, Reverse<u16>) {
    (span.end_ns, Reverse(span.start_ns), Reverse(span.depth))
}

/// Apart from its neighbours' cache lines, since other cores sweep those.
#[repr(align(128))]
struct Thread<'a> {
    sweep: ThreadSweep<'a>,
    /// Loaded, and not yet swept.
    spans: Vec<Span>,
    is_sorted: bool,
}

impl Thread<'_> {
    fn sweep_back_to(&mut self, limit_ns: i64) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.spans.sort_by_key(key);
        }
        while let Some(span) = self.spans.pop_if(|span| span.end_ns > limit_ns) {
            self.sweep.enter(&span);
        }
    }
}

/// `sweeps` are in the order of their lanes.
pub fn sweep_process(
    context: &Context,
    sweeps: Vec<ThreadSweep>,
    mut batches: Vec<&Batch>,
) -> Result<Vec<Attribution>, Error> {
    let first_lane = sweeps.first().map_or(0, |sweep| sweep.lane.index());
    let mut places =
        vec![u32::MAX; sweeps.last().map_or(0, |sweep| sweep.lane.index() + 1 - first_lane)];
    sweeps
        .iter()
        .zip(0..)
        .for_each(|(sweep, place)| places[sweep.lane.index() - first_lane] = place);
    let mut threads: Vec<_> = sweeps
        .into_iter()
        .map(|sweep| Thread { sweep, spans: Vec::new(), is_sorted: true })
        .collect();

    batches.sort_by_key(|batch| batch.end_ns);
    batches.reverse();
    let mut busy = Vec::new();
    // Spans that stay behind are sorted again, which must not happen for every batch.
    let (mut left_behind, mut fresh) = (0, 0);
    let place_of = |span: &Span| {
        let place = *places.get(span.lane.index().checked_sub(first_lane)?)?;
        (place != u32::MAX).then_some(place)
    };
    let load = |batch: &Batch, loaded: &mut Spans| {
        batch.load(Columns::Common, loaded)?;
        loaded.retain(|span| {
            (span.start_ns < span.end_ns) & (context.labels.nature(span.name) != Nature::Absent)
        });
        Ok(())
    };
    // Buffers that are kept spare the page faults, but thousands of threads cannot each keep one.
    let kept_spans = (1 << 20) / threads.len().max(1);
    Batch::load_ahead(&batches, load, |at, loaded| {
        for run in loaded.spans().chunk_by(|a, b| a.lane == b.lane) {
            let Some(place) = place_of(&run[0]) else { continue };
            let thread = &mut threads[place as usize];
            busy.extend(thread.spans.is_empty().then_some(place));
            thread.spans.extend_from_slice(run);
            (thread.is_sorted, fresh) = (false, fresh + run.len());
        }
        (context.progress)(batches[at].rows as u64);
        let next = batches.get(at + 1);
        if fresh < left_behind && next.is_some() {
            return Ok(());
        }
        let limit_ns = next.map_or(i64::MIN, |next| next.end_ns);
        if busy.len() > 1 && fresh >= WORTH_SHARING_OUT {
            threads.par_iter_mut().for_each(|thread| thread.sweep_back_to(limit_ns));
        }
        (left_behind, fresh) = (0, 0);
        busy.retain(|&place| {
            threads[place as usize].sweep_back_to(limit_ns);
            let spans = &mut threads[place as usize].spans;
            if spans.is_empty() {
                spans.shrink_to(kept_spans);
            }
            left_behind += spans.len();
            !spans.is_empty()
        });
        Ok::<(), Error>(())
    })?;
    Ok(threads.into_iter().map(|thread| thread.sweep.finish()).collect())
}
