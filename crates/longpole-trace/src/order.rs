//! Visits spans in time order, holding only the batches that overlap the present moment.

use std::cmp::Reverse;

use crate::{Batch, Columns, Detail, Error, Span, Spans};

/// By start, and of spans that start together the enclosing one first.
fn key(span: &Span) -> (i64, Reverse<i64>, u16) {
    (span.start_ns, Reverse(span.end_ns), span.depth)
}

/// Spans are stored as they end. Read backwards, a thread's are in order but for callers, which
/// come before their callees. A stack puts that right, and leaves the sort little to do.
fn sort_backwards(spans: &mut Vec<Span>) {
    spans.reverse();
    let (mut callers, mut placed) = (Vec::<Span>::new(), 0);
    for at in 0..spans.len() {
        let span = spans[at];
        while let Some(later) = callers.pop_if(|caller| key(caller) >= key(&span)) {
            spans[placed] = later;
            placed += 1;
        }
        callers.push(span);
    }
    spans.splice(placed.., callers.into_iter().rev());
    spans.sort_by_key(|span| Reverse(key(span)));
}

impl Batch {
    /// Calls `visit` with every span of `batches`: by start, and enclosing spans first.
    pub fn visit_in_order<'a, E: From<Error>>(
        batches: impl IntoIterator<Item = &'a Batch>,
        mut visit: impl FnMut(&Span, Option<&Detail>) -> Result<(), E>,
    ) -> Result<(), E> {
        Self::visit_in_waves(batches, |wave| {
            wave.iter().try_for_each(|&(span, detail)| visit(span, detail))
        })
    }

    /// The same, but many at a time, so that they can be shared out among cores.
    pub fn visit_in_waves<'a, E: From<Error>>(
        batches: impl IntoIterator<Item = &'a Batch>,
        mut visit: impl FnMut(&[(&Span, Option<&Detail>)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut waiting: Vec<_> = batches.into_iter().collect();
        waiting.reverse();
        waiting.sort_by_key(|batch| batch.start_ns);
        let load = |batch: &Batch, loaded: &mut Spans| {
            batch.load(Columns::WithDetails, loaded)?;
            sort_backwards(&mut loaded.spans);
            Ok(())
        };
        // The next span of each is its last.
        let mut runs = Vec::<Spans>::new();
        Self::load_ahead(&waiting, load, |place, loaded| {
            runs.push(std::mem::take(loaded));
            let limit = waiting.get(place + 1).map(|next| next.start_ns);
            let is_later = |span: &Span| limit.is_some_and(|limit| span.start_ns >= limit);
            let left = Vec::from_iter(runs.iter().map(|run| run.spans.partition_point(is_later)));
            let due = || runs.iter().zip(&left).map(|(run, &left)| (run, &run.spans[left..]));
            let mut wave = Vec::with_capacity(due().map(|(_, spans)| spans.len()).sum());
            for (run, spans) in due() {
                wave.extend(spans.iter().rev().map(|span| (span, run.detail(span))));
            }
            // A stable sort only has to merge the runs.
            if due().filter(|(_, spans)| !spans.is_empty()).count() > 1 {
                wave.sort_by_key(|(span, _)| key(span));
            }
            visit(&wave)?;
            runs.iter_mut().zip(left).for_each(|(run, left)| run.spans.truncate(left));
            runs.extract_if(.., |run| run.spans.is_empty()).for_each(|done| *loaded = done);
            Ok(())
        })
    }
}
