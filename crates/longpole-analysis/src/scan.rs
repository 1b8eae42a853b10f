use longpole_trace::{Batch, Columns, Detail, Error, Span, Spans, Trace};

/// Loads the spans that `is_wanted`. Details are read only if there are any, and fields that are
/// not needed may stay empty.
pub fn load_wanted(
    batch: &Batch,
    spans: &mut Spans,
    is_wanted: impl Fn(&Span) -> bool,
    is_needed: impl Fn(&str) -> bool,
) -> Result<(), Error> {
    batch.load(Columns::Common, spans)?;
    if !spans.spans().iter().any(&is_wanted) {
        spans.clear();
        return Ok(());
    }
    batch.load_some_details(spans, &is_wanted, is_needed)?;
    spans.retain(is_wanted);
    Ok(())
}

/// Visits the spans that `is_wanted`, in no order.
pub fn scan<'a>(
    batches: impl IntoIterator<Item = &'a Batch>,
    is_wanted: impl Fn(&Span) -> bool + Sync,
    mut visit: impl FnMut(&Span, Option<&Detail>),
) -> Result<(), Error> {
    let load = |batch: &Batch, spans: &mut Spans| load_wanted(batch, spans, &is_wanted, |_| true);
    Batch::load_ahead(&Vec::from_iter(batches), load, |_, spans| {
        spans.spans().iter().for_each(|span| visit(span, spans.detail(span)));
        Ok(())
    })
}

/// The same over a whole trace, for the spans of one domain.
pub fn scan_domain(
    trace: &Trace,
    domain: longpole_trace::Domain,
    visit: impl FnMut(&Span, Option<&Detail>),
) -> Result<(), Error> {
    let names = &trace.catalog.names;
    let is_present = names.rows().iter().any(|name| name.domain == domain);
    scan(
        trace.batches().iter().filter(|_| is_present),
        |span| names[span.name].domain == domain,
        visit,
    )
}
