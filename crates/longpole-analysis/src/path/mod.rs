//! The critical path: the chain of work and dependencies that fixed the length of a run.
//!
//! The graph is never held whole. It is cut into slabs of time, which stay packed between passes:
//!
//! 1. `slabs` builds them, forwards.
//! 2. `backwards` follows the path, the slack and the waits through them.
//! 3. `attribution` charges each thread's time to its spans and samples.
//! 4. `outcome` adds it all up, and flattens the slabs for `what_if` to replay.

mod accounts;
mod agenda;
mod attribution;
mod backwards;
mod blame;
mod draft;
mod graph;
mod labels;
mod near;
mod order;
mod outcome;
mod packing;
mod pieces;
mod process_sweep;
mod replay;
mod sampled;
mod shares;
mod slabs;
mod stacks;
mod stints;
mod tables;
mod thread_sweep;
mod timeline;
mod waits;
mod weights;
mod what_if;

use std::collections::BTreeMap;

use longpole_trace::{Error, LaneId, PathSegment, Span, Trace};
use regex::Regex;

use crate::dependencies::shelf::Shelf;
use crate::dependencies::{Dependencies, USUAL_STRIDE};
use agenda::Stretch;
use attribution::Context;
pub use labels::Class;
use labels::Labels;
pub use order::Repairs;
use outcome::Outcome;
use slabs::Slabs;
pub use what_if::Model;
use what_if::Predictor;

/// How finely the path's segments divide the run, at most.
const MOST_SEGMENTS: i64 = 50_000;

/// Whatever matches, and all that it calls on its thread, runs `factor` times as fast.
#[derive(Clone, Debug)]
pub struct Speedup {
    pub pattern: Regex,
    pub factor: f64,
}

pub struct Question<'a> {
    /// If there are any, only these stretches are looked at.
    pub ranges: &'a [Span],
    /// Of those that match one name the last holds, and of nested names the innermost.
    pub speedups: &'a [Speedup],
    pub candidates: usize,
    /// Candidates of any other class are passed over.
    pub only_class: Option<Class>,
    /// Else all waiting is given as zero.
    pub wants_waits: bool,
    pub wants_segments: bool,
    pub wants_model: bool,
    /// About so many GPU operations, waits and links are worked on at once by each core.
    pub stride: usize,
    /// Is told of the spans that have been read since it last was.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

impl Default for Question<'_> {
    fn default() -> Self {
        Self {
            ranges: &[],
            speedups: &[],
            candidates: 0,
            only_class: None,
            wants_waits: false,
            wants_segments: false,
            wants_model: false,
            stride: USUAL_STRIDE,
            progress: &|_| {},
        }
    }
}

