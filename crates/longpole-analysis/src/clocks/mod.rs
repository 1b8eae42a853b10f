//! Puts a trace on one clock: first by the wall clock, then by effects not preceding their causes.

mod bounds;
mod fit;
mod meetings;
mod solve;
#[cfg(test)]
mod solve_test;

use foldhash::HashMap;
use longpole_trace::{Clock, ClockMethod, Error, HostClock, Id, ProcessId, Shift, Trace};

use meetings::Meetings;

/// The clock of each process. Clock 0 is the reference: that of the lowest rank.
struct Grouping {
    of_process: Vec<usize>,
    /// One process of each clock.
    first: Vec<ProcessId>,
}

/// Shifts the trace's times, and says how in its `clocks`.
pub fn align(trace: &mut Trace) -> Result<(), Error> {
    let finest = Grouping::new(trace, |_| true);
    if finest.first.len() < 2 {
        return Ok(());
    }
    let by_wall = set_by_wall_clock(trace, &finest);
    let (start_ns, end_ns) = trace.bounds().unwrap_or_default();

    // An imported file may name one host for ranks that cannot have shared a clock.
    let hosts = Grouping::new(trace, |_| false);
    let mut meetings = Meetings::find(trace, &hosts.of_process, start_ns)?;
    let clocks = Grouping::new(trace, |process| {
        trace.catalog.processes[process].host.is_empty()
            || meetings.contradict(hosts.of_process[process.index()])
    });
    if clocks.first.len() < 2 {
        return Ok(());
    }
    if clocks.first.len() != hosts.first.len() {
        meetings = Meetings::find(trace, &clocks.of_process, start_ns)?;
    }
    let solutions = solve::solve(&meetings);
    let shifts: Vec<_> = solutions.iter().map(|solution| solution.shift(start_ns)).collect();
    trace.shift(|process| shifts[clocks.of_process[process.index()]]);

    let describe = |(index, (&first, solution)): (usize, (&ProcessId, &solve::Solution))| {
        let (shift, wall_ns) = (shifts[index], by_wall[first.index()]);
        let error_ns = solution.error_ns(end_ns.saturating_sub(start_ns) as f64);
        Clock {
            host: trace.catalog.processes[first].host.clone(),
            ranks: Vec::new(),
            offset_ns: start_ns.saturating_sub(shift.at(start_ns)).saturating_sub(wall_ns),
            drift_ppm: (1.0 / (1.0 + shift.drift) - 1.0) * 1e6,
            error_ns: if index == 0 { Some(0) } else { error_ns },
            method: match (index, shift.is_none(), wall_ns) {
                (0, ..) => ClockMethod::Reference,
                (_, false, _) => ClockMethod::Causality,
                (_, true, 0) => ClockMethod::Unchanged,
                (_, true, _) => ClockMethod::WallClock,
            },
        }
    };
    trace.clocks = clocks.first.iter().zip(&solutions).enumerate().map(describe).collect();
    for (process, &clock) in trace.catalog.processes.rows().iter().zip(&clocks.of_process) {
        trace.clocks[clock].ranks.extend(process.rank);
    }
    for clock in &mut trace.clocks {
        clock.ranks.sort_unstable();
        clock.ranks.dedup();
    }
    Ok(())
}

/// The first step of [`align`] alone, which reads no records. Returns whether there may be several clocks.
pub fn align_roughly(trace: &mut Trace) -> bool {
    let finest = Grouping::new(trace, |_| true);
    if finest.first.len() > 1 {
        set_by_wall_clock(trace, &finest);
    }
    finest.first.len() > 1
}

fn set_by_wall_clock(trace: &mut Trace, clocks: &Grouping) -> Vec<i64> {
    let by_wall = wall_clock_shifts(trace, clocks);
    trace.shift(|process| Shift { offset_ns: by_wall[process.index()], ..Shift::default() });
    by_wall
}

/// Copies of a virtual machine have one boot id, so the host's name is part of a clock's too.
fn identity(clock: &HostClock) -> (Option<&str>, i64) {
    (clock.boot_id.as_deref(), clock.namespace_offset_ns)
}

impl Grouping {
    /// A rank for which `is_doubted` gets a clock of its own, unless a recorder vouches for it.
    fn new(trace: &Trace, is_doubted: impl Fn(ProcessId) -> bool) -> Self {
        let mut processes: Vec<_> = trace.catalog.processes.iter().collect();
        processes.sort_by_key(|(_, process)| (process.rank.is_none(), process.rank));
        let (mut of_process, mut first) = (vec![0; processes.len()], Vec::new());
        let (mut known, mut of_host) = (HashMap::default(), HashMap::default());
        for (id, process) in processes {
            let stated = trace.host_clock(id).map(identity);
            let rank = process.rank.filter(|_| stated.is_none() && is_doubted(id));
            // A process with no rank goes with its host's lowest.
            let rank = rank.or(*of_host.entry((&process.host, stated)).or_insert(rank));
            of_process[id.index()] =
                *known.entry((&process.host, stated, rank)).or_insert_with(|| {
                    first.push(id);
                    first.len() - 1
                });
        }
        Self { of_process, first }
    }
}

/// For each process, what makes its wall clock agree with the first that is known.
fn wall_clock_shifts(trace: &Trace, clocks: &Grouping) -> Vec<i64> {
    /// Two readings of one kernel's clocks differ by less.
    const SAME_NS: u64 = 10_000;
    let lead_ns = |clock: &HostClock| clock.wall_ns.saturating_sub(clock.boot_ns);
    let reference = clocks.first.iter().find_map(|&process| trace.host_clock(process));
    let shift_ns = |process| {
        let (own, reference) = trace.host_clock(process).zip(reference)?;
        let shift_ns = lead_ns(own).saturating_sub(lead_ns(reference));
        (identity(own) != identity(reference) || shift_ns.unsigned_abs() > SAME_NS)
            .then_some(shift_ns)
    };
    clocks.of_process.iter().map(|&clock| shift_ns(clocks.first[clock]).unwrap_or(0)).collect()
}
