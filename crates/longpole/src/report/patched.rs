//! What was patched, skipped and muted. Each rank's recorder has its own rows, and here they count once.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use longpole_trace::store::Row;
use longpole_trace::{Error, Module, MutedFunction, SkippedFunction, Trace};

fn distinct<T: Row + Clone, K: Hash + Eq>(
    trace: &Trace,
    key: impl Fn(T) -> K,
) -> Result<Vec<T>, Error> {
    let (mut seen, mut rows) = (HashSet::new(), Vec::new());
    trace.visit_rows(|row: T| {
        rows.extend(seen.insert(key(row.clone())).then_some(row));
        Ok::<(), Error>(())
    })?;
    Ok(rows)
}

pub fn modules(trace: &Trace) -> Result<Vec<Module>, Error> {
    distinct(trace, |it: Module| (it.path, it.build_id, it.functions, it.patched))
}

pub fn skipped(trace: &Trace) -> Result<Vec<SkippedFunction>, Error> {
    distinct(trace, |it: SkippedFunction| (it.module, it.name, it.address, it.reason))
}

/// Each with the first time at which any recorder muted it.
pub fn muted(trace: &Trace) -> Result<Vec<MutedFunction>, Error> {
    let (mut places, mut muted) = (HashMap::new(), Vec::<MutedFunction>::new());
    for of_part in trace.fold_rows(Vec::push, |rows: Vec<MutedFunction>| rows)? {
        // Static functions of one file may have one name.
        let mut namesakes = HashMap::<_, usize>::new();
        for function in of_part {
            let name = (function.module.clone(), function.name.clone());
            let nth = *namesakes.entry(name.clone()).and_modify(|nth| *nth += 1).or_default();
            let place = *places.entry((name, nth)).or_insert(muted.len());
            match muted.get_mut(place) {
                Some(known) => known.time_ns = known.time_ns.min(function.time_ns),
                None => muted.push(function),
            }
        }
    }
    Ok(muted)
}
