//! Finds what a thread was doing at given moments.

use std::cmp::Reverse;

use longpole_trace::{Columns, Domain, Error, LaneId, NameId, Span, Spans, Trace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The outermost call of a GPU's API; else the innermost operator, Python or host function.
    pub call: Option<NameId>,
    /// The innermost pushed range; else the shortest started one.
    pub marker: Option<NameId>,
    pub(crate) marker_is_pushed: bool,
}

/// The greater says more about where something came from. `None` says nothing.
fn merit_as_call(domain: Domain, span: &Span) -> Option<(u8, i64)> {
    match domain {
        Domain::CudaApi
        | Domain::HipApi
        | Domain::HsaApi
        | Domain::NcclApi
        | Domain::RcclApi
        | Domain::RocdecodeApi
        | Domain::RocjpegApi => Some((3, span.duration_ns())),
        Domain::Operator => Some((2, -span.duration_ns())),
        Domain::Python => Some((1, -span.duration_ns())),
        Domain::Function => Some((0, -span.duration_ns())),
        _ => None,
    }
}

/// For each lane, start and end, the spans that enclose it.
pub fn origins(trace: &Trace, stretches: &[(LaneId, i64, i64)]) -> Result<Vec<Origin>, Error> {
    let mut order: Vec<_> = stretches.iter().copied().zip(0usize..).collect();
    order.sort_unstable();
    let mut starts: Vec<_> = stretches
        .iter()
        .map(|&(lane, start_ns, _)| (trace.catalog.lanes[lane].process, start_ns))
        .collect();
    starts.sort_unstable();
    let (mut calls, mut markers) = (vec![None; stretches.len()], vec![None; stretches.len()]);
    let mut spans = Spans::default();
    for batch in trace.batches() {
        let next =
            starts.get(starts.partition_point(|&start| start < (batch.process, batch.start_ns)));
        if next.is_none_or(|&next| next > (batch.process, batch.end_ns)) {
            continue;
        }
        batch.load(Columns::Common, &mut spans)?;
        for span in spans.spans() {
            let first = order.partition_point(|&((lane, start_ns, _), _)| {
                (lane, start_ns) < (span.lane, span.start_ns)
            });
            let begun_inside = order[first..].iter().take_while(|&&((lane, start_ns, _), _)| {
                lane == span.lane && start_ns <= span.end_ns
            });
            for &(_, index) in begun_inside.filter(|&&((.., end_ns), _)| end_ns <= span.end_ns) {
                let domain = trace.catalog.names[span.name].domain;
                calls[index] =
                    calls[index].max(merit_as_call(domain, span).map(|merit| (merit, span.name)));
                if domain == Domain::Marker && span.duration_ns() > 0 {
                    let merit =
                        (span.flags & Span::UNNESTED == 0, Reverse(span.duration_ns()), span.depth);
                    markers[index] = markers[index].max(Some((merit, span.name)));
                }
            }
        }
    }
    let origins = calls.into_iter().zip(markers).map(|(call, marker)| Origin {
        call: call.map(|(_, name)| name),
        marker: marker.map(|(_, name)| name),
        marker_is_pushed: marker.is_some_and(|((is_pushed, ..), _)| is_pushed),
    });
    Ok(origins.collect())
}
