use longpole_trace::{Batch, Columns, Detail, Error, Span, Spans, Trace};

/// Visits the spans that `is_wanted`, in no order. Only their batches have their details read.
pub fn scan<'a>(
    batches: impl IntoIterator<Item = &'a Batch>,
    is_wanted: impl Fn(&Span) -> bool + Sync,
    mut visit: impl FnMut(&Span, Option<&Detail>),
) -> Result<(), Error> {
    let load = |batch: &Batch, spans: &mut Spans| {
        batch.load(Columns::Common, spans)?;
        match spans.spans().iter().any(&is_wanted) {
            true => batch.load_details(spans, &is_wanted)?,
            false => spans.clear(),
        }
        Ok(())
    };
    Batch::load_ahead(&Vec::from_iter(batches), 0, load, |_, spans| {
        let wanted = spans.spans().iter().filter(|span| is_wanted(span));
        wanted.for_each(|span| visit(span, spans.detail(span)));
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
