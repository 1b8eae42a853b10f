//! Visits spans in time order, holding only the batches that overlap the present moment.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::{Batch, Columns, Detail, Error, Span, Spans};

/// By start, and of spans that start together the enclosing one first.
fn key(span: &Span) -> (i64, Reverse<i64>, u16) {
    (span.start_ns, Reverse(span.end_ns), span.depth)
}

/// A loaded batch, sorted so that its next span is its last.
struct Run(Spans);

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.spans.last().map(key).cmp(&self.0.spans.last().map(key))
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}

impl Batch {
    /// Calls `visit` with every span of `batches`: by start, and enclosing spans first.
    pub fn visit_in_order<'a, E: From<Error>>(
        batches: impl IntoIterator<Item = &'a Batch>,
        mut visit: impl FnMut(&Span, Option<&Detail>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut waiting: Vec<_> = batches.into_iter().collect();
        waiting.reverse();
        waiting.sort_by_key(|batch| batch.start_ns);
        let load = |batch: &Batch, loaded: &mut Spans| {
            batch.load(Columns::WithDetails, loaded)?;
            // Spans are stored as they end, which reversed is nearly the order that we need.
            loaded.spans.reverse();
            loaded.spans.sort_by_key(|span| Reverse(key(span)));
            Ok(())
        };
        let mut runs = BinaryHeap::new();
        Self::load_ahead(&waiting, load, |place, loaded| {
            runs.push(Run(std::mem::take(loaded)));
            let limit = waiting.get(place + 1).map_or(i64::MAX, |next| next.start_ns);
            while let Some(mut run) = runs.peek_mut() {
                match run.0.spans.pop_if(|span| span.start_ns < limit) {
                    Some(span) => visit(&span, run.0.detail(&span))?,
                    None if run.0.spans.is_empty() => *loaded = PeekMut::pop(run).0,
                    None => break,
                }
            }
            Ok(())
        })
    }
}
