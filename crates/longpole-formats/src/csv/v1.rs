//! rocprof v1's `results.csv`: a row for each kernel launch, and a column for each counter.

use longpole_trace::{AgentKind, Builder, DispatchCounter, Domain};

use super::columns::{Column, Contents, Header, is_same_title};
use super::reader;
use super::row::{Fault, Problem, Row};
use super::table::{Table, Tally};
use crate::input::Input;
use crate::limits::MOST_AGENTS;
use crate::{Error, Format};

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
    let mut launch = reader::launch(row)?;
    launch.dispatch = launch.dispatch.or(row.number(Column::Index)?);
    let (pid, gpu) = (row.number(Column::Pid)?.unwrap_or(0), row.required::<u32>(Column::Gpu)?);
    if gpu as usize >= MOST_AGENTS {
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
        let lane = builder.work_lane(process, agent, None, launch.queue);
        builder.span(lane, kernel, start_ns, end_ns, Some(&launch.launch_detail()));
    }
    Ok(())
}
