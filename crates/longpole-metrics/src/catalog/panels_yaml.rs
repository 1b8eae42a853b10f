//! Reads a user's panel in rocprof-compute's YAML form.

use std::path::Path;
use std::sync::Arc;

use super::compile::{cell, is_unit_column};
use super::scope::{Dialect, Scope};
use super::{CHANNEL_MARK, Contents, Metric, Panel, Source, Table};
use crate::formula::{Expr, Parsed, Term};
use crate::yaml::Node;
use crate::{Error, Place};

const SEE_THE_MANUAL: &str = "docs/catalog.md shows the form of a panel";
const BOX_COLUMNS: [&str; 5] = ["Min", "Q1", "Median", "Q3", "Max"];
const FORMULA_KEYS: [&str; 7] = ["value", "avg", "min", "max", "peak", "pop", "expr"];
const TEXT_KEYS: [&str; 5] = ["tips", "xfer", "coherency", "type", "transaction"];

struct Reader<'a, 'items> {
    file: Place,
    descriptions: Option<&'a Node>,
    scope: &'a mut Scope<'items>,
}

pub fn read(path: &Path, scope: &mut Scope) -> Result<Panel, Error> {
    let document = Node::read(path)?;
    let mut reader = Reader { file: Place::of(path), descriptions: None, scope };
    let panel = reader.require(&document, "Panel Config")?;
    reader.descriptions = panel.get("metrics_description");
    let sources = reader.require(panel, "data source")?.items().iter().flat_map(Node::entries);
    let tables =
        sources.map(|(kind, table)| reader.table(kind, table)).collect::<Result<_, _>>()?;
    let title = panel.text_of("title").unwrap_or_default();
    Ok(Panel {
        id: reader.id(panel)? / 100,
        name: stable_name(title),
        title: title.into(),
        tables,
        is_users: true,
    })
}

/// The title in lower case, with underscores between its words.
fn stable_name(title: &str) -> String {
    let words: Vec<_> =
        title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("_").to_lowercase()
}

impl Reader<'_, '_> {
    fn error(&self, node: &Node, cause: String) -> Error {
        self.file.at(node.line.max(1)).error(cause, SEE_THE_MANUAL)
    }

