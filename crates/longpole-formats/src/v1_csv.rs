//! rocprof v1's `results.csv`: a row for each kernel launch, and a column for each counter.

use longpole_trace::{AgentKind, Builder, Detail, DispatchCounter, Domain, LaneKind};

use crate::csv::columns::{Column, Contents, Header, is_same_title};
use crate::csv::row::{Fault, Problem, Row};
use crate::csv::table::{Table, Tally};
use crate::input::Input;
use crate::{Error, Format, csv};

/// The tool's own columns that we have no use for.
const NOT_COUNTERS: [&str; 9] = [
    "",
    "queue-index",
    "wave_size",
    "fbar",
    "sig",
    "obj",
    "DispatchNs",
    "CompleteNs",
    "DurationNs",
];
const MOST_GPUS: u32 = 1024;

pub fn recognise(input: &Input) -> bool {
    Header::find(&input.head).is_some_and(|header| header.contents == Contents::Launches)
}

pub fn read(input: &Input, builder: &mut Builder) -> Result<Format, Error> {
    let table = Table::new(input).ok_or_else(|| Error::damaged(&input.path, "it has no header"))?;
    let is_counter = |title: &str| {
        Column::titled(title).is_none() && !NOT_COUNTERS.iter().any(|it| is_same_title(it, title))
    };
    let titles = table.header.titles.iter().enumerate();
    let mut counters: Vec<_> = titles
        .filter(|(_, title)| is_counter(title))
        .map(|(place, _)| CounterColumn { place, has_numbers: false })
        .collect();
    if counters.is_empty() && !(table.header.has(Column::Start) && table.header.has(Column::End)) {
        let cause = "it lists kernels, but has neither counters nor BeginNs and EndNs";
        return Err(Error::input(&input.path, cause, "Run rocprof with --stats or --timestamp on"));
    }
    let mut tally = Tally::default();
    table.read(&mut tally, |row| add_launch(row, &mut counters, builder))?;
    tally.settle(&mut builder.health).map(|()| Format::V1Csv)
}

struct CounterColumn {
    place: usize,
    /// Else it may be someone's notes.
    has_numbers: bool,
}

fn add_launch(
    row: &Row,
    columns: &mut [CounterColumn],
    builder: &mut Builder,
) -> Result<(), Fault> {
    let mut launch = csv::launch(row)?;
    launch.dispatch = launch.dispatch.or(row.number(Column::Index)?);
    let (pid, gpu) = (row.number(Column::Pid)?.unwrap_or(0), row.required(Column::Gpu)?);
    if gpu >= MOST_GPUS {
        return Err(row.fault(Column::Gpu, Problem::NotAnAgent));
    }
    let mut values = Vec::new();
    for column in columns {
        match row.real_at(column.place) {
            Ok(value) => {
                column.has_numbers = true;
                values.push((&row.header.titles[column.place], value));
            }
            Err(fault) if column.has_numbers && fault.problem != Problem::Empty => {
                return Err(fault);
            }
            Err(_) => {}
        }
    }
    let times = match values.is_empty() {
        true => Some((row.required(Column::Start)?, row.required(Column::End)?)),
        false => launch.start_ns.zip(launch.end_ns),
    };

    let (process, agent) = (builder.process("", pid), builder.agent("", AgentKind::Gpu, gpu));
    let kernel = builder.name(Domain::Kernel, &row.text(Column::KernelName));
    for (title, value) in values {
        let name = builder.name(Domain::Counter, title.as_bytes());
        builder.event(&DispatchCounter {
            name,
            value,
            kernel,
            process,
            agent: Some(agent),
            ..launch
        });
    }
    if let Some((start_ns, end_ns)) = times {
        let kind = if launch.queue.is_some() { LaneKind::Queue } else { LaneKind::Device };
        let lane = builder.gpu_lane(process, agent, kind, launch.queue.unwrap_or(0));
        builder.span(lane, kernel, start_ns, end_ns, Some(&detail_of(&launch)));
    }
    Ok(())
}

/// The file has only the product of a size's three dimensions.
pub fn detail_of(launch: &DispatchCounter) -> Detail {
    let workgroup = launch.workgroup_size.and_then(|size| size.try_into().ok());
    Detail {
        correlation: launch.correlation.filter(|&correlation| correlation != 0),
        grid_x: launch.grid_size,
        grid_y: launch.grid_size.and(Some(1)),
        grid_z: launch.grid_size.and(Some(1)),
        workgroup_x: workgroup,
        workgroup_y: workgroup.and(Some(1)),
        workgroup_z: workgroup.and(Some(1)),
        thread: launch.thread,
        dispatch: launch.dispatch,
        shared_bytes: launch.shared_bytes,
        scratch_bytes: launch.scratch_bytes,
        registers: launch.registers,
        accum_registers: launch.accum_registers,
        scalar_registers: launch.scalar_registers,
        ..Detail::default()
    }
}