#[derive(Debug)]
pub struct CriticalPath {
    pub elapsed_ns: i64,
    /// By time on the path, which adds up to `elapsed_ns`.
    pub entries: Vec<Entry>,
    pub lanes: Vec<LaneTime>,
    pub ranks: Vec<RankTime>,
    pub waits: Vec<WaitCause>,
    /// The replay with only our probes' cost taken out, and with the speed-ups too.
    pub baseline_ns: i64,
    pub predicted_ns: i64,
    /// For each speed-up, the names that it matched.
    pub matches: Vec<Vec<String>>,
    pub candidates: Vec<Candidate>,
    pub model: Option<Model>,
    pub segments: Vec<PathSegment>,
    pub inferences: Vec<Inference>,
    /// Of GPU work that was launched in a range, what ran after that range's end.
    pub outlasting_ns: i64,
    pub repairs: Repairs,
    pub problems: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub class: Class,
    /// Host code that neither a span nor a sample names.
    is_unnamed: bool,
    pub on_path_ns: i64,
    /// On all lanes, without callees and without waiting.
    pub total_ns: i64,
    /// The least by which any stretch of it could be longer without delaying the end.
    pub slack_ns: Option<i64>,
    /// Its time on the path, less its mean time in a rank.
    pub imbalance_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneTime {
    pub lane: LaneId,
    pub on_path_ns: i64,
    pub waiting_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankTime {
    pub rank: u32,
    pub on_path_ns: i64,
    /// For messages and collectives.
    pub waiting_ns: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitCause {
    pub call: String,
    pub cause: String,
    pub class: Class,
    pub waiting_ns: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub name: String,
    /// The one in which it has the most time on the path.
    pub class: Class,
    pub on_path_ns: i64,
    /// If its own time were halved, and if it were gone.
    pub win_ns: i64,
    pub most_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inference {
    pub how: &'static str,
    pub links: u64,
    pub on_path: u64,
}

impl CriticalPath {
    pub fn find(trace: &Trace, question: &Question) -> Result<Self, Error> {
        let mut shelf = Shelf::new(trace, question.stride);
        let rest = Dependencies::find_onto(trace, question.stride, &mut shelf)?;
        Self::of_shelved(trace, shelf, rest, question)
    }

    pub fn through(
        trace: &Trace,
        mut found: Dependencies,
        question: &Question,
    ) -> Result<Self, Error> {
        let mut shelf = Shelf::new(trace, question.stride);
        found.move_onto(&mut shelf);
        Self::of_shelved(trace, shelf, found, question)
    }

    fn of_shelved(
        trace: &Trace,
        shelf: Shelf,
        Dependencies { lives, ends, problems, .. }: Dependencies,
        question: &Question,
    ) -> Result<Self, Error> {
        let (catalog, bounds) = (&trace.catalog, trace.bounds().unwrap_or_default());
        let stretches = stretches(question.ranges, ends, bounds);
        let slabs = Slabs::build(shelf, &lives, &stretches, bounds, question.stride);
        let labels = Labels::new(catalog, question.speedups);
        let mut followed =
            backwards::follow(&slabs, &labels, catalog.lanes.rows().len(), question.wants_waits);

        let Slabs { packed, frame, inferences, repairs, outlasting_ns } = slabs;
        let elapsed_ns: i64 = frame.windows.iter().map(|it| it.end_ns - it.start_ns).sum();
        let context = Context {
            trace,
            labels: &labels,
            grain_ns: question.wants_segments.then_some(elapsed_ns / MOST_SEGMENTS),
            progress: question.progress,
            scratch: Default::default(),
        };
        let threads = attribution::attribute(
            &context,
            &frame.windows,
            &std::mem::take(&mut followed.stints),
        )?;
        let Outcome { tables, replay, slices } =
            Outcome::new(&context, &frame, packed, &mut followed, threads);

        let predictor = Predictor::new(replay, tables.on_path(), &labels, question);
        let Predictor { baseline_ns, predicted_ns, .. } = predictor;
        let candidates = predictor.best(question.candidates);
        let model = question.wants_model.then(|| predictor.into_model(&candidates));
        let ranks = tables::ranks(catalog, &followed.lanes);
        let matches = |speedup| {
            labels.matching(speedup).into_iter().map(|label| labels.texts[label].clone()).collect()
        };
        Ok(Self {
            elapsed_ns,
            entries: tables.entries(&labels, ranks.len()),
            lanes: tables::lanes(&followed.lanes),
            ranks,
            waits: tables.wait_causes(&labels),
            baseline_ns,
            predicted_ns,
            matches: question.speedups.iter().map(matches).collect(),
            candidates,
            model,
            segments: timeline::segments(slices, &labels),
            inferences: tables.inferences(&inferences),
            outlasting_ns,
            repairs,
            problems,
        })
    }

    /// Those with any time on the path, the longest first.
    pub fn classes(&self) -> Vec<(Class, i64)> {
        let mut classes = BTreeMap::<_, i64>::new();
        for entry in self.entries.iter().filter(|entry| entry.on_path_ns > 0) {
            *classes.entry(entry.class).or_default() += entry.on_path_ns;
        }
        let mut classes: Vec<_> = classes.into_iter().collect();
        classes.sort_by_key(|&(_, time_ns)| -time_ns);
        classes
    }

    /// Time on the path whose cause the trace does not show.
    pub fn unexplained_ns(&self) -> i64 {
        self.on_path_ns(|entry| entry.class == Class::Unknown)
    }

    /// Time on the path that went to host code with no name.
    pub fn unnamed_ns(&self) -> i64 {
        self.on_path_ns(|entry| entry.is_unnamed && entry.class != Class::Unknown)
    }

    fn on_path_ns(&self, is_counted: impl Fn(&&Entry) -> bool) -> i64 {
        self.entries.iter().filter(is_counted).map(|entry| entry.on_path_ns).sum()
    }
}

/// The whole run, or the ranges with those that overlap joined.
fn stretches(
    ranges: &[Span],
    ends: Vec<(LaneId, i64)>,
    (start_ns, end_ns): (i64, i64),
) -> Vec<Stretch> {
    if ranges.is_empty() {
        return vec![Stretch { start_ns, end_ns, ends, outlasts_work: true }];
    }
    let stretch = |range: &Span| Stretch {
        start_ns: range.start_ns,
        end_ns: range.end_ns,
        ends: vec![(range.lane, range.end_ns)],
        outlasts_work: false,
    };
    let mut stretches: Vec<_> = ranges.iter().map(stretch).collect();
    stretches.sort_by_key(|stretch| stretch.start_ns);
    stretches.dedup_by(|later, earlier| {
        let overlaps = later.start_ns < earlier.end_ns;
        if overlaps {
            earlier.end_ns = earlier.end_ns.max(later.end_ns);
            earlier.ends.append(&mut later.ends);
        }
        overlaps
    });
    stretches
}
