//! The source lines at which functions begin.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use longpole_analysis::call_tree::{Frame, Row};
use longpole_trace::{Domain, Module, NameId, Trace, text};
use longpole_unwind::FunctionLines;

use crate::print;

pub fn find(trace: &Trace, rows: &[Row]) -> Result<HashMap<NameId, String>> {
    let traced = trace.rows::<Module>()?.into_iter();
    let build_ids: HashMap<_, _> = traced.filter_map(|it| Some((it.path, it.build_id?))).collect();
    let (mut files, mut sources) = (BTreeMap::new(), HashMap::new());
    for row in rows {
        let Frame::Name(id) = row.frame else { continue };
        let name = &trace.catalog.names[id];
        let Some(path) = name.scope.as_ref().filter(|_| name.domain == Domain::Function) else {
            continue;
        };
        let lines = files.entry(path).or_insert_with(|| open(path, build_ids.get(path)));
        let symbol = name.raw.as_deref().unwrap_or(name.name.as_bytes());
        sources.extend(lines.as_ref().and_then(|lines| Some((id, lines.find(symbol)?))));
    }
    if sources.is_empty() {
        print::warn(
            "no function has a source line. Build with -g, and keep the binaries where they ran",
        );
    }
    Ok(sources)
}

fn open(path: &str, build_id: Option<&String>) -> Option<FunctionLines> {
    let lines = FunctionLines::open(Path::new(path))?;
    let now = lines.build_id.as_deref().map(text::hex);
    if build_id.is_some_and(|recorded| now.as_ref() != Some(recorded)) {
        print::warn(&format!(
            "{path} has changed since it was traced, so its functions get no lines"
        ));
        return None;
    }
    Some(lines)
}