    fn require<'a>(&self, node: &'a Node, key: &str) -> Result<&'a Node, Error> {
        node.get(key).ok_or_else(|| self.error(node, format!("'{key}' is missing")))
    }

    fn id(&self, node: &Node) -> Result<u32, Error> {
        let id = self.require(node, "id")?;
        let number = id.text().and_then(|text| text.parse().ok());
        number.ok_or_else(|| {
            self.error(id, "an id must be a whole number, such as 1702 for table 17.2".into())
        })
    }

    fn table(&mut self, kind: &str, node: &Node) -> Result<Table, Error> {
        let (id, title) = (self.id(node)?, node.text_of("title").unwrap_or_default());
        let contents = match (kind, node.text_of("source")) {
            ("metric_table", _) => Contents::Metrics,
            ("raw_csv_table", Some("pmc_kernel_top.csv")) => Contents::Kernels,
            ("raw_csv_table", Some("pmc_dispatch_info.csv")) => Contents::Dispatches,
            ("raw_csv_table", Some("sysinfo.csv")) => Contents::Specs,
            ("raw_csv_table", Some(file)) => Contents::File(file.into()),
            ("pc_sampling_table", _) => Contents::PcSamples,
            ("None", _) => Contents::Roofline,
            _ => {
                return Err(self.error(
                    node,
                    format!("'{kind}' is no metric_table, nor a raw_csv_table with a source"),
                ));
            }
        };
        let id = format!("{}.{}", id / 100, id % 100);
        let mut table = Table {
            id,
            name: stable_name(title),
            title: title.into(),
            contents,
            ..Table::default()
        };
        if table.contents == Contents::Metrics {
            self.add_metrics(&mut table, node)?;
        }
        Ok(table)
    }

    fn add_metrics(&mut self, table: &mut Table, node: &Node) -> Result<(), Error> {
        let header = self.require(node, "header")?;
        table.name_header = header.text_of("metric").unwrap_or("Metric").into();
        let is_box = node.text_of("cli_style") == Some("simple_box");
        let shown = header.entries().iter().filter(|(key, _)| key != "metric" && key != "tips");
        let mut columns = Vec::new();
        for (key, title) in shown {
            match is_box && key == "expr" {
                true => columns.extend(BOX_COLUMNS.map(|title| (&**key, title))),
                false => columns.push((key, title.text().unwrap_or(key))),
            }
        }
        table.columns = columns.iter().map(|&(_, title)| title.into()).collect();

        let metrics = self.require(node, "metric")?;
        let range = metrics.get("placeholder_range").and_then(|range| range.entries().first());
        if let Some((_, count)) = range {
            table.channels = Some(self.formula(count, count.text().unwrap_or("None"), None)?.expr);
        }
        let placeholder = range.map(|(placeholder, _)| &**placeholder);
        for (title, fields) in
            metrics.entries().iter().filter(|(title, _)| title != "placeholder_range")
        {
            let description =
                self.descriptions.and_then(|all| all.text_of(title)).or(fields.text_of("tips"));
            let mut metric = Metric {
                id: format!("{}.{}", table.id, table.metrics.len()),
                name: stable_name(title),
                title: placeholder
                    .map_or(title.clone(), |placeholder| title.replace(placeholder, CHANNEL_MARK)),
                unit: String::new(),
                description: description.unwrap_or_default().into(),
                terms: Vec::new(),
                cells: Vec::new(),
            };
            if let Some((key, field)) =
                fields.entries().iter().find(|(key, _)| !has_place(key, &columns))
            {
                return Err(self.error(field, format!("the table's header has no '{key}'")));
            }
            for &column in &columns {
                let cell = self.cell(&mut metric, fields, column, is_box, placeholder)?;
                metric.cells.push(cell);
            }
            table.metrics.push(metric);
        }
        Ok(())
    }

    fn cell(
        &mut self,
        metric: &mut Metric,
        fields: &Node,
        (key, title): (&str, &str),
        is_box: bool,
        placeholder: Option<&str>,
    ) -> Result<Source, Error> {
        let is_unit = is_unit_column(title);
        let field = fields
            .get(key)
            .or_else(|| fields.get("unit").or(fields.get("units")).filter(|_| is_unit));
        let Some((field, text)) = field.and_then(|field| Some((field, field.text()?))) else {
            return Ok(Source::Formula(Expr::NONE));
        };
        if is_unit {
            metric.unit = self.unit(text);
            return Ok(Source::Unit);
        }
        let text =
            placeholder.map_or(text.into(), |placeholder| text.replace(placeholder, "channel"));
        if TEXT_KEYS.contains(&key) || !FORMULA_KEYS.contains(&key) && is_prose(&text) {
            return Ok(Source::Label(text));
        }
        let level = fields.text_of("coll_level").filter(|level| *level != "pmc_perf");
        let term = Arc::new(Term {
            name: key.into(),
            title: title.into(),
            ..self.formula(field, &text, level)?
        });
        if metric.terms.last().is_none_or(|last| last.name != key) {
            metric.terms.push(term.clone());
        }
        let formula = Arc::new(Expr::Term(term));
        let statistic = cell(title, &formula, None).filter(|_| is_box && key == "expr");
        Ok(statistic.unwrap_or(Source::Formula(Arc::unwrap_or_clone(formula))))
    }

    fn formula(&mut self, node: &Node, text: &str, level: Option<&str>) -> Result<Term, Error> {
        self.scope.formula(text, &self.file.at(node.line), Dialect::Yaml { level })
    }

    /// `(Req + $normUnit)` becomes `Req per kernel`.
    fn unit(&self, text: &str) -> String {
        match text.split_once("$normUnit") {
            None => text.into(),
            Some((before, _)) => {
                format!(
                    "{} per {}",
                    before.trim_matches(['(', '+', ' ']),
                    self.scope.per().as_str()
                )
            }
        }
    }
}

/// A misspelled key would else leave its column empty without a word.
fn has_place(key: &str, columns: &[(&str, &str)]) -> bool {
    ["coll_level", "alias", "tips", "unit", "units"].contains(&key)
        || columns.iter().any(|(known, _)| *known == key)
}

/// Text with no call, no term and no counter in it.
fn is_prose(text: &str) -> bool {
    let is_plain_number = || Parsed::new(text).is_ok_and(|parsed| parsed.names().next().is_none());
    !text.contains(['(', '$', '_']) && !is_plain_number()
}
