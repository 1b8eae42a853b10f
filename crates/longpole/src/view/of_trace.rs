//! The page's questions about a trace. Its figures are those of the commands' JSON.

use anyhow::Result;
use longpole_analysis::call_tree::{CallTree, Shape};
use longpole_analysis::path::{Class, CriticalPath, Question};
use longpole_trace::{LaneId, PathSegment, Trace};
use longpole_view::server::{Parameters, Refusal};
use longpole_view::{Gauges, Index, Place, Screen, Timeline};
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde_json::{Value, json};

use super::cache::Kept;
use super::{Lazy, failed, refused};
use crate::call_tree::Source;
use crate::inputs::Inputs;
use crate::path::{Answer, CANDIDATES};
use crate::report::{Holdings, Report};

/// In percent, of the rows of a call tree.
const LEAST_SHARE: f64 = 0.1;
/// More would hide what they point at.
const MOST_ARROWS: usize = 150;
const MOST_COLUMNS: u32 = 8192;

pub struct OfTrace<'a> {
    inputs: &'a Inputs,
    pub trace: &'a Trace,
    kept: Kept,
    /// The timeline's own, so that it answers while the path is being found.
    threads: ThreadPool,
    timeline: Lazy<Timeline<'a>>,
    gauges: Lazy<Gauges>,
    report: Lazy<Value>,
    found: Lazy<CriticalPath>,
    /// Its JSON, and its segments.
    path: Lazy<(Value, Vec<PathSegment>)>,
    /// By source.
    trees: [Lazy<CallTree>; 2],
}

fn screen(parameters: &Parameters) -> Result<Screen, Refusal> {
    let columns = parameters.number::<u32>("columns")?.min(MOST_COLUMNS);
    Ok(Screen { from: parameters.number("from")?, to: parameters.number("to")?, columns })
}

fn place(parameters: &Parameters) -> Result<Place, Refusal> {
    let (start, end) = (parameters.number("start")?, parameters.number("end")?);
    Ok(Place { start, end, track: parameters.number("track")?, depth: parameters.number("depth")? })
}

