//! A quick way into the `spans` table for the calls of GPUs' APIs, of which a framework makes a million a second.
//!
//! A [`Detail`] is large and owns its arguments. These go straight into the four columns that they fill.

use parquet::errors::Result as ParquetResult;
use serde::{Deserialize, Serialize};

use super::arguments::WrittenArguments;
use super::parquet_io::{ColumnData, TableBuilder};
use super::schema::{Column, Field, Row};
use super::spans;
use crate::{Detail, ProcessId, Span};

/// As the fields of [`Detail`].
#[derive(Default, Serialize, Deserialize)]
pub struct Call {
    pub correlation: Option<u64>,
    pub parent_correlation: Option<u64>,
    pub arguments: WrittenArguments,
}

impl Call {
    pub fn detail(&self) -> Detail {
        let Self { correlation, parent_correlation, ref arguments } = *self;
        Detail { correlation, parent_correlation, arguments: arguments.read(), ..Detail::default() }
    }
}

#[derive(Default)]
pub struct Calls {
    pub(super) spans: Vec<Span>,
    correlation: Column,
    parent_correlation: Column,
    result: Column,
    arguments: Column,
}

impl Calls {
    pub fn push(&mut self, span: Span, call: &Call, result: Option<i64>) {
        self.spans.push(span);
        call.correlation.put(&mut self.correlation);
        call.parent_correlation.put(&mut self.parent_correlation);
        result.put(&mut self.result);
        call.arguments.put(&mut self.arguments);
    }

    /// Leaves it empty.
    pub(super) fn move_to(
        &mut self,
        table: &mut TableBuilder,
        process: ProcessId,
    ) -> ParquetResult<()> {
        let Self { spans, correlation, parent_correlation, result, arguments } = self;
        let columns = Detail::COLUMNS.iter().map(|column| {
            ColumnData::Values(match column.name {
                "correlation" => correlation.take_values(),
                "parent_correlation" => parent_correlation.take_values(),
                "result" => result.take_values(),
                "arguments" => arguments.take_values(),
                _ => Column::default(),
            })
        });
        let added = spans::add_columns(table, process, spans, columns.collect());
        spans.clear();
        added
    }
}
