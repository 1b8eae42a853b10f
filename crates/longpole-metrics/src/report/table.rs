//! A table of results.

use std::sync::Arc;

use crate::catalog::{self, Contents};

pub struct Table {
    pub id: String,
    pub name: String,
    pub title: String,
    /// Its id and title.
    pub panel: (u32, String),
    /// What `--save-dfs` calls it, without `.csv`.
    pub file: String,
    pub contents: Contents,
    /// Of the column of the rows' titles, if they have any.
    pub name_header: Option<String>,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Some metric has all of its counters, even if a damaged duration leaves it no value.
    pub(super) has_counters: bool,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub title: String,
    pub role: Role,
    /// Its place before any comparison added columns.
    pub origin: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Figure,
    Label,
    Unit,
    /// In percent of the baseline, for the column before it.
    Change,
    Difference,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub id: String,
    /// The same in every workload, so that rows can be compared.
    pub name: String,
    pub title: String,
    pub unit: String,
    pub description: String,
    pub cells: Vec<Cell>,
    /// A kernel that `--kernel` chose.
    pub is_marked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Number(f64),
    Whole(u64),
    Text(Arc<str>),
}

impl Cell {
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Number(number) => Some(number),
            Self::Whole(number) => Some(number as f64),
            Self::Empty | Self::Text(_) => None,
        }
    }
}

impl From<Option<f64>> for Cell {
    fn from(number: Option<f64>) -> Self {
        number.filter(|number| number.is_finite()).map_or(Self::Empty, Self::Number)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Table {
    pub(super) fn new(panel: &catalog::Panel, table: &catalog::Table) -> Self {
        let usual_file = || format!("{} {}", table.id, table.title).trim().into();
        let file: String = table.file.clone().unwrap_or_else(usual_file);
        Self {
            id: table.id.clone(),
            name: table.name.clone(),
            title: table.title.clone(),
            panel: (panel.id, panel.title.clone()),
            file: file.replace(|c: char| c == ' ' || c == '/' || c.is_control(), "_"),
            contents: table.contents.clone(),
            name_header: None,
            columns: Vec::new(),
            rows: Vec::new(),
            has_counters: false,
        }
    }

    pub(super) fn add_columns(
        &mut self,
        role: Role,
        titles: impl IntoIterator<Item = impl Into<String>>,
    ) {
        for title in titles {
            self.columns.push(Column { title: title.into(), role, origin: self.columns.len() });
        }
    }

    pub fn place(&self, title: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.title == title)
    }

    pub fn has_metrics(&self) -> bool {
        matches!(self.contents, Contents::Metrics | Contents::Chart)
    }

    /// It has nothing that was measured. Peaks come from the GPU's specs alone.
    pub fn is_empty(&self) -> bool {
        let is_peak = |column: &Column| column.title.split(':').next() == Some("Peak");
        let has_value = |row: &Row| {
            row.cells
                .iter()
                .zip(&self.columns)
                .any(|(cell, column)| cell.number().is_some() && !is_peak(column))
        };
        self.has_metrics() && !self.has_counters && !self.rows.iter().any(has_value)
    }
}
