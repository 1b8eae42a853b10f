//! Cuts a trace down to a stretch of time. Spans that reach into it stay whole.

use std::collections::BTreeMap;

use foldhash::HashSet;
use longpole_trace::{Domain, Error, Id, MemoryCurve, Name, ProcessId, Span, Trace, Window};

use crate::scan::{scan, scan_domain};

/// For each process that has them, the ranges called `name` by start. PyTorch's `NAME#12` counts
/// as `NAME`, unless a range has exactly that name.
pub fn ranges_named(trace: &Trace, name: &str) -> Result<BTreeMap<ProcessId, Vec<Span>>, Error> {
    let catalog = &trace.catalog;
    let has_exact = catalog
        .names
        .rows()
        .iter()
        .any(|marker| marker.domain == Domain::Marker && marker.name == name);
    let is_it = |marker: &Name| match has_exact {
        true => marker.name == name,
        false => marker
            .name
            .rsplit_once('#')
            .is_some_and(|(stem, step)| stem == name && step.parse::<u64>().is_ok()),
    };
    let mut ranges = BTreeMap::<_, Vec<_>>::new();
    scan_domain(trace, Domain::Marker, |span, _| {
        if is_it(&catalog.names[span.name]) {
            ranges.entry(catalog.lanes[span.lane].process).or_default().push(*span);
        }
    })?;
    ranges
        .values_mut()
        .for_each(|ranges| ranges.sort_unstable_by_key(|range| (range.start_ns, range.end_ns)));
    Ok(ranges)
}

/// `with_launched` also keeps the GPU work that was launched in the window and ran after it.
/// Returns the window, widened by that work.
pub fn cut(trace: &mut Trace, window: &Window, with_launched: bool) -> Result<Window, Error> {
    let on_gpu: Vec<_> = trace.catalog.lanes.rows().iter().map(|lane| lane.kind.on_gpu()).collect();
    let mut launched = HashSet::default();
    scan(
        trace
            .batches()
            .iter()
            .filter(|batch| with_launched && window.meets(batch.start_ns - 1, batch.end_ns + 1)),
        |span| {
            !on_gpu[span.lane.index()]
                && window.meets(span.start_ns, span.start_ns)
                && window.meets(span.start_ns, span.end_ns)
        },
        |span, detail| {
            let process = trace.catalog.lanes[span.lane].process;
            launched.extend(detail.and_then(|detail| Some((process, detail.correlation?))));
        },
    )?;
    let mut stretches = window.stretches().to_vec();
    let first_ns = stretches.first().map_or(i64::MAX, |&(start_ns, _)| start_ns);
    trace.edit_spans(
        |batch| {
            window.meets(batch.start_ns - 1, batch.end_ns + 1)
                || (!launched.is_empty() && batch.end_ns >= first_ns)
        },
        |process, span, detail| {
            let correlation =
                detail.and_then(|detail| detail.correlation).filter(|_| on_gpu[span.lane.index()]);
            let was_launched =
                correlation.is_some_and(|correlation| launched.contains(&(process, correlation)));
            stretches.extend(was_launched.then_some((span.start_ns, span.end_ns)));
            was_launched || window.meets(span.start_ns, span.end_ns)
        },
    )?;
    Ok(trace.event_window.insert(Window::new(stretches)).clone())
}

/// The curve begins with what was held when the window opened.
pub fn cut_curve(curve: &mut MemoryCurve, window: &Window) {
    let (Some(&(from_ns, _)), Some(&(_, to_ns))) =
        (window.stretches().first(), window.stretches().last())
    else {
        return curve.points.clear();
    };
    curve.points.retain(|&(time_ns, _)| time_ns <= to_ns);
    if let Some(last_before) = curve.points.iter().rposition(|&(time_ns, _)| time_ns < from_ns) {
        curve.points.drain(..last_before);
        curve.points[0].0 = from_ns;
    }
}
