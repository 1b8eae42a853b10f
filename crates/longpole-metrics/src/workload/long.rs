//! Files with a row for each dispatch and counter.

use std::sync::Arc;

use foldhash::HashMap;

use super::columns::{
    COUNTER_NAME, COUNTER_VALUE, DISPATCH, DURATION, END, GPU, KERNEL, LAUNCH_PROPERTIES, START,
    Wanted, column_key,
};
use super::dispatches::{Dispatches, Launch, Names};
use super::rows::Rows;
use super::sheet::Sheet;
use super::values::Values;
use crate::Error;

/// What a row says of its dispatch.
#[derive(Clone)]
pub struct Sighting {
    /// Tells apart the processes of one pass, which each number their own dispatches.
    pub process: usize,
    pub launch: Launch,
    pub properties: [f64; LAUNCH_PROPERTIES.len()],
    pub duration: f64,
}

/// Dispatches are listed in this order.
type Key = (usize, u64, Arc<str>, [u64; 3]);

/// Gathers rows, in any order, into dispatches.
#[derive(Default)]
pub struct Gathered {
    places: HashMap<Key, usize>,
    sightings: Vec<Sighting>,
    /// For each dispatch: its durations, each with the number of rows that have it.
    durations: Vec<Vec<(f64, usize)>>,
    keys: HashMap<String, usize>,
    columns: Vec<Vec<f64>>,
}

impl Gathered {
    /// Returns the dispatch's place.
    pub fn add_rows(&mut self, sighting: Sighting, rows: usize) -> usize {
        let Sighting { process, ref launch, properties, duration } = sighting;
        let key = (
            process,
            launch.id,
            launch.kernel.clone(),
            [0, 1, 2].map(|index| properties[index] as u64),
        );
        let place = *self.places.entry(key).or_insert_with(|| {
            self.sightings.push(sighting);
            self.durations.push(Vec::new());
            self.sightings.len() - 1
        });
        match self.durations[place].last_mut() {
            Some((last, count)) if *last == duration => *count += rows,
            _ => self.durations[place].extend((!duration.is_nan()).then_some((duration, rows))),
        }
        place
    }

    pub fn column(&mut self, key: String) -> usize {
        *self.keys.entry(key).or_insert_with(|| {
            self.columns.push(Vec::new());
            self.columns.len() - 1
        })
    }

    /// The last value holds.
    pub fn set(&mut self, column: usize, place: usize, value: f64) {
        let column = &mut self.columns[column];
        if column.len() <= place {
            column.resize(place + 1, f64::NAN);
        }
        column[place] = value;
    }

    pub fn finish(mut self) -> Dispatches {
        let count = self.sightings.len();
        let filled = |(key, index): (String, usize)| {
            let mut column = std::mem::take(&mut self.columns[index]);
            column.resize(count, f64::NAN);
            let mut values = Values::with_capacity(count);
            values.extend(&column);
            (key, values)
        };
        let mut columns: HashMap<_, _> = self.keys.into_iter().map(filled).collect();
        for (index, key) in LAUNCH_PROPERTIES.into_iter().enumerate() {
            let column: Vec<_> =
                self.sightings.iter().map(|sighting| sighting.properties[index]).collect();
            if column.iter().any(|value| !value.is_nan()) {
                columns.insert(key.into(), Values::Reals(column));
            }
        }
        columns.insert(DURATION.into(), self.durations.into_iter().map(weighted_median).collect());
        let launches = self.sightings.into_iter().map(|sighting| sighting.launch).collect();
        let mut dispatches = Dispatches { launches, columns, ..Dispatches::default() };
        let mut order: Vec<_> = self.places.into_iter().collect();
        order.sort_unstable();
        dispatches.keep(&order.into_iter().map(|(_, place)| place).collect::<Vec<_>>());
        dispatches
    }
}

fn weighted_median(mut values: Vec<(f64, usize)>) -> f64 {
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let count: usize = values.iter().map(|(_, weight)| weight).sum();
    let nth = |rank: usize| {
        let mut passed = 0;
        let is_reached = |(_, weight): &&(f64, usize)| {
            passed += weight;
            passed > rank
        };
        values.iter().find(is_reached).map_or(f64::NAN, |(value, _)| *value)
    };
    (nth(count.saturating_sub(1) / 2) + nth(count / 2)) / 2.0
}

/// Neighbouring rows of one dispatch in one pass.
struct Run {
    sighting: Sighting,
    process: Vec<u8>,
    rows: usize,
    /// With their places among the block's keys.
    values: Vec<(usize, f64)>,
}

#[derive(Default)]
struct Block {
    runs: Vec<Run>,
    keys: Vec<String>,
}

