//! Sets a workload's figures beside a baseline's.

use foldhash::HashMap;

use super::{Cell, Column, Report, Role, Row, Table};
use crate::catalog::Contents;

/// The columns whose difference is given too.
const MAIN_COLUMNS: [&str; 3] = ["Avg", "Value", "Count"];

impl Report {
    /// Only metrics that all workloads have, in the same unit, are kept. Ids are the baseline's.
    /// Warns of each main figure that changes by more than `most_change` percent.
    pub fn compare(mut self, others: Vec<Self>, most_change: Option<f64>) -> Self {
        if others.is_empty() {
            return self;
        }
        self.roofline = None;
        self.tables.retain(|table| table.contents != Contents::Roofline);
        self.warnings =
            std::iter::once(&self).chain(&others).flat_map(Self::warnings_with_path).collect();
        let originals: Vec<_> = self.tables.iter().map(|table| table.columns.clone()).collect();
        for (other, number) in others.into_iter().zip(2..) {
            for (table, columns) in self.tables.iter_mut().zip(&originals) {
                let is_partner = |theirs: &&Table| {
                    (&theirs.name, &theirs.contents) == (&table.name, &table.contents)
                        && (theirs.id == table.id || !table.has_metrics())
                };
                add_run(table, columns, other.tables.iter().find(is_partner), number);
            }
            self.runs.extend(other.runs);
        }
        for table in &mut self.tables {
            table.sort_columns();
            self.warnings
                .extend(most_change.into_iter().flat_map(|most| table.large_changes(most)));
        }
        self.tables.retain(|table| !table.rows.is_empty());
        self
    }

    fn warnings_with_path(&self) -> impl Iterator<Item = String> {
        let path = self.runs[0].path.display().to_string();
        self.warnings.iter().map(move |warning| {
            if warning.starts_with(&path) { warning.clone() } else { format!("{path}: {warning}") }
        })
    }
}

/// `columns` are the table's own, which are still its first.
fn add_run(table: &mut Table, columns: &[Column], other: Option<&Table>, number: usize) {
    let is_compared = |column: &&Column| match table.contents {
        Contents::Specs => true,
        Contents::Metrics | Contents::Chart | Contents::Kernels | Contents::Counters => {
            column.role == Role::Figure
        }
        _ => false,
    };
    let compared: Vec<_> = columns.iter().filter(is_compared).collect();
    if compared.is_empty() {
        return;
    }
    let theirs: HashMap<_, _> = other
        .iter()
        .flat_map(|other| &other.rows)
        .map(|row| ((&*row.name, &*row.unit), row))
        .collect();
    if table.has_metrics() {
        table.rows.retain(|row| theirs.contains_key(&(&*row.name, &*row.unit)));
    } else {
        let ours: foldhash::HashSet<_> = table.rows.iter().map(|row| row.name.clone()).collect();
        for row in
            other.iter().flat_map(|other| &other.rows).filter(|row| !ours.contains(&row.name))
        {
            let label = |place: usize| {
                row.cells.get(place).filter(|_| {
                    !compared.iter().any(|column| column.origin == place) && place < columns.len()
                })
            };
            let cells = (0..table.columns.len())
                .map(|place| label(place).cloned().unwrap_or(Cell::Empty))
                .collect();
            table.rows.push(Row { id: format!("{}:{number}", row.id), cells, ..row.clone() });
        }
    }
    for column in compared {
        let place = other.and_then(|other| other.place(&column.title));
        let mut roles = vec![(column.role, "")];
        roles.extend((column.role == Role::Figure).then_some((Role::Change, ":pct")));
        roles.extend(MAIN_COLUMNS.contains(&&*column.title).then_some((Role::Difference, ":diff")));
        for &(role, suffix) in &roles {
            table.columns.push(Column {
                title: format!("{}:{number}{suffix}", column.title),
                role,
                ..*column
            });
        }
        for row in &mut table.rows {
            let cell = theirs
                .get(&(&*row.name, &*row.unit))
                .zip(place)
                .map_or(Cell::Empty, |(row, place)| row.cells[place].clone());
            let pair = row.cells[column.origin].number().zip(cell.number());
            // Nothing is some percent of zero, except no change.
            let change =
                pair.map(
                    |(base, value)| {
                        if value == base { 0.0 } else { (value - base) / base.abs() * 100.0 }
                    },
                );
            let cells = [cell, change.into(), pair.map(|(base, value)| value - base).into()];
            row.cells.extend(cells.into_iter().take(roles.len()));
        }
    }
}

impl Table {
    /// Brings each run's column next to the baseline's.
    fn sort_columns(&mut self) {
        let mut order: Vec<_> = (0..self.columns.len()).collect();
        order.sort_by_key(|&place| self.columns[place].origin);
        self.columns = order.iter().map(|&place| self.columns[place].clone()).collect();
        for row in &mut self.rows {
            row.cells = order.iter().map(|&place| row.cells[place].clone()).collect();
        }
    }

    fn large_changes(&self, most: f64) -> Vec<String> {
        let mut warnings = Vec::new();
        // A difference follows its value and its change.
        for place in
            (0..self.columns.len()).filter(|&place| self.columns[place].role == Role::Difference)
        {
            for row in self
                .rows
                .iter()
                .filter(|row| row.cells[place].number().is_some_and(|difference| difference != 0.0))
            {
                let how = match row.cells[place - 1].number() {
                    None => "from zero".into(),
                    Some(change) if change.abs() > most => format!("by {change:+.2}%"),
                    Some(_) => continue,
                };
                let what = if self.has_metrics() {
                    format!("{} {}", row.id, row.title)
                } else {
                    format!("row {} of {}", row.id, self.id)
                };
                warnings.push(format!(
                    "{what}: {} changed {how}, which exceeds the threshold of {most}%",
                    self.columns[place - 2].title
                ));
            }
        }
        warnings
    }
}
