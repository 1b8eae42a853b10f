//! What `trace` prints and exports once the program has ended.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use longpole_analysis::clocks;
use longpole_trace::{Columns, Domain, Id, Spans, SyncStep, Trace};

use crate::export::Job;
use crate::print::{self, Screen};
use crate::report;

/// A summary of more spans than this would keep the user waiting for seconds.
const MOST_SPANS_TO_SUMMARISE: u64 = 200_000_000;
const MOST_SPANS_FOR_PATH: u64 = 50_000_000;
/// Sync steps and GPU operations, which take far longer than other spans.
const MOST_NODES_FOR_PATH: u64 = 5_000_000;

pub fn run(mut trace: Trace, recording: &Path, job: &Job) -> Result<()> {
    let summarises = !job.quiet && trace.span_count() <= MOST_SPANS_TO_SUMMARISE;
    let finds_path = summarises && has_small_graph(&trace)?;
    if finds_path || !job.is_empty() {
        clocks::align(&mut trace)?;
    } else {
        clocks::align_roughly(&mut trace);
    }
    job.flags.name_kernels(&mut trace)?;
    let screen = Screen::of_stderr();
    if summarises {
        let summary = print::summarise(&trace)?;
        let _ = io::stderr().write_all(report::short_summary(&trace, &summary, screen).as_bytes());
    } else {
        print::warn_of(&trace);
    }
    if !job.quiet {
        let path = longpole_trace::text::command_line([recording.as_os_str().as_encoded_bytes()]);
        print::note(&format!(
            "for all of the recording: longpole report {path}, or longpole path {path}"
        ));
        if finds_path {
            let _ = io::stderr().write_all(crate::path::top_wins(&trace, screen)?.as_bytes());
        } else {
            print::note(&format!(
                "the recording is large, so its critical path is left out. For what to speed up, run longpole path {path}"
            ));
        }
    }
    job.run(trace)
}

/// As rocprofv3 ends: with no summary of ours.
pub fn export_only(mut trace: Trace, job: &Job, left_out: &[Domain]) -> Result<()> {
    clocks::align(&mut trace)?;
    job.flags.name_kernels(&mut trace)?;
    print::warn_of(&trace);
    if !left_out.is_empty() {
        let names = trace.catalog.names.rows().iter();
        let is_kept: Vec<_> = names.map(|name| !left_out.contains(&name.domain)).collect();
        trace.edit_spans(|_| true, |_, span, _| is_kept[span.name.index()])?;
    }
    job.run(trace)
}

fn has_small_graph(trace: &Trace) -> Result<bool> {
    if trace.span_count() > MOST_SPANS_FOR_PATH {
        return Ok(false);
    }
    let (mut nodes, lanes) = (trace.stored_row_count::<SyncStep>()?, &trace.catalog.lanes);
    // Footers do not tell a GPU's spans from others, so those are counted if it could matter.
    if nodes.saturating_add(trace.span_count()) > MOST_NODES_FOR_PATH
        && lanes.rows().iter().any(|lane| lane.kind.on_gpu())
    {
        let mut spans = Spans::default();
        for batch in trace.batches() {
            if nodes > MOST_NODES_FOR_PATH {
                break;
            }
            batch.load(Columns::Common, &mut spans)?;
            nodes +=
                spans.spans().iter().filter(|span| lanes[span.lane].kind.on_gpu()).count() as u64;
        }
    }
    Ok(nodes <= MOST_NODES_FOR_PATH)
}
