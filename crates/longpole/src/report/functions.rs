//! The lists of functions that were not traced, or not to the end.

use anyhow::Result;
use longpole_trace::{Module, SkippedFunction, Trace};
use serde::Serialize;

use super::patched;
use crate::print::{self, Format, Screen, Table, count, counted};

fn coverage(module: &Module) -> String {
    format!(
        "{}: {} of {} patched",
        print::printable(&module.path),
        count(module.patched.into()),
        counted(module.functions.into(), "function")
    )
}

pub fn list_skipped(trace: &Trace, format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct Listing {
        modules: Vec<Module>,
        skipped_functions: Vec<SkippedFunction>,
    }
    let listing =
        Listing { modules: patched::modules(trace)?, skipped_functions: patched::skipped(trace)? };
    let cells = |function: &SkippedFunction| {
        [function.name.clone(), format!("{:#x}", function.address), function.reason.clone()]
    };
    match format {
        Format::Json => print::json(&listing),
        Format::Csv => {
            let rows = listing.skipped_functions.iter().map(|function| {
                (
                    print::inert(&function.module),
                    cells(function).map(|cell| print::inert(&cell).into_owned()),
                )
            });
            print::csv(&["module", "name", "address", "reason"], rows)
        }
        Format::Text if listing.modules.is_empty() => {
            print::to_stdout("No functions were traced. Record with --function-trace.\n".into())
        }
        Format::Text => {
            let of_module = |module: &Module| {
                let mut skipped: Vec<_> = listing
                    .skipped_functions
                    .iter()
                    .filter(|function| function.module == module.path)
                    .collect();
                skipped.sort_by_key(|function| {
                    (function.reason.starts_with("not a function"), &function.reason)
                });
                let mut text = coverage(module) + "\n";
                for same_reason in skipped.chunk_by(|a, b| a.reason == b.reason) {
                    let mut table = Table::new(&["address"], &same_reason[0].reason);
                    same_reason.iter().for_each(|function| {
                        table.add([format!("{:#x}", function.address)], &function.name)
                    });
                    text += &format!("\n{}", table.render(Screen::of_stdout()));
                }
                text
            };
            print::to_stdout(listing.modules.iter().map(of_module).collect::<Vec<_>>().join("\n"))
        }
    }
}

pub fn list_muted(trace: &Trace, format: Format) -> Result<()> {
    let muted = patched::muted(trace)?;
    match format {
        Format::Json => print::json(&serde_json::json!({"muted_functions": muted})),
        Format::Csv => {
            let rows = muted
                .iter()
                .map(|it| (print::inert(&it.module), print::inert(&it.name), it.time_ns));
            print::csv(&["module", "name", "time_ns"], rows)
        }
        Format::Text if muted.is_empty() => print::to_stdout("No function was muted.\n".into()),
        Format::Text => {
            let (mut table, start_ns) =
                (Table::of_symbols(&["muted after"], "name"), trace.bounds().unwrap_or_default().0);
            muted.iter().for_each(|it| {
                table.add([print::duration(it.time_ns.saturating_sub(start_ns) as f64)], &it.name)
            });
            print::to_stdout(table.render(Screen::of_stdout()))
        }
    }
}
