//! The counters that some metrics need, under the names by which they are collected.

use std::collections::{BTreeMap, BTreeSet};

use crate::Catalog;
use crate::catalog::{ALWAYS_COLLECTED, Selection, architectures};
use crate::formula::Counter;
use crate::report::{VERDICTS, roofline, verdict};
use crate::workload::{ACCUMULATOR, accumulator_of, column_key, is_level_counter};

/// The instruction cache's latency would take this level counter, which no release of ROCm defines.
const UNDEFINED: &str = "SQC_ICACHE_INFLIGHT_LEVEL";

#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// By their keys.
    pub(super) counters: BTreeMap<String, Need>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Need {
    pub name: String,
    /// Then its sum follows from its channels.
    pub by_channel: bool,
    /// The level counters in whose passes it must be.
    pub beside: BTreeSet<String>,
}

impl Needs {
    /// With nothing selected, those of every metric, the verdicts and the roofline.
    pub fn of(catalog: &Catalog, selection: &Selection) -> Self {
        let has_roofline = selection.has_roofline(catalog);
        let has_verdicts = selection.0.is_empty() || selection.has(VERDICTS);
        let metrics = selection.metrics(catalog);
        let formulas = (metrics.iter().flat_map(|(_, metric)| metric.formulas()))
            .chain(roofline::formulas(catalog).filter(|_| has_roofline))
            .chain(verdict::formulas(catalog).filter(|_| has_verdicts));
        let mut needs = Self::default();
        let counters = formulas.flat_map(|formula| formula.counters());
        let exists = |counter: &&Counter| {
            let names = [Some(&counter.name), counter.level.as_ref()];
            counter.block().is_some()
                && !names.iter().flatten().any(|name| name.starts_with(UNDEFINED))
        };
        counters.filter(exists).for_each(|counter| needs.add(counter));
        let always: &[&str] = match architectures::is_nvidia(&catalog.architecture) {
            // A pass must have a counter, and this one is always collected for the duration.
            true => &["gpu__time_duration.sum"],
            false => &ALWAYS_COLLECTED,
        };
        always.iter().for_each(|name| _ = needs.entry(name));
        needs
    }

    fn entry(&mut self, name: &str) -> &mut Need {
        let new = || Need { name: name.into(), ..Need::default() };
        self.counters.entry(column_key(name)).or_insert_with(new)
    }

    fn add(&mut self, counter: &Counter) {
        // An accumulator comes with its level counter.
        let name = match &*counter.name {
            ACCUMULATOR => return,
            name => name.strip_suffix("_ACCUM").unwrap_or(name),
        };
        let need = self.entry(name);
        if counter.channel.is_some() {
            (need.by_channel, need.name) = (true, name.trim_end_matches("_sum").into());
        }
        if let Some(level) = counter.level.as_ref().filter(|level| **level != column_key(name)) {
            need.beside.insert(level.clone());
            self.entry(level);
        }
    }

    /// Spells each as the GPU does. Takes out those that it lacks, and returns their names.
    pub fn keep_offered(&mut self, offered: &[String]) -> Vec<String> {
        let mut spellings = BTreeMap::<_, Vec<_>>::new();
        offered.iter().for_each(|name| spellings.entry(column_key(name)).or_default().push(name));
        let lacking = self.counters.extract_if(.., |key, need| {
            // The collector adds up a counter's instances, but cannot take a sum apart.
            let mut names = spellings.get(key).cloned().unwrap_or_default();
            names.retain(|name| !(need.by_channel && name.ends_with("_sum")));
            let same = names.iter().find(|name| ***name == need.name);
            same.or(names.first()).map(|name| need.name.clone_from(name)).is_none()
        });
        lacking.map(|(_, need)| need.name).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.counters.values().map(|need| need.name.clone()).collect()
    }

    pub fn is_by_channel(&self, name: &str) -> bool {
        self.counters.get(&column_key(name)).is_some_and(|need| need.by_channel)
    }

    /// Each level counter, with the name of its accumulator.
    pub fn levels(&self) -> impl Iterator<Item = (&str, String)> {
        let levels = self.counters.keys().filter(|key| is_level_counter(key));
        levels.map(|level| (&**level, accumulator_of(level)))
    }
}
