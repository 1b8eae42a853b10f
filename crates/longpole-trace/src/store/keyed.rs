//! The catalog's tables. Each row has an `id`, and a later row replaces an earlier one.

use parquet::errors::Result as ParquetResult;

use super::parquet_io::{ColumnData, TableBuilder, TableFile};
use super::schema::{Column, ColumnType, IdRanges, Kind, Row};
use crate::{Catalog, Error, Keyed};

const ID: ColumnType = ColumnType { name: "id", kind: Kind::Int, optional: false };

/// A [`Keyed`] of any row type.
pub trait KeyedTable {
    fn name(&self) -> &'static str;
    fn has_unsaved(&self) -> bool;
    fn mark_saved(&mut self);
    /// A file with the unsaved rows, or with all.
    fn encode(&self, everything: bool) -> ParquetResult<TableBuilder>;
    /// Adds the rows of one part, whose files are given oldest first.
    fn load(&mut self, files: &[TableFile], ids: &IdRanges) -> Result<(), Error>;
    fn row_count(&self) -> u32;
}

pub fn tables(catalog: &mut Catalog) -> [&mut dyn KeyedTable; 5] {
    let Catalog { processes, agents, lanes, names, stacks } = catalog;
    [processes, agents, lanes, names, stacks]
}

/// How many different ids the files hold.
pub fn count_rows(files: &[TableFile]) -> Result<u32, Error> {
    let mut count = 0;
    for group in files.iter().flat_map(TableFile::groups) {
        let group = group?;
        for id in group.read(&[ID])?.iter().flat_map(|column| &column.ints) {
            if !(0..=i64::from(count)).contains(id) {
                return Err(Error::damaged(group.path, "an earlier file of its table is missing"));
            }
            count += u32::from(*id == i64::from(count));
        }
    }
    Ok(count)
}

impl<I, T: Row> KeyedTable for Keyed<I, T> {
    fn name(&self) -> &'static str {
        T::TABLE
    }

    fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    fn mark_saved(&mut self) {
        self.unsaved.clear();
    }

    fn encode(&self, everything: bool) -> ParquetResult<TableBuilder> {
        let indices: Vec<_> = if everything {
            (0..self.rows.len()).collect()
        } else {
            self.unsaved.iter().copied().collect()
        };
        let mut columns = vec![Column::default(); 1 + T::COLUMNS.len()];
        for &index in &indices {
            columns[0].ints.push(index as i64);
            self.rows[index].put(&mut columns[1..]);
        }
        let mut table = TableBuilder::new(&[&[ID], T::COLUMNS].concat())?;
        table.add_group(
            indices.len(),
            columns.into_iter().map(ColumnData::Values).collect(),
            None,
        )?;
        Ok(table)
    }

    fn load(&mut self, files: &[TableFile], ids: &IdRanges) -> Result<(), Error> {
        let base = self.rows.len();
        for group in files.iter().flat_map(TableFile::groups) {
            let group = group?;
            let mut columns = group.read(T::COLUMNS)?;
            for &id in group.read(&[ID])?.iter().flat_map(|column| &column.ints) {
                let row = T::take(&mut columns, ids).map_err(|column| group.bad_value(column))?;
                // `count_rows` has found each id to be an old one or the next.
                match self.rows.get_mut(base.wrapping_add(id as usize)) {
                    Some(old) => *old = row,
                    None => self.rows.push(row),
                }
            }
        }
        Ok(())
    }

    fn row_count(&self) -> u32 {
        self.rows.len() as u32
    }
}
