//! `report --tree`, folded stacks and flame graphs.

mod flame_graph;
mod listing;
mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use longpole_analysis::call_tree::{CallTree, Frame, Row, Shape, View};
use longpole_trace::{Domain, LaneKind, Trace};

use crate::print::{self, Format};

/// In percent. JSON and CSV have every row.
const LEAST_SHARE_IN_TEXT: f64 = 0.5;

#[derive(Args)]
#[command(next_help_heading = "Call trees")]
#[command(group(clap::ArgGroup::new("any_tree").multiple(true).conflicts_with_all(["table", "domain", "sort", "top", "skipped_functions", "muted_functions"])))]
#[command(group(clap::ArgGroup::new("any_stacks").multiple(true)))]
pub struct TreeFlags {
    /// Show who called whom, instead of the statistics
    #[arg(long, value_name = "SHAPE", group = "any_tree")]
    tree: Option<TreeShape>,
    /// Write the stacks in the folded form that flame graph tools read
    #[arg(long, value_name = "FILE", groups = ["any_tree", "any_stacks"])]
    folded: Option<PathBuf>,
    /// Draw the stacks as a flame graph in SVG
    #[arg(long, value_name = "FILE", groups = ["any_tree", "any_stacks"])]
    flame_graph: Option<PathBuf>,
    /// [default: samples, unless there are none or functions were traced]
    #[arg(long, value_name = "SOURCE", requires = "any_tree")]
    from: Option<Source>,
    /// A tree for each thread, instead of one for all
    #[arg(long, requires = "any_tree")]
    per_thread: bool,
    /// Leave out rows with less of the time [default: 0.5 in text, and else 0]
    #[arg(long, value_name = "PERCENT", requires = "tree", value_parser = share)]
    min_share: Option<f64>,
    /// Find each function's source file and line, in the binaries as they are now
    #[arg(long, requires = "tree")]
    lines: bool,
    /// Weigh the folded stacks and the flame graph by the GPU time that they launched
    #[arg(long, requires = "any_stacks")]
    gpu_time: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum TreeShape {
    TopDown,
    BottomUp,
    Flat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Traced functions, markers, operators and API calls, with the GPU work that they launched
    Spans,
    /// Sampled call stacks, on and off the CPU
    Samples,
}

impl Source {
    pub fn usual(trace: &Trace) -> Result<Self> {
        let is_call = |domain| matches!(domain, Domain::Python | Domain::Operator);
        let has_calls = trace.catalog.names.rows().iter().any(|name| is_call(name.domain))
            || trace.rows::<longpole_trace::Module>()?.iter().any(|it| it.patched > 0);
        Ok(if has_calls || trace.catalog.stacks.rows().is_empty() {
            Self::Spans
        } else {
            Self::Samples
        })
    }

    pub fn tree(self, trace: &Trace) -> Result<CallTree> {
        Ok(match self {
            Self::Spans => CallTree::of_spans(trace)?,
            Self::Samples => CallTree::of_samples(trace)?,
        })
    }

    /// As `report --tree --format json --min-share` prints it.
    pub fn json(
        self,
        trace: &Trace,
        tree: &CallTree,
        shape: Shape,
        least_percent: f64,
    ) -> Result<serde_json::Value> {
        let rows = tree.rows(
            &trace.catalog,
            View { shape, per_lane: false, least_share: least_percent / 100.0 },
        );
        let (sources, total) = (Default::default(), tree.total());
        Ok(serde_json::to_value(
            listing::Listing { trace, rows, sources, total, source: self, shape, least_percent }
                .json(),
        )?)
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    crate::flags::percentage(text)
        .ok()
        .filter(|&number| number <= 100.0)
        .ok_or("give a number from 0 to 100")
}

impl TreeFlags {
    pub fn is_asked(&self) -> bool {
        self.tree.is_some() || self.folded.is_some() || self.flame_graph.is_some()
    }

    pub fn run(&self, inputs: &[PathBuf], trace: &Trace, format: Format) -> Result<()> {
        for file in self.folded.iter().chain(&self.flame_graph) {
            crate::inputs::refuse_as_output(inputs, file)?;
        }
        ensure!(
            self.folded.is_none() || self.folded != self.flame_graph,
            "--folded and --flame-graph take two files"
        );
        print::warn_of(trace);
        let source = self
            .from
            .or(self.gpu_time.then_some(Source::Spans))
            .map_or_else(|| Source::usual(trace), Ok)?;
        let tree = print::with_spinner("building the call tree", || source.tree(trace))?;
        ensure!(
            !tree.is_empty(),
            match source {
                Source::Spans => "there are no calls. Record with --function-trace or --sample HZ",
                Source::Samples =>
                    "there are no samples. Record with --sample HZ, or use --from spans",
            }
        );
        ensure!(
            !self.gpu_time || tree.total().gpu_ns > 0,
            "--gpu-time finds no GPU work. It takes the spans of a trace that has some"
        );
        let has_files = self.folded.is_some() || self.flame_graph.is_some();
        ensure!(
            !has_files || self.gpu_time || tree.total().inclusive_ns > 0,
            "no thread has any time. For the GPU's work, add --gpu-time"
        );
        let rows = |shape, least_share| {
            tree.rows(&trace.catalog, View { shape, per_lane: self.per_thread, least_share })
        };
        if has_files {
            let rows = rows(Shape::TopDown, 0.0);
            if let Some(path) = &self.folded {
                write(path, &self.folded_stacks(trace, &rows))?;
            }
            if let Some(path) = &self.flame_graph {
                write(path, &flame_graph::draw(trace, &rows, self.gpu_time))?;
            }
        }
        let shape = match self.tree {
            None => return Ok(()),
            Some(TreeShape::TopDown) => Shape::TopDown,
            Some(TreeShape::BottomUp) => Shape::BottomUp,
            Some(TreeShape::Flat) => Shape::Flat,
        };
        let default = if matches!(format, Format::Text) { LEAST_SHARE_IN_TEXT } else { 0.0 };
        let least_percent = self.min_share.unwrap_or(default);
        let rows = rows(shape, least_percent / 100.0);
        let sources = if self.lines { sources::find(trace, &rows)? } else { Default::default() };
        let total = tree.total();
        listing::Listing { trace, rows, sources, total, source, shape, least_percent }.print(format)
    }

    /// A line for each stack that has time of its own, with that in nanoseconds.
    fn folded_stacks(&self, trace: &Trace, rows: &[Row]) -> String {
        let (mut stack, mut text) = (Vec::new(), String::new());
        for row in rows {
            stack.truncate(row.depth);
            stack.push(print::printable(&title(trace, row.frame)).replace(';', ":"));
            let ns = if self.gpu_time { row.costs.gpu_self_ns } else { row.costs.self_ns };
            text.extend((ns > 0).then(|| format!("{} {ns}\n", stack.join(";"))));
        }
        text
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    print::to_file(path, text)?;
    print::note_written(path);
    Ok(())
}

fn title(trace: &Trace, frame: Frame) -> String {
    let catalog = &trace.catalog;
    match frame {
        Frame::Name(name) => catalog.names[name].name.clone(),
        Frame::Unknown => "[no stack]".into(),
        Frame::Lane(lane) => {
            let lane = &catalog.lanes[lane];
            let process = &catalog.processes[lane.process];
            let owner =
                process.rank.map_or(format!("pid {}", process.pid), |rank| format!("rank {rank}"));
            let kind = if lane.kind == LaneKind::Thread { "thread" } else { "GPU stream" };
            let name = lane.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
            format!("{owner}, {kind} {}{name}", lane.number)
        }
    }
}
