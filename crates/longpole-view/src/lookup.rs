//! One span: by where it is drawn, or by its name.

use std::cmp::Reverse;

use longpole_trace::{Columns, Detail, Error, Id, Span, Spans};
use serde_json::{Value, json};

use crate::{Place, Timeline};

/// An item that stands for more batches than this is looked for in the first of them.
const MOST_BATCHES: usize = 16;

impl Timeline<'_> {
    /// All that is known of the longest span that an item stands for. Null if it is a sample.
    pub fn describe(&self, item: Place) -> Result<Value, Error> {
        let (from_ns, to_ns) = (self.absolute(item.start), self.absolute(item.end));
        let (mut spans, mut best) = (Spans::default(), None::<(usize, Span, usize)>);
        let holds_some = |(_, digest): &(usize, &crate::index::Digest)| {
            digest.groups.iter().any(|it| {
                it.depth == item.depth
                    && it.end_ns >= from_ns
                    && it.start_ns <= to_ns
                    && self.track(it.lane, it.name) == item.track
            })
        };
        for (batch, _) in
            self.index.digests.iter().enumerate().filter(holds_some).take(MOST_BATCHES)
        {
            self.trace.batches()[batch].load(Columns::Common, &mut spans)?;
            let is_inside = |(_, span): &(usize, &Span)| {
                let place = self.place(span);
                (place.track, place.depth) == (item.track, item.depth)
                    && place.start >= item.start
                    && place.end <= item.end
            };
            let inside = spans
                .spans()
                .iter()
                .enumerate()
                .filter(is_inside)
                .map(|(row, span)| (batch, *span, row));
            best = best.into_iter().chain(inside).max_by_key(|it| it.1.duration_ns());
        }
        let Some((batch, span, row)) = best else { return Ok(Value::Null) };
        self.trace.batches()[batch].load(Columns::WithDetails, &mut spans)?;
        let (name, detail) =
            (&self.trace.catalog.names[span.name], spans.detail(&spans.spans()[row]));
        let arguments = detail.iter().flat_map(|it| it.arguments.iter().flatten());
        let linked =
            detail.and_then(|it| it.correlation).map(|id| self.linked_to(&span, id)).transpose()?;
        Ok(json!({
            "place": self.place(&span), "name": name.name, "domain": name.domain, "scope": name.scope,
            "self": span.self_ns, "is_unfinished": span.flags & Span::UNFINISHED != 0,
            "timestamp": span.start_ns.to_string(),
            "facts": detail.map(|detail| self.facts(detail)).unwrap_or_default(),
            "arguments": Vec::from_iter(arguments.map(|it| [it.name.to_string(), it.value.to_string()])),
            "linked": linked.unwrap_or_default(),
        }))
    }

    /// As texts, since a script would round an address.
    fn facts(&self, detail: &Detail) -> Vec<(&'static str, String)> {
        let number = |value: Option<u64>| value.map(|it| it.to_string());
        let size = |sizes: Option<[u64; 3]>| sizes.map(|[x, y, z]| format!("{x} × {y} × {z}"));
        let agent = |agent: Option<_>| agent.map(|id| self.trace.catalog.agents[id].label());
        let facts = [
            ("Grid", size(detail.grid())),
            ("Workgroup", size(detail.workgroup())),
            ("Registers", number(detail.registers.map(Into::into))),
            ("Shared bytes", number(detail.shared_bytes.map(Into::into))),
            ("Scratch bytes", number(detail.scratch_bytes.map(Into::into))),
            ("Bytes", number(detail.bytes)),
            ("From", agent(detail.source_agent)),
            (if detail.source_agent.is_some() { "To" } else { "On" }, agent(detail.agent)),
            ("Address", detail.address.map(|it| format!("{it:#x}"))),
            ("Stream", number(detail.stream)),
            ("Queue", number(detail.queue)),
            ("Dispatch", number(detail.dispatch)),
            ("Correlation", number(detail.correlation)),
            ("Result", detail.result.map(|it| it.to_string())),
        ];
        facts.into_iter().filter_map(|(title, value)| Some((title, value?))).collect()
    }

    /// The next span whose name has that text, in any case. After the last comes the first.
    pub fn find(&self, text: &str, after: Place, backwards: bool) -> Result<Option<Place>, Error> {
        let text = text.to_lowercase();
        let names = self.trace.catalog.names.rows().iter();
        let matches = Vec::from_iter(names.map(|name| name.name.to_lowercase().contains(&text)));
        let has_match = |(_, digest): &(_, &crate::index::Digest)| {
            digest.names.iter().any(|name| matches[name.index()])
        };
        let batches = self.trace.batches().iter().zip(&self.index.digests).filter(has_match);
        // Going backwards is going forwards in times of the other sign.
        let sign = if backwards { -1 } else { 1 };
        let key = |place: Place| {
            [place.start, place.track.into(), place.depth.into()].map(|it| it.saturating_mul(sign))
        };
        let bounds = |batch: &longpole_trace::Batch| {
            let [start, end] = [batch.start_ns, batch.end_ns]
                .map(|it| it.saturating_sub(self.origin_ns).saturating_mul(sign));
            (start.min(end), start.max(end))
        };
        let mut batches = Vec::from_iter(batches.map(|(batch, _)| (bounds(batch), batch)));
        batches.sort_by_key(|&((first, last), _)| (first, Reverse(last)));
        let samples =
            self.index.samples.iter().filter(|sample| matches[sample.name.index()]).map(|sample| {
                Place {
                    track: self.sample_track(sample.lane),
                    ..self.place(&Span::new(
                        sample.lane,
                        sample.name,
                        sample.start_ns,
                        sample.end_ns,
                    ))
                }
            });
        let mut spans = Spans::default();
        for after in [key(after), [i64::MIN; 3]] {
            let mut best = samples.clone().filter(|&it| key(it) > after).min_by_key(|&it| key(it));
            for &((first, _), batch) in batches.iter().filter(|it| it.0.1 >= after[0]) {
                if best.is_some_and(|best| key(best)[0] < first) {
                    break;
                }
                batch.load(Columns::Common, &mut spans)?;
                let places = spans
                    .spans()
                    .iter()
                    .filter(|span| matches[span.name.index()])
                    .map(|span| self.place(span));
                best = best
                    .into_iter()
                    .chain(places.filter(|&it| key(it) > after))
                    .min_by_key(|&it| key(it));
            }
            if best.is_some() {
                return Ok(best);
            }
        }
        Ok(None)
    }
}
