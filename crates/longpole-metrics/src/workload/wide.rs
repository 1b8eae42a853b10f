//! Files with a row for each dispatch and a column for each counter.

use foldhash::HashSet;
use rayon::prelude::*;

use super::columns::{DISPATCH, DURATION, END, GPU, GRID, KERNEL, START};
use super::dispatches::{Dispatches, Launch, Names};
use super::rows::Rows;
use super::sheet::Sheet;
use crate::Error;

#[derive(Default)]
struct Block {
    launches: Vec<Launch>,
    /// Row after row, each with its duration last.
    values: Vec<f64>,
}

/// `rename` gives the key to keep a column under, if it is wanted. Times are read if `is_timed`.
pub fn read(
    sheet: &Sheet,
    rename: impl Fn(&str) -> Option<String>,
    is_timed: bool,
    warnings: &mut Vec<String>,
) -> Result<Dispatches, Error> {
    let kernel = sheet.require(KERNEL, "Kernel_Name")?;
    let (dispatch, gpu) = (sheet.place(DISPATCH), sheet.place(GPU));
    let times = sheet.place(START).zip(sheet.place(END)).filter(|_| is_timed);
    let mut seen = HashSet::default();
    let kept = |(place, key): (usize, &String)| {
        let key = if key == GRID { key.clone() } else { rename(key)? };
        seen.insert(key.clone()).then_some((place, key))
    };
    let (places, mut keys): (Vec<_>, Vec<_>) =
        sheet.keys.iter().enumerate().filter_map(kept).unzip();
    keys.push(DURATION.into());

    let parse = |rows: &mut Rows| {
        let (mut block, mut names) = (Block::default(), Names::default());
        while rows.advance()? {
            let mut id = |place: Option<usize>| place.map_or(Ok(0), |place| rows.id(place));
            block.launches.push(Launch {
                id: id(dispatch)?,
                gpu: id(gpu)?,
                kernel: names.get(&rows.text(kernel)),
                node: None,
            });
            for &place in &places {
                block.values.push(rows.count(place)?);
            }
            block.values.push(times.map_or(Ok(f64::NAN), |times| rows.duration(times))?);
        }
        Ok(block)
    };
    let (mut launches, mut names) = (Vec::new(), Names::default());
    let mut columns = vec![Vec::new(); keys.len()];
    sheet.read(warnings, parse, |blocks| {
        let rows = || blocks.iter().flat_map(|block| block.values.chunks_exact(keys.len()));
        let count = blocks.iter().map(|block| block.launches.len()).sum();
        // Neighbouring columns share cache lines, so they go to one thread.
        columns.par_iter_mut().enumerate().with_min_len(64).for_each(|(index, column)| {
            column.reserve(count);
            rows().for_each(|row| column.push(row[index]));
        });
        let shared = |launch: Launch| Launch { kernel: names.get(&launch.kernel), ..launch };
        launches.extend(blocks.into_iter().flat_map(|block| block.launches).map(shared));
    })?;
    if dispatch.is_none() {
        launches.iter_mut().zip(0..).for_each(|(launch, id)| launch.id = id);
    }
    Ok(Dispatches {
        launches,
        columns: keys.into_iter().zip(columns).collect(),
        ..Dispatches::default()
    })
}
