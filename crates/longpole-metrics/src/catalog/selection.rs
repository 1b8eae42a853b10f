//! What `--block` chooses.

use super::{Catalog, Contents, Metric, Panel, Table};
use crate::report::VERDICTS;

/// Every profile of an AMD GPU collects these, so they say nothing about a metric's block.
pub(crate) const ALWAYS_COLLECTED: [&str; 2] = ["SQ_WAVES", "GRBM_GUI_ACTIVE"];

/// Ids, stable names and hardware blocks, mixed freely. With none, everything is chosen.
#[derive(Clone, Debug, Default)]
pub struct Selection(pub Vec<String>);

impl Selection {
    pub(crate) fn has(&self, id_or_name: &str) -> bool {
        self.0.iter().any(|word| word == id_or_name)
    }

    pub fn has_table(&self, panel: &Panel, table: &Table) -> bool {
        self.0.is_empty()
            || [&panel.id.to_string(), &panel.name, &table.id, &table.name]
                .iter()
                .any(|word| self.has(word))
    }

    pub fn has_roofline(&self, catalog: &Catalog) -> bool {
        catalog.tables_with_panels().any(|(panel, table)| {
            table.contents == Contents::Roofline && self.has_table(panel, table)
        })
    }

    /// Its id is left out, since that of a table of channels stands for one channel.
    pub(crate) fn has_by_name(&self, metric: &Metric) -> bool {
        let is_block = |word: &&String| word.starts_with(|c: char| c.is_ascii_uppercase());
        let needs = |block: &String| {
            metric.counters().iter().any(|counter| {
                let is_lds = block == "LDS"
                    && counter.key.starts_with("SQ_")
                    && counter.key.contains("_LDS");
                !ALWAYS_COLLECTED.contains(&&*counter.key)
                    && (counter.block() == Some(block) || is_lds)
            })
        };
        self.has(&metric.name)
            || metric.terms.iter().any(|term| self.has(&term.name))
            || self.0.iter().filter(is_block).any(needs)
    }

    /// In the catalog's order.
    pub fn metrics<'a>(&self, catalog: &'a Catalog) -> Vec<(&'a Table, &'a Metric)> {
        let of_table = |(panel, table): (&'a Panel, &'a Table)| {
            let is_whole =
                self.has_table(panel, table) || table.has_channels() && self.has_row_of(table);
            let chosen = table
                .metrics
                .iter()
                .filter(move |metric| is_whole || self.has(&metric.id) || self.has_by_name(metric));
            chosen.map(move |metric| (table, metric))
        };
        catalog.tables_with_panels().flat_map(of_table).collect()
    }

    /// The same choice for another architecture, where a row's id may be another metric's.
    pub fn by_names(&self, catalog: &Catalog) -> Self {
        let metrics = || {
            catalog.tables().filter(|table| !table.has_channels()).flat_map(|table| &table.metrics)
        };
        let name = |word: &String| {
            metrics().find(|metric| metric.id == *word).map_or(word, |metric| &metric.name).clone()
        };
        Self(self.0.iter().map(name).collect())
    }

    fn has_row_of(&self, table: &Table) -> bool {
        self.0.iter().any(|word| word.rsplit_once('.').is_some_and(|(start, _)| start == table.id))
    }

    /// The words that choose nothing.
    pub fn unknown(&self, catalog: &Catalog) -> Vec<&str> {
        let is_unknown = |word: &&String| {
            let alone = Self(vec![(*word).clone()]);
            *word != VERDICTS
                && !catalog.tables_with_panels().any(|(panel, table)| alone.has_table(panel, table))
                && alone.metrics(catalog).is_empty()
        };
        self.0.iter().filter(is_unknown).map(|word| &**word).collect()
    }
}