/// Each file is one pass if `are_passes`, and else holds them all. Dispatches and GPUs are numbered afresh from 0.
pub fn read(
    sheets: &[Sheet],
    are_passes: bool,
    wanted: &Wanted,
    warnings: &mut Vec<String>,
) -> Result<Dispatches, Error> {
    let (mut gathered, mut names) = (Gathered::default(), Names::default());
    for sheet in sheets {
        let columns = Places::of(sheet, are_passes)?;
        let mut processes = HashMap::default();
        sheet.read(
            warnings,
            |rows| columns.parse(rows, wanted),
            |blocks| {
                for Block { runs, keys } in blocks {
                    let columns: Vec<_> =
                        keys.into_iter().map(|key| gathered.column(key)).collect();
                    for Run { mut sighting, process, rows, values } in runs {
                        let next = processes.len();
                        sighting.process = *processes.entry(process).or_insert(next);
                        sighting.launch.kernel = names.get(&sighting.launch.kernel);
                        let place = gathered.add_rows(sighting, rows);
                        values
                            .into_iter()
                            .for_each(|(key, value)| gathered.set(columns[key], place, value));
                    }
                }
            },
        )?;
    }
    let mut dispatches = gathered.finish();
    let mut gpus: Vec<_> = dispatches.launches.iter().map(|launch| launch.gpu).collect();
    gpus.sort_unstable();
    gpus.dedup();
    for (launch, id) in dispatches.launches.iter_mut().zip(0..) {
        (launch.id, launch.gpu) = (id, gpus.partition_point(|&gpu| gpu < launch.gpu) as u64);
    }
    Ok(dispatches)
}

struct Places {
    dispatch: usize,
    kernel: usize,
    name: usize,
    value: usize,
    gpu: Option<usize>,
    process: Option<usize>,
    times: Option<(usize, usize)>,
    properties: [Option<usize>; LAUNCH_PROPERTIES.len()],
}

impl Places {
    fn of(sheet: &Sheet, is_pass: bool) -> Result<Self, Error> {
        Ok(Self {
            dispatch: sheet.require(DISPATCH, "Dispatch_ID")?,
            kernel: sheet.require(KERNEL, "Kernel_Name")?,
            name: sheet.require(COUNTER_NAME, "Counter_Name")?,
            value: sheet.require(COUNTER_VALUE, "Counter_Value")?,
            gpu: sheet.place(GPU),
            process: sheet.place("GUID").filter(|_| is_pass),
            times: sheet.place(START).zip(sheet.place(END)),
            properties: LAUNCH_PROPERTIES.map(|key| sheet.place(key)),
        })
    }

    fn parse(&self, rows: &mut Rows, wanted: &Wanted) -> Result<Block, Error> {
        let (start, end) = self.times.unzip();
        let telling = [Some(self.dispatch), start, end, self.process, Some(self.kernel)];
        let telling: Vec<_> =
            telling.iter().chain(&self.properties[..3]).flatten().copied().collect();
        let (mut block, mut previous, mut keys) =
            (Block::default(), Vec::new(), HashMap::default());
        while rows.advance()? {
            if !telling.iter().map(|&place| rows.bytes(place)).eq(previous.iter().copied()) {
                previous = telling.iter().map(|&place| rows.bytes(place)).collect();
                block.runs.push(self.begin_run(rows)?);
            }
            let key = *keys.entry(rows.bytes(self.name)).or_insert_with(|| {
                let key =
                    Some(column_key(&rows.text(self.name))).filter(|key| wanted.has(key, None))?;
                block.keys.push(key);
                Some(block.keys.len() - 1)
            });
            let Some(run) = block.runs.last_mut() else { continue };
            run.rows += 1;
            if let Some(key) = key {
                run.values.push((key, rows.count(self.value)?));
            }
        }
        Ok(block)
    }

    fn begin_run(&self, rows: &mut Rows) -> Result<Run, Error> {
        let mut properties = [f64::NAN; LAUNCH_PROPERTIES.len()];
        for (property, place) in properties.iter_mut().zip(self.properties) {
            *property = place.map_or(Ok(f64::NAN), |place| rows.count(place))?;
        }
        let (id, gpu) = (rows.id(self.dispatch)?, self.gpu.map_or(Ok(0), |place| rows.id(place))?);
        let launch = Launch { id, gpu, kernel: rows.text(self.kernel).into(), node: None };
        let duration = self.times.map_or(Ok(f64::NAN), |times| rows.duration(times))?;
        Ok(Run {
            sighting: Sighting { process: 0, launch, properties, duration },
            process: self.process.map(|place| rows.bytes(place).to_vec()).unwrap_or_default(),
            rows: 0,
            values: Vec::new(),
        })
    }
}