impl<'a> OfTrace<'a> {
    pub fn new(inputs: &'a Inputs) -> Result<Self> {
        let threads =
            ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(16)).build()?;
        let (timeline, gauges, report, found, path, trees) = Default::default();
        Ok(Self {
            inputs,
            trace: &inputs.trace,
            kept: Kept::of(inputs),
            threads,
            timeline,
            gauges,
            report,
            found,
            path,
            trees,
        })
    }

    pub fn info(&self) -> Result<Value> {
        let catalog = &self.trace.catalog;
        Ok(json!({
            "elapsed_ns": self.trace.elapsed_ns(),
            "spans": self.trace.span_count(),
            "processes": catalog.processes.rows().len(),
            "threads": catalog.thread_counts().iter().sum::<usize>(),
            "tree_source": Source::usual(self.trace)?,
            "has_samples": !catalog.stacks.rows().is_empty(),
        }))
    }

    pub fn prepare(&self) {
        let _ = self.timeline();
    }

    pub fn timeline(&self) -> Result<&Timeline<'a>, Refusal> {
        self.timeline.get(|| {
            let known = self
                .kept
                .read("index")
                .and_then(|bytes| postcard::from_bytes::<Index>(&bytes).ok());
            let index = match known.filter(|index| index.fits(self.trace)) {
                Some(index) => index,
                None => self.threads.install(|| Index::of(self.trace)).inspect(|index| {
                    self.kept.write("index", || postcard::to_stdvec(index).ok());
                })?,
            };
            Ok(Timeline::new(self.trace, index))
        })
    }

    pub fn gauges(&self) -> Result<&Gauges, Refusal> {
        self.gauges.get(|| Ok(Gauges::of(self.trace)?))
    }

    fn report(&self) -> Result<Value> {
        let (trace, summary) = (self.trace, longpole_analysis::summarise(self.trace, |_| {})?);
        // The page shows no single allocations.
        let mut summary = longpole_analysis::Summary { pc_profiles: Vec::new(), ..summary };
        let uses = summary
            .memory
            .by_agent
            .iter_mut()
            .map(|it| &mut it.1)
            .chain(summary.memory.by_host.values_mut());
        uses.for_each(|it| (it.live_at_peak, it.never_freed) = Default::default());
        let holdings = Holdings::find(trace, &summary.memory)?;
        Report { trace, summary: &summary, holdings: &holdings }.json(&self.inputs.sources)
    }

    pub fn found(&self) -> Result<&CriticalPath, Refusal> {
        let (candidates, all) = (CANDIDATES, Question::default());
        let question = Question {
            candidates,
            wants_waits: true,
            wants_segments: true,
            wants_model: true,
            ..all
        };
        self.found.get(|| Ok(CriticalPath::find(self.trace, &question)?))
    }

    pub fn path(&self) -> Result<&(Value, Vec<PathSegment>), Refusal> {
        self.path.get(|| {
            let mut both = self.kept.json("path", || {
                let path = self.found().map_err(refused)?;
                let segments = path
                    .segments
                    .iter()
                    .map(|it| json!([it.lane, it.start_ns, it.end_ns, it.name, it.class]));
                Ok(json!([
                    Answer { trace: self.trace, path, range: None, speedups: &[] }.json(),
                    Value::from_iter(segments)
                ]))
            })?;
            let segment = |(lane, start_ns, end_ns, name, class): (LaneId, _, _, _, String)| {
                let class = Class::ALL
                    .iter()
                    .map(|it| it.as_str())
                    .find(|it| *it == class)
                    .unwrap_or_default();
                PathSegment { lane, start_ns, end_ns, name, class }
            };
            let segments = serde_json::from_value::<Vec<_>>(both[1].take())?;
            Ok((both[0].take(), segments.into_iter().map(segment).collect()))
        })
    }

    fn tree(&self, parameters: &Parameters) -> Result<Value, Refusal> {
        let source = match parameters.text("from") {
            "spans" => Source::Spans,
            "samples" => Source::Samples,
            _ => return Err(Refusal::BadParameter("from")),
        };
        let shape = match parameters.text("shape") {
            "top-down" => Shape::TopDown,
            "bottom-up" => Shape::BottomUp,
            _ => return Err(Refusal::BadParameter("shape")),
        };
        let make = || {
            let tree =
                self.trees[source as usize].get(|| source.tree(self.trace)).map_err(refused)?;
            source.json(self.trace, tree, shape, LEAST_SHARE)
        };
        self.kept.json(&format!("tree-{}-{}", source as u8, shape as u8), make).map_err(failed)
    }

    pub fn answer(&self, question: &str, parameters: &Parameters) -> Result<Value, Refusal> {
        Ok(match question {
            "report" => self.report.get(|| self.kept.json("report", || self.report()))?.clone(),
            "path" => self.path()?.0.clone(),
            "tree" => self.tree(parameters)?,
            "prediction" => {
                let mut scales = parameters.numbers::<f64>("scales")?;
                scales.iter_mut().for_each(|scale| {
                    *scale = if scale.is_nan() { 1.0 } else { scale.clamp(0.0, 1e3) }
                });
                json!(self.found()?.model.as_ref().map(|model| model.predict(&scales)))
            }
            "layout" => self.timeline()?.layout(),
            "spans" => {
                let (timeline, screen, numbers) =
                    (self.timeline()?, screen(parameters)?, parameters.numbers("rows")?);
                let rows = Vec::from_iter(
                    numbers.as_chunks().0.iter().map(|&[track, first, end]| (track, first..end)),
                );
                self.threads.install(|| timeline.picture(screen, &rows)).map_err(failed)?
            }
            "span" => self.timeline()?.describe(place(parameters)?).map_err(failed)?,
            "find" => {
                let (text, backwards) = (parameters.text("text"), parameters.number("backwards")?);
                json!(self.timeline()?.find(text, place(parameters)?, backwards).map_err(failed)?)
            }
            "arrows" => {
                json!(self.timeline()?.arrows(screen(parameters)?, MOST_ARROWS).map_err(failed)?)
            }
            "segments" => longpole_view::segments(
                &self.path()?.1,
                self.trace.bounds().unwrap_or_default().0,
                screen(parameters)?,
            ),
            "gauges" => self.gauges()?.list(),
            "curves" => {
                self.gauges()?.curves(screen(parameters)?, parameters.numbers("ids")?.into_iter())
            }
            _ => return Err(Refusal::Unknown),
        })
    }
}
