//! Files with a row for each dispatch and a column for each counter.

use foldhash::HashSet;
use rayon::prelude::*;

use super::columns::{DISPATCH, DURATION, END, GPU, GRID, KERNEL, START};
use super::dispatches::{Dispatches, Launch, Names};
use super::rows::Rows;
use super::sheet::Sheet;
use super::values::Values;
use crate::Error;

struct Block {
    launches: Vec<Launch>,
    /// Column after column, the durations last, each with room for `stride` rows.
    values: Vec<f64>,
    stride: usize,
    /// A guess from the length of its rows.
    rows_in_file: usize,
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
        let (stride, rows_in_file) = rows.most_in_block_and_file();
        let (mut launches, mut values) = (Vec::new(), vec![0.0; stride * keys.len()]);
        let mut names = Names::default();
        while rows.advance()? {
            let mut cells = values[launches.len()..].iter_mut().step_by(stride);
            for (&place, cell) in places.iter().zip(&mut cells) {
                *cell = match rows.plain_count(place) {
                    Some(count) => count,
                    None => rows.count(place)?,
                };
            }
            let duration = times.map_or(Ok(f64::NAN), |times| rows.duration(times))?;
            cells.for_each(|cell| *cell = duration);
            let mut id = |place: Option<usize>| place.map_or(Ok(0), |place| rows.id(place));
            launches.push(Launch {
                id: id(dispatch)?,
                gpu: id(gpu)?,
                kernel: names.get(&rows.text(kernel)),
                node: None,
            });
        }
        Ok(Block { launches, values, stride, rows_in_file })
    };
    let (mut launches, mut names, mut columns) = (Vec::new(), Names::default(), Vec::new());
    sheet.read(warnings, parse, |blocks| {
        columns.resize_with(keys.len(), || Values::with_capacity(blocks[0].rows_in_file));
        columns.par_iter_mut().enumerate().with_min_len(64).for_each(|(index, column)| {
            for block in &blocks {
                column.extend(&block.values[index * block.stride..][..block.launches.len()]);
            }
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
