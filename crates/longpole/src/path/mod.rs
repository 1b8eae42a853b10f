//! What `path` prints, and the end of the summary after `trace`.

mod json;
mod text;

use anyhow::Result;
use longpole_analysis::path::{CriticalPath, Question, Speedup};
use longpole_trace::{Domain, Name, Trace};

pub use json::CsvTable;
pub use text::{in_words, top_wins};

use crate::print::{self, count, duration};

pub const CANDIDATES: usize = 10;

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
        if self.path.outlasting_ns > self.path.elapsed_ns / 20 {
            warnings.push(format!(
                "{} of the GPU work launched in the range ran after its end, and is not on its path. Leave --range out to see what that work holds back",
                duration(self.path.outlasting_ns as f64)
            ));
        }
        if lacks_kernels(self.trace) {
            warnings.push("the trace has launches but no kernels, so the path cannot follow the GPU. Trace kernels too".into());
        }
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

fn lacks_kernels(trace: &Trace) -> bool {
    let names = || trace.catalog.names.rows().iter();
    let is_launch = |name: &Name| {
        matches!(name.domain, Domain::HipApi | Domain::CudaApi) && name.name.contains("Launch")
    };
    names().any(is_launch) && !names().any(|name| name.domain == Domain::Kernel)
}
