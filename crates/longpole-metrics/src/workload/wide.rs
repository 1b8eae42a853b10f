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
    /// Column after column, each with room for `stride` rows. Nearly all values fit here.
    counts: Vec<u32>,
    stride: usize,
    /// For each column, the rows and values that do not. The durations are all here, in the last.
    others: Vec<Vec<(usize, f64)>>,
    /// A guess from the length of its rows.
    rows_in_file: usize,
}

impl Block {
    fn add_to(&self, column: &mut Values, index: usize) {
        let counts = &self.counts[index * self.stride..][..self.launches.len()];
        if self.others[index].is_empty() {
            return column.extend_with_counts(counts);
        }
        let mut reals = Vec::from_iter(counts.iter().copied().map(f64::from));
        self.others[index].iter().for_each(|&(row, value)| reals[row] = value);
        column.extend(&reals);
    }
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
        let (mut launches, mut counts) = (Vec::new(), vec![0; stride * keys.len()]);
        let (mut others, mut names) = (vec![Vec::new(); keys.len()], Names::default());
        while rows.advance()? {
            let row = launches.len();
            for (index, &place) in places.iter().enumerate() {
                match rows.plain_count(place).map(u32::try_from) {
                    Some(Ok(count)) => counts[index * stride + row] = count,
                    _ => others[index].push((row, rows.count(place)?)),
                }
            }
            let duration = times.map_or(Ok(f64::NAN), |times| rows.duration(times))?;
            others[places.len()].push((row, duration));
            let mut id = |place: Option<usize>| place.map_or(Ok(0), |place| rows.id(place));
            launches.push(Launch {
                id: id(dispatch)?,
                gpu: id(gpu)?,
                kernel: names.get(&rows.text(kernel)),
                node: None,
            });
        }
        Ok(Block { launches, counts, stride, others, rows_in_file })
    };
    let (mut launches, mut names, mut columns) = (Vec::new(), Names::default(), Vec::new());
    sheet.read(warnings, parse, |blocks| {
        columns.resize_with(keys.len(), || Values::with_capacity(blocks[0].rows_in_file));
        columns.par_iter_mut().enumerate().with_min_len(64).for_each(|(index, column)| {
            blocks.iter().for_each(|block| block.add_to(column, index))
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
