//! Where decoded records go.

use std::collections::{BTreeSet, VecDeque};
use std::sync::mpsc::Sender;

use longpole_trace::store::PartWriter;
use longpole_trace::{LaneId, Module, MutedFunction, SkippedFunction, text};
use serde::{Deserialize, Serialize};

use super::Index;
use crate::Limits;
use crate::clock::TickClock;
use crate::functions::budget::Budget;
use crate::functions::planner::{Question, Request};
use crate::sampling::Sampler;

/// What must not be done twice, also after a recovery.
#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// The modules that have their rows in the recording.
    reported_modules: BTreeSet<u32>,
    marker_named: BTreeSet<LaneId>,
    /// How much of the spool's count of dropped records is in the recording's.
    pub counted_drops: u64,
    pub limits: Limits,
    pub saw_python: bool,
}

pub struct Output {
    pub writer: PartWriter,
    pub index: Index,
    pub clock: TickClock,
    pub notes: Notes,
    /// `None` during recovery, when nobody waits for an answer any more.
    pub planner: Option<Sender<Request>>,
    /// `None` during recovery too.
    pub sampler: Option<Sampler>,
    pub budget: Option<Budget>,
    /// The image whose stream is being read.
    pub image: u32,
    /// The pids that the last few forks returned.
    pub last_children: VecDeque<u32>,
}

impl Output {
    /// With no planner, sampler or budget.
    pub fn new(writer: PartWriter, index: Index, clock: TickClock, notes: Notes) -> Self {
        Self {
            writer,
            index,
            clock,
            notes,
            planner: None,
            sampler: None,
            budget: None,
            image: 0,
            last_children: VecDeque::new(),
        }
    }

    pub fn note_child(&mut self, pid: u32) {
        const KEPT: usize = 32;
        self.last_children.truncate(KEPT - 1);
        self.last_children.push_front(pid);
    }

    pub fn note_muted(&mut self, number: u32, time_ns: i64) -> Option<()> {
        let module = self.index.modules.holding(number)?;
        let name = text::demangle(&module.raw_name_of(module.function(number)?));
        self.writer.add_row(&MutedFunction { module: module.path.clone(), name, time_ns });
        self.writer.state.health.warn(
            "functions were muted to keep within --overhead. Their later calls are missing, and that time counts as their callers'".into(),
        );
        Some(())
    }

    /// A name from a marker library wins over the kernel's, which is cut to 15 bytes.
    pub fn name_thread(&mut self, lane: LaneId, name: String, chosen_by_marker: bool) {
        if chosen_by_marker {
            self.notes.marker_named.insert(lane);
        } else if self.notes.marker_named.contains(&lane) {
            return;
        }
        self.index.catalog.lanes.edit(lane).name = Some(name);
    }

    pub fn ask(&mut self, number: u32, question: Question) {
        if let Some(planner) = &self.planner {
            // The planner ends only after we do.
            let _ = planner.send(Request { image: self.image, number, question });
        }
    }

    /// Returns false if there is no such module.
    pub fn note_patched(&mut self, number: u32, failure: &[u8]) -> bool {
        let Some(module) = self.index.modules.get(number) else { return false };
        if !module.is_traced {
            return true;
        }
        if !failure.is_empty() {
            self.writer.state.health.warn(format!(
                "{} was not traced: {}",
                module.path,
                text::from_bytes(failure)
            ));
        } else if self.notes.reported_modules.insert(number) {
            let chosen = || {
                module
                    .functions
                    .iter()
                    .filter(|function| function.wish == longpole_patch::Wish::Trace)
            };
            self.writer.add_row(&Module {
                path: module.path.clone(),
                build_id: module.build_id.clone(),
                functions: chosen()
                    .filter(|it| {
                        it.probe.is_none() && it.skipped.is_none_or(|skip| skip.is_function())
                    })
                    .count() as u32,
                patched: chosen().filter(|it| it.probe.is_none() && it.skipped.is_none()).count()
                    as u32,
            });
            for (function, skip) in
                chosen().filter_map(|function| Some((function, function.skipped?)))
            {
                self.writer.add_row(&SkippedFunction {
                    module: module.path.clone(),
                    name: text::demangle(&module.raw_name_of(function)),
                    address: function.address.into(),
                    reason: skip.to_string(),
                });
            }
        }
        true
    }
}
