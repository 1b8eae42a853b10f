//! The report's part on sampled call stacks.

use std::cmp::Reverse;

use longpole_analysis::{SampledFunction, SampledProfile};
use serde_json::{Value, json};

use super::sections::{Sections, time};
use crate::print::{Table, counted};

pub const COLUMNS: &str = "name file samples self_ns inclusive_ns self_off_cpu_ns off_cpu_ns";

fn name<'a>(function: &SampledFunction<'a>) -> &'a str {
    function.name.map_or("[no stack]", |name| &name.name)
}

pub fn rows(profile: &SampledProfile) -> Vec<Value> {
    let row = |function: &SampledFunction| {
        json!({
            "name": name(function), "file": function.name.and_then(|name| name.scope.as_ref()),
            "samples": function.own.samples, "self_ns": function.own.cpu_ns,
            "inclusive_ns": function.inclusive.cpu_ns, "self_off_cpu_ns": function.own.off_cpu_ns(),
            "off_cpu_ns": function.inclusive.off_cpu_ns(),
        })
    };
    profile.functions.iter().map(row).collect()
}

/// Null if nothing was sampled.
pub fn json(profile: &SampledProfile) -> Value {
    let all = profile.all;
    if profile.functions.is_empty() {
        return Value::Null;
    }
    json!({
        "samples": all.samples, "cpu_ns": all.cpu_ns, "blocked_ns": all.blocked_ns,
        "preempted_ns": all.preempted_ns, "rows": rows(profile),
    })
}

impl Sections<'_> {
    /// `with_callers` adds the functions that have only inclusive time.
    pub fn sampled_on_cpu(&self, with_callers: bool) -> String {
        let SampledProfile { all, functions } = &self.summary.sampled;
        let heading = format!(
            "Sampled functions: {} on the CPU, in {}",
            time(all.cpu_ns),
            counted(all.samples, "sample")
        );
        let is_shown = |row: &&SampledFunction| {
            all.samples > 0 && if with_callers { row.inclusive } else { row.own }.cpu_ns > 0
        };
        let rows: Vec<_> = functions.iter().filter(is_shown).collect();
        let table = Table::of_symbols(&["self", "share", "inclusive", "off the CPU"], "name");
        self.table(&heading, table, &rows, |table, row| {
            let share = format!("{:.1}%", row.own.cpu_ns as f64 * 100.0 / all.cpu_ns as f64);
            let (inclusive, off_cpu) = (row.inclusive.cpu_ns, row.inclusive.off_cpu_ns());
            table.add([time(row.own.cpu_ns), share, time(inclusive), time(off_cpu)], name(row));
        })
    }

    pub fn sampled_off_cpu(&self) -> String {
        let SampledProfile { all, functions } = &self.summary.sampled;
        let heading = format!(
            "Sampled functions: {} blocked and {} preempted, over all threads",
            time(all.blocked_ns),
            time(all.preempted_ns)
        );
        let is_stalled = |row: &&SampledFunction| row.inclusive.blocked_ns > 0;
        let mut rows: Vec<_> = functions.iter().filter(is_stalled).collect();
        rows.sort_by_key(|row| Reverse((row.own.blocked_ns, row.inclusive.blocked_ns)));
        let table = Table::of_symbols(&["blocked", "inclusive"], "name");
        self.table(&heading, table, &rows, |table, row| {
            table.add([row.own.blocked_ns, row.inclusive.blocked_ns].map(time), name(row));
        })
    }
}
