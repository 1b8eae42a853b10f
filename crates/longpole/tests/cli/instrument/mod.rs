//! `longpole instrument`, and the link named `hosttrace`.

pub mod attach;
pub mod copies;
pub mod flags;

use std::collections::BTreeMap;

use crate::support::Work;

const INSTRUMENT: &str = "$LONGPOLE instrument --force --recording run.longpole";

fn function_counts(work: &Work, recording: &str) -> BTreeMap<String, u64> {
    let report = work.report(recording);
    assert_eq!(report.lost(), 0, "{}", report.warnings());
    report.counts("FUNCTION").into_iter().map(|(name, calls)| (name.into(), calls)).collect()
}
