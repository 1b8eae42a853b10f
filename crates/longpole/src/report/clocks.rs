//! How the clocks of hosts and ranks were set against each other.

use longpole_trace::{Clock, ClockMethod, Trace};

use crate::print::{Screen, Table, count, duration};

/// Empty for a trace with one clock. The least certain come first if not all are shown.
pub fn clocks(trace: &Trace, most_rows: usize, screen: Screen) -> String {
    let mut clocks: Vec<_> = trace.clocks.iter().collect();
    let is_notable = |clock: &&Clock| {
        clock.method != ClockMethod::Reference
            && (clock.method != ClockMethod::Unchanged || clock.error_ns.is_some())
    };
    if !clocks.iter().any(is_notable) {
        return String::new();
    }
    if clocks.len() > most_rows {
        clocks.sort_by_key(|clock| std::cmp::Reverse(clock.error_ns.unwrap_or(u64::MAX)));
    }
    let mut table = Table::new(&["offset", "drift", "error", "set by"], "clock");
    for clock in clocks.iter().take(most_rows) {
        let sign = if clock.offset_ns < 0 { "-" } else { "+" };
        let cells = [
            format!("{sign}{}", duration(clock.offset_ns.unsigned_abs() as f64)),
            format!("{:+.1} ppm", clock.drift_ppm),
            clock.error_ns.map_or("unknown".into(), |error_ns| duration(error_ns as f64)),
            match clock.method {
                ClockMethod::Reference => "reference",
                ClockMethod::Unchanged => "unchanged",
                ClockMethod::WallClock => "wall clock",
                ClockMethod::Causality => "causality",
            }
            .into(),
        ];
        table.add(cells, &owners(clock));
    }
    let shown = match clocks.len() > most_rows {
        true => format!("; the {most_rows} least certain of {}", count(clocks.len() as u64)),
        false => String::new(),
    };
    screen.heading(&format!("Clocks: all times are on the reference's{shown}"))
        + &table.render(screen)
}

/// Such as `node7, ranks 0-3 8`.
fn owners(clock: &Clock) -> String {
    let runs = clock.ranks.chunk_by(|a, b| b - a == 1).map(|run| match run {
        [first, .., last] => format!(" {first}-{last}"),
        _ => format!(" {}", run[0]),
    });
    let ranks = match clock.ranks.len() {
        0 => String::new(),
        1 => format!("rank{}", String::from_iter(runs)),
        _ => format!("ranks{}", String::from_iter(runs)),
    };
    let between = if clock.host.is_empty() || ranks.is_empty() { "" } else { ", " };
    format!("{}{between}{ranks}", clock.host)
}
