//! The rows of a table other than the spans and the catalog, until they make a row group.

use parquet::errors::Result as ParquetResult;

use super::parquet_io::{ColumnData, Group, TableBuilder};
use super::schema::{Column, ColumnType, Row};
use crate::Error;

pub struct PendingRows {
    pub types: &'static [ColumnType],
    columns: Vec<Column>,
    pub count: usize,
}

impl PendingRows {
    pub fn new(types: &'static [ColumnType]) -> Self {
        Self { types, columns: vec![Column::default(); types.len()], count: 0 }
    }

    pub fn push(&mut self, row: &impl Row) {
        row.put(&mut self.columns);
        self.count += 1;
    }

    pub fn append(&mut self, group: &Group) -> Result<(), Error> {
        let read = group.read(self.types)?;
        self.columns.iter_mut().zip(&read).for_each(|(column, read)| column.append(read));
        self.count += group.rows;
        Ok(())
    }

    pub fn move_to(&mut self, table: &mut TableBuilder) -> ParquetResult<()> {
        let columns = self.columns.iter_mut().map(std::mem::take).map(ColumnData::Values);
        table.add_group(std::mem::take(&mut self.count), columns.collect(), None)
    }

    pub fn encode(&mut self) -> ParquetResult<TableBuilder> {
        let mut table = TableBuilder::new(self.types)?;
        self.move_to(&mut table).map(|()| table)
    }
}
