//! What `path` prints, and the end of the summary after `trace`.

mod json;
mod text;

use anyhow::Result;
use longpole_analysis::path::{CriticalPath, Question, Speedup};
use longpole_trace::Trace;

pub use json::CsvTable;
pub use text::top_wins;

use crate::print::{self, count, duration};

pub fn find(trace: &Trace, question: Question) -> Result<CriticalPath> {
    Ok(print::with_progress(trace, "finding the critical path", |progress| {
        CriticalPath::find(trace, &Question { progress, ..question })
    })?)
}

pub struct Answer<'a> {
    pub trace: &'a Trace,
    pub path: &'a CriticalPath,
    pub range: Option<&'a str>,
    pub speedups: &'a [Speedup],
}

impl Answer<'_> {
    /// Everything that may make the path wrong.
    pub fn warnings(&self) -> Vec<String> {
        let (mut warnings, repairs) = (crate::report::problems(self.trace), self.path.repairs);
        warnings.extend(
            self.path.problems.iter().map(|(what, &number)| format!("{what}: {}", count(number))),
        );
        if repairs.moved > 0 {
            warnings.push(format!(
                "effects that came before their causes, and were moved to them by up to {}: {}",
                duration(repairs.furthest_ns as f64),
                count(repairs.moved)
            ));
        }
        if repairs.dropped > 0 {
            warnings.push(format!(
                "dependencies that were left out, since their effects came long before their causes or they ran in a circle: {}",
                count(repairs.dropped)
            ));
        }
        warnings
    }
}
