//! Pairs the beginnings and ends of marker ranges and API calls.

use foldhash::HashMap;
use longpole_trace::{Detail, LaneId, NameId, Span, Spans};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Open<D = Option<Detail>> {
    pub lane: LaneId,
    pub name: NameId,
    pub start_ns: i64,
    pub detail: D,
}

impl<D> Open<D> {
    fn span(&self, end_ns: i64) -> Span {
        Span::new(self.lane, self.name, self.start_ns, end_ns.max(self.start_ns))
    }
}

#[derive(Serialize, Deserialize)]
struct Level<D> {
    /// What the end must name: a marker's domain, or a call's correlation id.
    key: u32,
    open: Open<D>,
    self_ns: i64,
}

/// The open ranges of one domain on one thread.
#[derive(Default, Serialize, Deserialize)]
pub struct Nest<D = Option<Detail>> {
    levels: Vec<Level<D>>,
    now_ns: i64,
}

impl<D> Nest<D> {
    fn pass_time(&mut self, time_ns: i64) -> i64 {
        let time_ns = time_ns.max(self.now_ns);
        if let Some(top) = self.levels.last_mut() {
            top.self_ns += time_ns - self.now_ns;
        }
        self.now_ns = time_ns;
        time_ns
    }

    pub fn push(&mut self, key: u32, mut open: Open<D>) {
        open.start_ns = self.pass_time(open.start_ns);
        self.levels.push(Level { key, open, self_ns: 0 });
    }

    /// `None` if no such range is open.
    pub fn pop(&mut self, key: u32, time_ns: i64) -> Option<(Span, D)> {
        let end_ns = self.pass_time(time_ns);
        let depth = self.levels.iter().rposition(|level| level.key == key)?;
        let Level { open, self_ns, .. } = self.levels.remove(depth);
        let flags = if depth < self.levels.len() { Span::UNNESTED } else { 0 };
        Some((open.span(end_ns).nested(depth, self_ns).flagged(flags), open.detail))
    }

    pub fn detail_of(&mut self, key: u32) -> Option<&mut D> {
        Some(&mut self.levels.iter_mut().rfind(|level| level.key == key)?.open.detail)
    }

    pub fn innermost(&self) -> Option<&Open<D>> {
        self.levels.last().map(|level| &level.open)
    }

    pub fn unfinished(&self, end_ns: i64) -> impl Iterator<Item = (Span, &D)> {
        let end_ns = end_ns.max(self.now_ns);
        self.levels.iter().enumerate().rev().map(move |(depth, Level { open, self_ns, .. })| {
            let since_last_event =
                if depth + 1 == self.levels.len() { end_ns - self.now_ns } else { 0 };
            let span = open.span(end_ns).nested(depth, self_ns + since_last_event);
            (span.flagged(Span::UNFINISHED), &open.detail)
        })
    }
}

impl Nest {
    pub fn mark(&mut self, open: Open, out: &mut Spans) {
        out.push_with(open.span(open.start_ns).nested(self.levels.len(), 0), open.detail);
    }
}

/// A process's start/stop ranges. Their two ends may be on different threads, and so may be read
/// in either order.
#[derive(Default, Serialize, Deserialize)]
pub struct FreeRanges {
    started: HashMap<u64, Open>,
    stopped: HashMap<u64, i64>,
}

impl FreeRanges {
    pub fn start(&mut self, id: u64, open: Open, out: &mut Spans) {
        match self.stopped.remove(&id) {
            Some(end_ns) => out.push_with(open.span(end_ns).flagged(Span::UNNESTED), open.detail),
            None => drop(self.started.insert(id, open)),
        }
    }

    pub fn stop(&mut self, id: u64, end_ns: i64, out: &mut Spans) {
        match self.started.remove(&id) {
            Some(open) => out.push_with(open.span(end_ns).flagged(Span::UNNESTED), open.detail),
            None => drop(self.stopped.insert(id, end_ns)),
        }
    }

    pub fn unmatched_stops(&self) -> u64 {
        self.stopped.len() as u64
    }

    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        for open in self.started.values() {
            out.push_with(
                open.span(end_ns).flagged(Span::UNNESTED | Span::UNFINISHED),
                open.detail.clone(),
            );
        }
    }
}
