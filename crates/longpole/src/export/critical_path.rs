//! The critical path for an export, found on another core while the spans are written.

use std::sync::{LazyLock, mpsc};

use longpole_analysis::path::{CriticalPath, Question};
use longpole_trace::{Catalog, Id, LaneId, PathSegment, ProcessId, Trace};

use crate::print;

/// That of the whole trace, however little of it each file holds.
pub struct PendingPath {
    /// For each lane.
    owners: Vec<ProcessId>,
    segments: LazyLock<Vec<PathSegment>, Box<dyn FnOnce() -> Vec<PathSegment> + Send>>,
}

impl PendingPath {
    pub fn start(trace: &Trace) -> Self {
        let (copy, (sender, receiver)) = (trace.of_processes(|_| true), mpsc::channel());
        std::thread::spawn(move || {
            let question = Question { wants_segments: true, ..Question::default() };
            // The export may have failed meanwhile.
            let _ = sender.send(CriticalPath::find(&copy, &question));
        });
        let wait = move || {
            let path = receiver.recv().map_err(anyhow::Error::from).and_then(|path| Ok(path?));
            path.map(|path| path.segments).unwrap_or_else(|error| {
                print::warn(&format!("the export lacks the critical path: {error}"));
                Vec::new()
            })
        };
        Self { owners: owners(&trace.catalog), segments: LazyLock::new(Box::new(wait)) }
    }

    /// The segments in `part`, which was cut from the trace and holds the processes `members`.
    pub fn within(&self, part: &Trace, members: Option<&[ProcessId]>) -> Vec<PathSegment> {
        let mut kept = (0..).map(LaneId::from_index);
        let new_id =
            |owner| members.is_none_or(|members| members.contains(owner)).then(|| kept.next())?;
        let lanes: Vec<_> = self.owners.iter().map(new_id).collect();
        let is_shown = |segment: &&PathSegment| {
            part.event_window
                .as_ref()
                .is_none_or(|window| window.meets(segment.start_ns, segment.end_ns))
        };
        let moved = |segment: &PathSegment| {
            Some(PathSegment { lane: lanes[segment.lane.index()]?, ..segment.clone() })
        };
        self.segments.iter().filter(is_shown).filter_map(moved).collect()
    }
}

fn owners(catalog: &Catalog) -> Vec<ProcessId> {
    catalog.lanes.rows().iter().map(|lane| lane.process).collect()
}
