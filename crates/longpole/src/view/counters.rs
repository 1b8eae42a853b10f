//! The page's questions about hardware counters.

use longpole_metrics::Catalog;
use longpole_metrics::report::Report;
use serde_json::{Value, json};

use crate::analyze::page;
use crate::commands::analyze::Arguments;

pub struct Counters<'a> {
    arguments: &'a Arguments,
    pub formulas: Value,
    whole: Value,
    /// Those that have verdicts, the longest first.
    pub top_kernels: Vec<String>,
}

impl<'a> Counters<'a> {
    pub fn new(arguments: &'a Arguments, catalog: &Catalog, report: Report) -> Self {
        let verdicts = report.runs.iter().take(1).flat_map(|run| &run.verdicts);
        let top_kernels = verdicts.map(|verdict| verdict.kernel.name.to_string()).collect();
        Self {
            arguments,
            formulas: page::formulas(catalog),
            whole: page::report(report, arguments.per()),
            top_kernels,
        }
    }

    /// With no name, of all. A kernel that has none is no fault of the page's.
    pub fn of_kernel(&self, name: &str) -> Value {
        match (!name.is_empty()).then(|| self.arguments.analyse(Some(name))) {
            None => self.whole.clone(),
            Some(Ok((_, report))) => page::report(report, self.arguments.per()),
            Some(Err(error)) => json!({"problem": format!("{error:#}")}),
        }
    }
}
